"""A person's commands on Tickets, Decisions and the service, and how the service is doing."""

from collections.abc import Collection
from contextlib import nullcontext
from io import BytesIO
from typing import Annotated, Final, Literal

import anyio.from_thread
from msgspec import Meta, Struct
from starlette.responses import Response

from eventlog.instants import Instant
from eventlog.untrusted import BadInput
from eventlog.user_files.options import FileOptions
from eventlog.vocabulary import ActorKind, Label
from mandated.commands import bulk, requests
from mandated.commands.host_status import host_status
from mandated.commands.label_files import LabelCounts, label_from_file
from mandated.commands.requests import Send
from mandated.commands.tokens import Role
from mandated.queries import metrics
from mandated.queries.answers import Json, as_dict, extend, view_of
from mandated.queries.decisions import DecisionView
from mandated.queries.long_answers import collected
from mandated.queries.replies import ReplyView
from mandated.queries.status import Status
from mandated.queries.status import status as status_of
from mandated.queries.tickets import TicketView
from mandated.web.arguments import ById, WithReason
from mandated.web.responses import long_json_response
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot

_MOST_MESSAGES: Final = 1_000

FirstCommand = Annotated[str | None, Meta(description="If nothing changed: who gave this command first, and why.")]


class OnReply(WithReason, frozen=True, kw_only=True):
    id: int


class Labelling(WithReason, frozen=True, kw_only=True):
    label: Label
    base: Annotated[
        Label | Literal["none"] | None, Meta(description="The label that you saw. Refused if it has another by now.")
    ] = None


class LabelFile(WithReason, frozen=True, kw_only=True):
    csv: Annotated[str, Meta(description="CSV from /api/decisions.csv, with its `label` column filled in.")]
    columns: Annotated[dict[str, str] | None, Meta(description="For a field, the CSV's header for it.")] = None


class OnTickets(WithReason, frozen=True, kw_only=True):
    ids: Annotated[list[str], Meta(max_length=1_000)]


class OnMany(WithReason, frozen=True):
    ids: Annotated[
        Annotated[list[str], Meta(max_length=1_000)] | None, Meta(description="These Decisions, instead of filters.")
    ] = None
    dry_run: Annotated[bool, Meta(description="List the Decisions, and change nothing.")] = False


class ReevaluateUnavailable(bulk.ReevaluateFilter, frozen=True, kw_only=True):
    unavailable: bulk.Unavailable = True


class TicketResult(TicketView):
    changed: bool
    message: FirstCommand = None


class DecisionResult(DecisionView):
    changed: bool
    message: FirstCommand = None


class ReplyResult(ReplyView):
    changed: bool
    message: FirstCommand = None


class PauseResult(Struct):
    paused: bool
    changed: bool
    message: FirstCommand = None


class BulkResult(Struct):
    """`decisions` has rows as in the list after a dry run, and otherwise the result for each Decision."""

    decisions: Collection[Json]
    refused: list[str]
    skipped: Collection[bulk.Skipped]
    message: str
    complete: bool
    """Something was chosen, and none of it was skipped."""


class TicketsResult(Struct):
    tickets: list[Json]
    refused: list[str]
    message: str
    complete: bool


class LabelsResult(LabelCounts, kw_only=True):
    messages: list[str]
    """Why rows were rejected, and what was assumed about the CSV. It has the first 1,000."""


class Caller(Struct):
    name: str
    role: Role
    kind: ActorKind
    expires_at: Instant | None


def stop(call: HttpCall, subject: ById, given: WithReason) -> Annotated[requests.WriteRequest, TicketResult]:
    """End a Ticket for good, and withdraw its Mandate."""
    return requests.Stop(ticket=subject.id, person=call.person(given.reason))


def retry(call: HttpCall, subject: ById, given: WithReason) -> Annotated[requests.WriteRequest, TicketResult]:
    """Give a live Ticket a new Assignment."""
    return requests.Retry(ticket=subject.id, person=call.person(given.reason))


def stop_selected(call: HttpCall, given: OnTickets) -> TicketsResult:
    """Stop several Tickets. If one is refused, the others are still stopped."""
    return _on_tickets(call, requests.Stop, "stopped", given)


def retry_selected(call: HttpCall, given: OnTickets) -> TicketsResult:
    """Retry several Tickets. If one is refused, the others are still retried."""
    return _on_tickets(call, requests.Retry, "retried", given)


def _on_tickets(
    call: HttpCall, kind: type[requests.Stop | requests.Retry], verb: str, given: OnTickets
) -> TicketsResult:
    each = [kind(ticket=id, person=call.person(given.reason)) for id in bulk.unique_ids(given.ids)]
    done, refused = bulk.send_each(each, _sender(call))
    summary = bulk.summary("Ticket", verb, done, refused)
    message = bulk.with_remarks(summary, done)
    return TicketsResult(list(done), refused, message, _all_changed(done) and not refused and message == summary)


