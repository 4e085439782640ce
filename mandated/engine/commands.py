"""A person's commands. A command that is refused, or that would change nothing, appends no event."""

import re

from eventlog import events
from eventlog.vocabulary import Label
from mandated.engine.authority.senders import written_before_stop
from mandated.engine.state import Events, Person, Projected, Refused, State, Unknown, actor_for
from mandated.engine.work.replies import withdrawal
from mandated.engine.work.routing import assign, route
from mandated.engine.work.tickets import cancel_turn, stop_ticket
from projections.records import Decision, Ticket, number_of


def ticket_named(state: Projected, id: str) -> Ticket:
    if ticket := id.isprintable() and state.tickets.get(id.strip().upper()):
        return ticket
    raise Unknown(f"there is no Ticket {id}")


def decision_named(state: Projected, id: str) -> Decision:
    name = id.strip().upper()
    if re.fullmatch(r"D-[0-9]{1,18}", name) and (decision := state.decisions.get(number_of(name))):
        return decision
    raise Unknown(f"there is no Decision {id}")


def stop(state: State, id: str, person: Person) -> Events:
    ticket = ticket_named(state, id)
    if ticket.outcome == "stopped":
        return
    _require_live(ticket)
    yield from stop_ticket(state, ticket, by=actor_for(state, person))


def retry(state: State, id: str, person: Person) -> Events:
    ticket = ticket_named(state, id)
    _require_live(ticket)
    yield from cancel_turn(ticket, redeliver=True)
    yield assign(state, ticket, "retried", by=actor_for(state, person))


def _require_live(ticket: Ticket) -> None:
    if not ticket.live:
        raise Refused(f"{ticket.id} has already ended as {ticket.outcome}")


def reevaluate(state: State, id: str, person: Person, *, one_of_many: bool = False) -> Events:
    decision = decision_named(state, id)
    if obstacle := (bulk_reevaluation_obstacle if one_of_many else reevaluation_obstacle)(state, decision):
        raise Refused(f"{decision.id} cannot be judged again: {obstacle}")
    yield events.TriggerRequeued(trigger=decision.trigger, by=actor_for(state, person))
    # The restore also kept it from the Tickets on its Thread.
    if decision.reason == "restored":
        yield from route(state, state.triggers[decision.trigger])


def reevaluation_obstacle(state: Projected, decision: Decision) -> str | None:
    trigger = state.triggers[decision.trigger]
    stopped = state.thread(trigger.thread).last_stop > trigger.position or written_before_stop(state, trigger)
    obstacles = (
        (decision.outcome in ("accept", "stop"), f"its outcome is {decision.outcome}"),
        (trigger.decision != decision.number, f"its Trigger has a later Decision, D-{trigger.decision}"),
        (trigger.waiting, "its Trigger is already waiting"),
        (trigger.owners, f"its Trigger is owned by {', '.join(trigger.owners)}"),
        (trigger.backfilled and decision.outcome != "unavailable", "its Trigger is backfilled history"),
        (trigger.recalled, "its message was recalled or redacted"),
        (trigger.text_dropped, "its text was not stored"),
        (trigger.stop, "its Trigger is a stop message"),
        (stopped and not trigger.backfilled, "a stop followed it on its Thread"),
    )
    return next((why for applies, why in obstacles if applies), None)


def bulk_reevaluation_obstacle(state: Projected, decision: Decision) -> str | None:
    """People who get no answer ask again, and someone who reevaluates in bulk has not checked for that."""
    trigger = state.triggers[decision.trigger]
    thread = state.thread(trigger.thread)
    if decision.reason == "already_handled":
        return "it was dealt with before a restore"
    if not trigger.backfilled and thread.last_ticket > trigger.position:
        return f"its Thread has had a Ticket since{f' ({thread.owners[-1]})' if thread.owners else ''}"
    return reevaluation_obstacle(state, decision)


def dismiss(state: State, id: str, person: Person) -> Events:
    decision = decision_named(state, id)
    if obstacle := dismissal_obstacle(decision):
        raise Refused(f"{decision.id} cannot be dismissed: {obstacle}")
    if not decision.dismissed:
        yield events.DecisionDismissed(trigger=decision.trigger, decision=decision.id, by=actor_for(state, person))


def dismissal_obstacle(decision: Decision) -> str | None:
    return None if decision.outcome == "unavailable" else f"its outcome is {decision.outcome}, not unavailable"


def label(state: State, id: str, verdict: Label, person: Person) -> Events:
    decision = decision_named(state, id)
    if decision.label != verdict:
        by = actor_for(state, person)
        yield events.DecisionLabelled(trigger=decision.trigger, decision=decision.id, label=verdict, by=by)


def withdraw(state: State, id: int, person: Person) -> Events:
    """For a reply that can never be sent, such as one to a deleted issue, and that blocks those behind it."""
    reply = state.replies.get(id) if 0 < id <= state.position else None
    if reply is None:
        raise Unknown(f"there is no reply {id}")
    if reply.state == "sent":
        raise Refused(f"reply {id} has been sent")
    if reply.state == "waiting":
        yield withdrawal(reply, by=actor_for(state, person))


def pause(state: State, person: Person) -> Events:
    if not state.global_state.paused:
        yield events.ServicePaused(by=actor_for(state, person))


def resume(state: State, person: Person) -> Events:
    if state.global_state.paused:
        yield events.ServiceResumed(by=actor_for(state, person))
