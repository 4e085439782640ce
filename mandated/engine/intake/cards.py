"""Builds a card: what the model router is shown of one Thread."""

import re
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Final

from eventlog.policy import Policy
from mandated.assessment import routes
from mandated.engine.authority.places import place_of_thread
from mandated.engine.authority.senders import is_listed, is_listed_for, may_reach
from mandated.engine.intake.decisions import Candidate, is_for_the_model, through_gate
from mandated.engine.intake.lanes import LOOK_AHEAD, next_eval, queued_in
from mandated.engine.state import State, current_policy
from mandated.engine.work.visibility import history, text_of
from projections.records import Ticket, Trigger

_HISTORY: Final = 20
_TICKETS: Final = 20
_TICKET_ID: Final = re.compile(r"(?<![A-Za-z0-9])T-[0-9]{1,12}")


def card_for(state: State, lane: str, most: int) -> routes.Card | None:
    """The lane's next Eval: as many candidates in a row as have the same strength."""
    gated = _candidates(state, lane, most, 0)
    if not gated:
        return None
    plan = next_eval(state, gated[0])
    if plan.ahead_from and not (gated := _candidates(state, lane, most, plan.ahead_from)):
        return None
    strength = gated[0].card_strength
    gated = list(takewhile(lambda candidate: candidate.card_strength == strength, gated))
    policy, triggers = current_policy(state), [candidate.trigger for candidate in gated]
    candidates = tuple(
        routes.CardCandidate(
            message=_message(state, policy, trigger),
            handed_back=bool(trigger.handed_back_by),
            owned_by=() if trigger.waiting else trigger.owners,
            last_problem=trigger.last_problem,
        )
        for trigger in triggers
    )
    backfilled, keys = triggers[0].backfilled, {trigger.key for trigger in triggers}
    last = triggers[-1].position
    earlier, omitted = ([], 0) if backfilled else history(state, None, state.thread(lane), _HISTORY, last)
    return routes.Card(
        thread=lane,
        strength=strength,
        candidates=candidates,
        history=tuple(_message(state, policy, trigger) for trigger in earlier if trigger.key not in keys),
        history_omitted=omitted,
        tickets=() if backfilled else tuple(_summary(state, each) for each in _tickets(state, gated)),
        place=gated[-1].inputs.policy_place,
        ahead_from=plan.ahead_from,
        accounts={c.trigger.key: c.trigger.account for c in gated if c.from_stranger and not backfilled},
        from_outside=any(candidate.from_stranger and candidate.trigger.public for candidate in gated),
    )


def _candidates(state: State, lane: str, most: int, start: int) -> list[Candidate]:
    """Messages that need no model take no room on the card, or they could make each real candidate cost a call."""

    def among(queued: Sequence[Trigger]) -> list[Candidate]:
        gated = (through_gate(state, trigger) for trigger in queued)
        return list(islice(filter(is_for_the_model, gated), most))

    found = among(queued := queued_in(state, lane, after=start - 1, limit=most))
    return found if len(found) == len(queued) else among(queued_in(state, lane, after=start - 1, limit=LOOK_AHEAD))


def within_reach(state: State, candidate: Candidate, ticket: Ticket) -> bool:
    """Only someone who could have started a Ticket can join it from another place, and never from public to private."""
    if candidate.trigger.public and not state.thread(ticket.thread).public:
        return False
    if candidate.gate.strength == "explicit" and is_listed_for(
        state, candidate.policy, ticket.mandate, candidate.trigger
    ):
        return True
    place = place_of_thread(state.installation, state.thread(candidate.trigger.thread))
    same_place = place is not None and place == place_of_thread(state.installation, state.thread(ticket.thread))
    return same_place and may_reach(state, candidate.policy, ticket, candidate.trigger)


def _tickets(state: State, candidates: list[Candidate]) -> list[Ticket]:
    """The Tickets on the Thread, then those that a candidate names and the newest, if it could attach to them."""
    triggers = [candidate.trigger for candidate in candidates]
    here = state.thread(triggers[0].thread).subscribers
    ids = [id for trigger in triggers for id in _TICKET_ID.findall(text_of(state, trigger))[:5]]
    ids += [id for trigger in triggers for name in trigger.also for id in state.thread(name).subscribers]
    ids += [ticket.id for ticket in reversed(state.live_tickets(latest=_TICKETS))]
    live = [ticket for id in dict.fromkeys((*here, *ids)) if (ticket := state.tickets.get(id)) and ticket.live]
    shown = [ticket for ticket in live if ticket.id in here or any(within_reach(state, c, ticket) for c in candidates)]
    return shown[:_TICKETS]


def _message(state: State, policy: Policy, trigger: Trigger) -> routes.CardMessage:
    return routes.CardMessage(
        trigger=trigger.key,
        sender=trigger.sender,
        sender_kind=trigger.sender_kind,
        listed=is_listed(state, policy, trigger),
        addressed=trigger.addressed,
        at=trigger.sent_at,
        text=text_of(state, trigger),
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
        request=text_of(state, request),
        request_url=request.url,
        latest_report=state.text(ticket.report.summary) if ticket.report else None,
    )
