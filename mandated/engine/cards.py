"""What the model router is shown of one Thread."""

import re
from collections.abc import Sequence
from typing import Final

from eventlog.policy import Policy
from eventlog.vocabulary import Strength
from mandated.assessment import routes
from mandated.engine.decisions import Candidate, through_gate
from mandated.engine.evals import settled_by_host
from mandated.engine.standing import is_listed, may_reach
from mandated.engine.state import State, current_policy
from mandated.engine.visibility import history
from projections.records import Ticket, Trigger

_HISTORY: Final = 20
_TICKETS: Final = 20
_TICKET_ID: Final = re.compile(r"(?<![A-Za-z0-9])T-[0-9]{1,12}")


def queued_in(state: State, lane: str, *, before: int | None = None, limit: int | None = None) -> Sequence[Trigger]:
    alone = state.triggers.get(lane)
    if alone and alone.backfilled:
        return [alone] if alone.waiting else []
    return [trigger for trigger in state.queued(state.thread(lane), before=before, limit=limit) if not trigger.stop]


def card_for(state: State, lane: str, most: int) -> routes.Card | None:
    """The lane's next Eval: as many candidates in a row as have the same strength."""
    strength: Strength | None = None
    gated: list[Candidate] = []
    for trigger in queued_in(state, lane, limit=most):
        candidate = through_gate(state, trigger)
        if trigger.waiting and settled_by_host(candidate):
            continue
        its_strength = candidate.gate.strength if trigger.waiting else "explicit"
        if gated and its_strength != strength:
            break
        strength = its_strength
        gated.append(candidate)
    if strength is None:
        return None
    policy, run = current_policy(state), [candidate.trigger for candidate in gated]
    candidates = tuple(
        routes.Candidate(
            message=_message(state, policy, trigger),
            handed_back=bool(trigger.handed_back_by),
            owned_by=() if trigger.waiting else trigger.owners,
            last_problem=trigger.last_problem,
        )
        for trigger in run
    )
    alone = run[0].backfilled
    earlier, omitted = ([], 0) if alone else history(state, None, state.thread(lane), _HISTORY, run[-1].position)
    return routes.Card(
        thread=lane,
        strength=strength,
        candidates=candidates,
        history=tuple(_message(state, policy, trigger) for trigger in earlier if trigger not in run),
        history_omitted=omitted,
        tickets=() if alone else tuple(_summary(state, each) for each in _tickets(state, gated)),
    )


def within_reach(state: State, candidate: Candidate, ticket: Ticket) -> bool:
    """Only a listed person's request crosses places. A stranger's could draw answers about private work into public."""
    if candidate.inputs.listed and candidate.gate.strength == "explicit":
        return True
    place = state.installation.place(state.thread(candidate.trigger.thread).key)
    same_place = place is not None and place == state.installation.place(ticket.thread)
    return same_place and may_reach(state, candidate.policy, ticket, candidate.trigger)


def _tickets(state: State, candidates: list[Candidate]) -> list[Ticket]:
    """Those on the Thread, and those named by a candidate or the newest that a candidate could be attached to."""
    run = [candidate.trigger for candidate in candidates]
    here = state.thread(run[0].thread).subscribers
    ids = [id for trigger in run for id in _TICKET_ID.findall(state.text(trigger.text))[:5]]
    ids += [id for trigger in run for name in trigger.also for id in state.thread(name).subscribers]
    ids += [ticket.id for ticket in reversed(state.live_tickets(latest=_TICKETS))]
    live = [ticket for id in dict.fromkeys((*here, *ids)) if (ticket := state.tickets.get(id)) and ticket.live]
    meant = [ticket for ticket in live if ticket.id in here or any(within_reach(state, c, ticket) for c in candidates)]
    return meant[:_TICKETS]


def _message(state: State, policy: Policy, trigger: Trigger) -> routes.Message:
    return routes.Message(
        trigger=trigger.key,
        sender=trigger.sender,
        sender_kind=trigger.sender_kind,
        listed=is_listed(state, policy, trigger),
        addressed=trigger.addressed,
        at=trigger.sent_at,
        text=state.text(trigger.text),
        labels=trigger.labels,
        url=trigger.url,
    )


def _summary(state: State, ticket: Ticket) -> routes.TicketSummary:
    request = state.triggers[ticket.mandate.trigger]
    return routes.TicketSummary(
        ticket=ticket.id,
        phase=ticket.phase,
        threads=tuple(ticket.threads),
        pull_request=ticket.pull_request,
        request=state.text(request.text),
        request_url=request.url,
        latest_report=state.text(ticket.report.summary) if ticket.report else None,
    )