def _sender(call: HttpCall) -> Send:
    context = call.app.context
    return lambda request: anyio.from_thread.run(request.perform, context)


def _all_changed(results: Collection[Json]) -> bool:
    return bool(results) and all(each["changed"] for each in results)


def withdraw(call: HttpCall, given: OnReply) -> Annotated[requests.WriteRequest, ReplyResult]:
    """Cancel a reply that is still waiting, so that later replies can be sent."""
    return requests.Withdraw(reply=given.id, person=call.person(given.reason))


def reevaluate(call: HttpCall, subject: ById, given: WithReason) -> Annotated[requests.WriteRequest, DecisionResult]:
    """Judge a Decision's Trigger again, under today's policy."""
    return requests.Reevaluate(decision=subject.id, person=call.person(given.reason))


def dismiss(call: HttpCall, subject: ById, given: WithReason) -> Annotated[requests.WriteRequest, DecisionResult]:
    """Mark an unavailable Decision as handled."""
    return requests.Dismiss(decision=subject.id, person=call.person(given.reason))


def label(call: HttpCall, subject: ById, given: Labelling) -> Annotated[requests.WriteRequest, DecisionResult]:
    """Rate a Decision as right or wrong."""
    return requests.SetLabel(decision=subject.id, label=given.label, base=given.base, person=call.person(given.reason))


def label_many(call: HttpCall, given: LabelFile) -> LabelsResult:
    """Take the labels from a spreadsheet. If a row is rejected, the others are still labelled."""
    messages: list[str] = []

    def note(message: str) -> None:
        if len(messages) < _MOST_MESSAGES:
            messages.append(message)

    columns = {field: [header] for field, header in (given.columns or {}).items()}
    options = FileOptions(columns=columns, column_option='"columns": {{"{field}": "{header}"}}', note=note)
    file, person = BytesIO(given.csv.encode(errors="replace")), call.person(given.reason)
    counts = label_from_file(file, options, person, nullcontext(_sender(call)))
    return extend(counts, LabelsResult, messages=messages)


def pause(call: HttpCall, given: WithReason) -> Annotated[requests.WriteRequest, PauseResult]:
    """Pause deciding, agents and replies. Stops still work."""
    return requests.SetPaused(paused=True, person=call.person(given.reason))


def resume(call: HttpCall, given: WithReason) -> Annotated[requests.WriteRequest, PauseResult]:
    """Continue after a pause."""
    return requests.SetPaused(paused=False, person=call.person(given.reason))


def reevaluate_unavailable(
    call: HttpCall, wanted: ReevaluateUnavailable, given: OnMany
) -> Annotated[Response, BulkResult]:
    """Judge again every unavailable Decision that nobody has handled, or those that the filters choose.

    With `unavailable` set to false, `outcome`, `because` and `rule` choose among all Decisions.
    """
    return long_json_response(_on_many(call, bulk.REEVALUATE_MANY, wanted, given), call.app.home.path)


def dismiss_unavailable(call: HttpCall, wanted: bulk.DismissFilter, given: OnMany) -> Annotated[Response, BulkResult]:
    """Dismiss every unavailable Decision that nobody has handled, or those that the filters choose."""
    return long_json_response(_on_many(call, bulk.DISMISS, wanted, given), call.app.home.path)


def _on_many(call: HttpCall, command: bulk.DecisionCommand, wanted: bulk.DismissFilter, given: OnMany) -> BulkResult:
    if given.ids is not None and wanted != type(wanted)():
        raise BadInput("give either `ids` or filters")
    with call.app.home.snapshot() as state:
        rows, skipped = command.select(state, wanted, given.ids)
        none_left = "" if rows or skipped else bulk.why_none_is_left(state, wanted)
    if given.dry_run:
        return BulkResult(collected(map(as_dict, rows)), [], skipped, "Nothing was changed.", complete=not skipped)
    done, refused = command.send_each(rows, call.person(given.reason), _sender(call))
    verb = "dismissed" if command is bulk.DISMISS else "queued to be judged again"
    message = none_left or bulk.summary("Decision", verb, done, refused, skipped)
    return BulkResult(done, refused, skipped, message, _all_changed(done) and not (refused or skipped))


def status(call: HttpCall, state: Snapshot) -> Status:
    """Show what needs a person now."""
    return status_of(state, host_status(state, call.app.installation))


def prometheus(call: HttpCall, state: Snapshot) -> Response:
    """Return the metrics, for Prometheus."""
    hooks = call.app.hooks
    text = metrics.render(state, host_status(state, call.app.installation), hooks.totals if hooks else {})
    return Response(text, media_type=metrics.CONTENT_TYPE)


def whoami(call: HttpCall) -> Caller:
    """Show the name and role of the token or the signed-in account."""
    return view_of(call.holder, Caller, kind=call.holder.person.kind)
