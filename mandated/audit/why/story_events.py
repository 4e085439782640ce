"""The events that make up one story. They are found through the subject index, so the log's length does not matter."""

from bisect import bisect_left
from collections.abc import Iterable

from eventlog import events
from eventlog.codec import texts_in
from eventlog.references import trigger_named
from eventlog.store import Log, LoggedEvent
from eventlog.work_records import record_subjects
from mandated.audit.why.forge_events import forge_events
from projections.snapshot import Snapshot


def ticket_story(log: Log, ticket: str) -> list[LoggedEvent]:
    """The Ticket's own events, those of each Trigger that they name, and the settings that were in force for them."""
    own = log.about(ticket)
    keys = {key for _, _, event in own if (key := trigger_named(event))}
    turns = {event.configuration: position for position, _, event in own if isinstance(event, events.TurnStarted)}
    configurations = filter(None, (log.last_about("configuration", at) for hash, at in turns.items() if hash))
    return _with_policies_and_redactions(log, [*own, *log.about(*keys), *configurations])


def with_records(log: Log, story: list[LoggedEvent]) -> list[LoggedEvent]:
    """A Ticket's story with its transcripts and diffs, which `why` does not read."""
    records = _with_policies_and_redactions(log, log.about(*record_subjects(story)))
    return sorted({each.position: each for each in (*story, *records)}.values())


def trigger_story(state: Snapshot, key: str) -> list[LoggedEvent]:
    """The Trigger's own events, and what Tickets did about it."""
    own, trigger = state.log.about(key), state.triggers[key]
    # What a Ticket does is filed under the Ticket. The projections only say which Tickets to look at.
    owners = state.thread(trigger.thread).owners
    older = bisect_left(owners, trigger.position, key=lambda id: state.tickets[id].mandate_position)
    tickets = {*trigger.inputs, *owners[max(0, older - 1) : older + 1]}
    if trigger.verdict:
        tickets.update(owners)
    tickets.update(id for _, _, event in own if isinstance(event, events.DecisionMade) for id in event.tickets)
    theirs = state.log.about(*tickets)
    about_it = {each.position for each in theirs if trigger_named(each.event) == key}
    # The events that end a reply name the reply, not the Trigger.
    about_it |= {
        position
        for position, _, event in theirs
        if isinstance(event, events.ReplySent | events.ReplyWithdrawn) and event.reply in about_it
    }
    return _with_policies_and_redactions(state.log, own + [each for each in theirs if each.position in about_it])


def text_ids(story: Iterable[LoggedEvent]) -> set[int]:
    return {text.id for _, _, event in story for text in texts_in(event)}


def _with_policies_and_redactions(log: Log, story: list[LoggedEvent]) -> list[LoggedEvent]:
    story = [*story, *_policies_at(log, (position for position, _, event in story if _depends_on_policy(event)))]
    story += forge_events(log, story)
    ids = text_ids(story)
    if erased := ids - log.salted_texts(ids).keys():
        story += [
            each
            for each in log.about("texts")
            if isinstance(each.event, events.TextsRedacted) and not erased.isdisjoint(each.event.texts)
        ]
    return sorted({each.position: each for each in story}.values())


def _policies_at(log: Log, positions: Iterable[int]) -> list[LoggedEvent]:
    """Each is read once, however many of the positions it was in force for."""
    found: list[LoggedEvent] = []
    for position in sorted(positions, reverse=True):
        if (not found or position <= found[-1].position) and (policy := log.last_about("policy", position)):
            found.append(policy)
    return found


def _depends_on_policy(event: events.Event) -> bool:
    notice = isinstance(event, events.InputAdded) and event.kind == "policy"
    approval = isinstance(event, events.ApprovalRequested | events.ApprovalGiven | events.ApprovalRejected)
    return (
        notice or approval or isinstance(event, events.DecisionMade | events.MandateRevalidated | events.MandateIssued)
    )
