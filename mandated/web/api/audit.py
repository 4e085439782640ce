"""The story of a subject, the log itself, and the report on the rules."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from mandated.audit.verify import exports, signatures
from mandated.audit.verify.chain_check import VerifyResult
from mandated.audit.verify.database import verify_log
from mandated.audit.why.answer import Explanation, why
from mandated.engine.commands import ticket_named
from mandated.home import signing
from mandated.queries import event_list, listings
from mandated.queries.report import report, would_accept_series
from mandated.queries.shapes import Json, event_json
from mandated.service.writer import wall_clock
from mandated.web.api.filters import Before, Latest, Limit, Period, PolicyHash, Sender, as_filter
from mandated.web.api.reads import paged
from mandated.web.responses import download
from mandated.web.route import Arguments, Call


class Subject(Arguments, frozen=True):
    subject: Annotated[str, Meta(description="A Ticket, Decision, Trigger key, Thread, URL or commit id.")]


class EventList(Period, frozen=True):
    types: Annotated[tuple[str, ...], Meta(description="Such as decision.made, or a family: ticket.")] = msgspec.field(
        default=(), name="type"
    )
    subject: Annotated[str | None, Meta(description="A Ticket, a Trigger's key, or a family such as policy.")] = None
    limit: Limit = 100
    before: Before = None


class Export(Arguments, frozen=True):
    texts: Annotated[bool, Meta(description="Include what people and models wrote.")] = False
    ticket: Annotated[str | None, Meta(description="Only this Ticket's events, texts and policies, signed.")] = None


class Verification(Arguments, frozen=True):
    decisions: Annotated[bool, Meta(description="Also check that each Decision follows from the log.")] = False
    checkpoints: Annotated[str, Meta(description="Checkpoints that were kept elsewhere, one a line.")] = ""


class ReportChoice(Period, frozen=True):
    rule: str | None = None
    source: str | None = None
    sender: Sender = None
    policy: PolicyHash = None
    backfilled: bool | None = None
    limit: Latest = None


class Days(Arguments, frozen=True):
    days: Annotated[int, Meta(gt=0, le=366)] = 30


def story(call: Call, given: Subject) -> Explanation:
    """Tell why a Ticket exists, or why a message started nothing."""
    with call.snapshot() as state:
        return why(state, given.subject)


def events(call: Call, given: EventList) -> Response:
    """List events."""
    if given.before is not None and given.before <= 1:
        return paged(call, [], given.limit, lambda row: row["position"])
    wanted = as_filter(given, event_list.EventFilter, last=given.before and given.before - 1)
    with call.node.home.log() as log:
        return paged(
            call, map(event_json, event_list.list_events(log, wanted)), given.limit, lambda row: row["position"]
        )


def export(call: Call, given: Export) -> Response:
    """Download the log, or one Ticket's part of it, as JSON Lines that `mandated verify` checks offline."""
    home = call.node.home
    if given.ticket is None:
        with home.log() as log:
            return _json_lines(call, exports.export_log(log, with_texts=given.texts), "log")
    with call.snapshot() as state:
        id = ticket_named(state, given.ticket).id
        return _json_lines(call, exports.export_ticket(state.log, id, signing.signing_key(home), wall_clock()), id)


def _json_lines(call: Call, values: Iterable[object], name: str) -> Response:
    lines = (msgspec.json.encode(value) + b"\n" for value in values)
    return download(lines, f"{name}.jsonl", "application/jsonl", call.node.home.path)


def checkpoint(call: Call, given: Arguments) -> Response:
    """Give the log's head, signed. Keep it where the log's keepers cannot reach."""
    with call.node.home.log() as log:
        head = log.head()
    unsigned = signatures.Checkpoint(position=head.position, hash=head.hash, at=wall_clock())
    signed = signatures.sign(unsigned, signing.signing_key(call.node.home))
    return _json_lines(call, [signed], f"checkpoint-{head.position}")


def verify(call: Call, given: Verification) -> VerifyResult:
    """Check that the log is intact. A broken one is an answer too: look at `ok`."""
    home, kept = call.node.home, given.checkpoints.removeprefix("\ufeff").strip()
    pinned = signatures.read_checkpoints(kept, signing.public_key(home)) if kept else []
    with home.log() as log:
        return verify_log(log, decisions=given.decisions, checkpoint=pinned)


def rules_report(call: Call, given: ReportChoice) -> Json:
    """Show how well each rule does, and how many Tickets a week `auto` would bring."""
    with call.snapshot() as state:
        return report(state, as_filter(given, listings.DecisionFilter))


def would_accepts(call: Call, given: Days) -> Json:
    """Count each rule's would-accepts for each of the last days."""
    with call.snapshot() as state:
        return would_accept_series(state, given.days)
