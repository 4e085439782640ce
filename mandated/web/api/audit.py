"""The story of a subject, the log itself, and the report on the rules."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from eventlog.instants import day_of
from mandated.audit.verify import signatures
from mandated.audit.verify.chain_check import VerifyResult
from mandated.audit.verify.database import verify_log
from mandated.audit.why.answer import Explanation, why
from mandated.home import signing
from mandated.home.clock import wall_clock
from mandated.home.evidence import write_evidence
from mandated.queries.events import EventFilter, EventView, event_view, list_events
from mandated.queries.filters import Filter
from mandated.queries.report import ReportFilter, RulesReport, WouldAcceptSeries, report, would_accept_series
from mandated.web.api.lists import paged_response
from mandated.web.arguments import Arguments, Paging
from mandated.web.responses import download, download_written, json_response
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class Subject(Arguments, frozen=True):
    subject: Annotated[str, Meta(description="A Ticket, Decision, Trigger key, Thread, URL or commit id.")]


class Export(Arguments, frozen=True):
    texts: Annotated[bool, Meta(description="Include what people and models wrote.")] = False
    ticket: Annotated[str | None, Meta(description="Only this Ticket's events, texts and policies, signed.")] = None


class Verification(Arguments, frozen=True):
    decisions: Annotated[bool, Meta(description="Also check that each Decision follows from the log.")] = False
    checkpoints: Annotated[str, Meta(description="Checkpoints that were kept elsewhere, one a line.")] = ""


class Days(Arguments, frozen=True):
    days: Annotated[int, Meta(gt=0, le=366)] = 30


def story(state: Snapshot, given: Subject) -> Explanation:
    """Tell why a Ticket exists, or why a message started nothing."""
    return why(state, given.subject)


def events(call: HttpCall, wanted: EventFilter, paging: Paging) -> Annotated[Response, list[EventView]]:
    """List events."""
    if paging.before is not None:
        if paging.before <= 1:
            return json_response([])
        wanted = msgspec.structs.replace(wanted, last=min(wanted.last or paging.before, paging.before - 1))
    with call.app.home.log() as log:
        rows = map(event_view, list_events(log, wanted, paging.limit))
        return paged_response(call, rows, paging.limit, lambda row: row.position)


def export(call: HttpCall, given: Export) -> Response:
    """Download the log, or one Ticket's part of it, as JSON Lines that `mandated verify` checks offline."""
    with signing.open_export(call.app.home, given.ticket, with_texts=given.texts) as (name, lines):
        return _json_lines(call, lines, name)


def _json_lines(call: HttpCall, values: Iterable[object], name: str) -> Response:
    lines = (msgspec.json.encode(value) + b"\n" for value in values)
    return download(lines, f"{name}.jsonl", "application/jsonl", call.app.home.path)


def evidence(call: HttpCall, period: Filter) -> Response:
    """Download a signed pack of the period's merged changes, which `mandated verify` checks offline."""
    home, days = call.app.home, "-to-".join(day_of(at) for at in (period.since, period.until or wall_clock()) if at)
    return download_written(partial(write_evidence, home, period), f"evidence-{days}.zip", "application/zip", home.path)


def checkpoint(call: HttpCall) -> Response:
    """Return the log's head, signed. Store it where the service's operators cannot change it."""
    signed = signing.checkpoint(call.app.home)
    return _json_lines(call, [signed], f"checkpoint-{signed.position}")


def verify(call: HttpCall, given: Verification) -> VerifyResult:
    """Check that the log is intact. The status is 200 even if it is broken, so look at `ok`."""
    home, kept = call.app.home, given.checkpoints.removeprefix("\ufeff").strip()
    pinned = signatures.read_checkpoints(kept, signing.public_key(home)) if kept else []
    with home.log() as log:
        return verify_log(log, decisions=given.decisions, checkpoints=pinned)


def rules_report(state: Snapshot, wanted: ReportFilter) -> RulesReport:
    """Show how well each rule does, and how many Tickets a week `auto` would bring."""
    return report(state, wanted)


def would_accepts(state: Snapshot, given: Days) -> WouldAcceptSeries:
    """Count each rule's would-accepts for each of the last days."""
    return would_accept_series(state, given.days)
