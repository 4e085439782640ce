"""The events that make up one story. They are found through the subject index, so the log's length does not matter."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Final

import sqlalchemy as sa

from eventlog import events, schema
from eventlog.codec import texts_in
from eventlog.store import Log, LoggedEvent
from projections.snapshot import Snapshot

_c = schema.events.c
_POLICY_BEFORE: Final = sa.select(sa.func.max(_c.position)).where(
    _c.subject == "policy", _c.position < sa.bindparam("before")
)


def policy_at(log: Log, position: int) -> LoggedEvent | None:
    """The `policy.changed` that was in force at this position."""
    found = log.connection.scalar(_POLICY_BEFORE, {"before": position})
    return log.read(found) if found else None


def ticket_trail(log: Log, ticket: str) -> list[LoggedEvent]:
    """The Ticket's own events, those of each Trigger that they name, and the policies that any of them rested on."""
    own = log.about(ticket)
    keys = {key for _, _, event in own if (key := trigger_named(event))}
    return _completed(log, own + log.about(*keys))


def trigger_trail(state: Snapshot, key: str) -> list[LoggedEvent]:
    """The Trigger's own events, and what Tickets did about it."""
    own, trigger = state.log.about(key), state.triggers[key]
    # What a Ticket does is filed under the Ticket. The projections only say which Tickets to look at.
    owners = state.thread(trigger.thread).owners
    older = bisect_left(owners, trigger.position, key=lambda id: state.tickets[id].mandate_position)
    tickets = {*trigger.inputs, *owners[max(0, older - 1) : older + 1]}
    tickets.update(id for _, _, event in own if isinstance(event, events.DecisionMade) for id in event.tickets)
    theirs = state.log.about(*tickets)
    about_it = {each.position for each in theirs if trigger_named(each.event) == key}
    # What became of a reply names the reply, and not the Trigger.
    about_it |= {
        position
        for position, _, event in theirs
        if isinstance(event, events.ReplySent | events.ReplyWithdrawn) and event.reply in about_it
    }
    return _completed(state.log, own + [each for each in theirs if each.position in about_it])


def trigger_named(event: events.Event) -> str | None:
    return event.mandate.trigger if isinstance(event, events.MandateIssued) else getattr(event, "trigger", None)


def text_ids(trail: Iterable[LoggedEvent]) -> set[int]:
    return {text.id for _, _, event in trail for text in texts_in(event)}


def _completed(log: Log, trail: list[LoggedEvent]) -> list[LoggedEvent]:
    policies = (policy_at(log, position) for position, _, event in trail if _rests_on_policy(event))
    trail = [*trail, *filter(None, policies)]
    ids = text_ids(trail)
    if erased := ids - log.salted_texts(ids).keys():
        trail += [
            each
            for each in log.about("texts")
            if isinstance(each.event, events.TextsRedacted) and not erased.isdisjoint(each.event.texts)
        ]
    return sorted({each.position: each for each in trail}.values())


def _rests_on_policy(event: events.Event) -> bool:
    notice = isinstance(event, events.InputAdded) and event.kind == "policy"
    return notice or isinstance(event, events.DecisionMade | events.MandateRevalidated | events.MandateIssued)
