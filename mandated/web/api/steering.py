"""A person's commands on Tickets, Decisions and the service, and how the service is doing."""

from collections.abc import Callable
from typing import Annotated

import anyio.to_thread
from msgspec import Meta
from starlette.responses import Response

from eventlog.vocabulary import DecisionReason, Label
from mandated.commands import requests
from mandated.commands.host_status import host_status
from mandated.engine.commands import bulk_reevaluation_obstacle, dismissal_obstacle
from mandated.engine.state import Projected, Refused
from mandated.queries import listings, metrics
from mandated.queries.shapes import Json
from mandated.queries.status import Status
from mandated.queries.status import status as status_of
from mandated.web.api.filters import Period, Reason, Sender, as_filter
from mandated.web.route import Arguments, Call
from projections.records import Decision


class Command(Arguments, frozen=True, kw_only=True):
    reason: Reason = None


class OnOne(Command, frozen=True):
    id: str


class OnReply(Command, frozen=True):
    id: int


class Labelling(OnOne, frozen=True):
    label: Label


class Unavailable(Period, frozen=True):
    because: Annotated[DecisionReason | None, Meta(description="Only Decisions with this reason.")] = None
    source: str | None = None
    sender: Sender = None
    dry_run: Annotated[bool, Meta(description="List the Decisions, and change nothing.")] = False
    reason: Reason = None


def stop(call: Call, given: OnOne) -> requests.Request:
    """End a Ticket for good, and withdraw its Mandate."""
    return requests.Stop(ticket=given.id, person=call.person(given.reason))


def retry(call: Call, given: OnOne) -> requests.Request:
    """Give a live Ticket a new Assignment."""
    return requests.Retry(ticket=given.id, person=call.person(given.reason))


def withdraw(call: Call, given: OnReply) -> requests.Request:
    """Give up a reply that is still waiting, so that those behind it can go."""
    return requests.Withdraw(reply=given.id, person=call.person(given.reason))


def reevaluate(call: Call, given: OnOne) -> requests.Request:
    """Judge a Decision's Trigger again, under today's policy."""
    return requests.Reevaluate(decision=given.id, person=call.person(given.reason))


def dismiss(call: Call, given: OnOne) -> requests.Request:
    """Mark an unavailable Decision as handled."""
    return requests.Dismiss(decision=given.id, person=call.person(given.reason))


def label(call: Call, given: Labelling) -> requests.Request:
    """Rate a Decision as right or wrong."""
    return requests.SetLabel(decision=given.id, label=given.label, person=call.person(given.reason))


def pause(call: Call, given: Command) -> requests.Request:
    """Hold Evals, turns and replies. Stops still act."""
    return requests.SetPaused(paused=True, person=call.person(given.reason))


def resume(call: Call, given: Command) -> requests.Request:
    """Release the service after a pause."""
    return requests.SetPaused(paused=False, person=call.person(given.reason))


async def reevaluate_unavailable(call: Call, given: Unavailable) -> Json:
    """Judge again every unavailable Decision that nobody has handled, or those that the filters choose."""

    def one_of_many(call: Call, one: OnOne) -> requests.Request:
        return requests.Reevaluate(decision=one.id, person=call.person(one.reason), one_of_many=True)

    return await _on_each(call, given, bulk_reevaluation_obstacle, one_of_many)


async def dismiss_unavailable(call: Call, given: Unavailable) -> Json:
    """Dismiss every unavailable Decision that nobody has handled, or those that the filters choose."""
    return await _on_each(call, given, lambda _, decision: dismissal_obstacle(decision), dismiss)


async def _on_each(
    call: Call,
    given: Unavailable,
    obstacle: Callable[[Projected, Decision], str | None],
    command: Callable[[Call, OnOne], requests.Request],
) -> Json:
    def choose() -> tuple[list[Json], dict[str, str]]:
        wanted = as_filter(given, listings.DecisionFilter, unhandled=True, reason=given.because)
        with call.snapshot() as state:
            return listings.open_to(state, wanted, obstacle)

    chosen, reasons = await anyio.to_thread.run_sync(choose)
    skipped = [{"id": id, "reason": reason} for id, reason in reasons.items()]
    if given.dry_run:
        return {"decisions": chosen, "refused": [], "skipped": skipped}
    context, done, refused = call.node.context, [], []
    for row in chosen:
        try:
            done.append(await command(call, OnOne(id=row["id"], reason=given.reason)).perform(context))
        except Refused as refusal:
            refused.append(str(refusal))
    return {"decisions": done, "refused": refused, "skipped": skipped}


def status(call: Call, given: Arguments) -> Status:
    """Show what needs a person now."""
    with call.snapshot() as state:
        return status_of(state, host_status(state, call.node.installation))


def prometheus(call: Call, given: Arguments) -> Response:
    """Give the metrics, for Prometheus."""
    hooks = call.node.hooks
    with call.snapshot() as state:
        text = metrics.render(state, host_status(state, call.node.installation), hooks.totals if hooks else {})
    return Response(text, media_type=metrics.CONTENT_TYPE)


def whoami(call: Call, given: Arguments) -> Json:
    """Show the token's name and role."""
    return call.holder._asdict()
