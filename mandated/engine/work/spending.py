"""The policy's monthly limits on tokens. Only a new month, or a change of the policy or a team, ends their holds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from eventlog import events
from eventlog.instants import month_of
from eventlog.places import Scoped, spending_at
from eventlog.policy import Policy, SpendingLimit
from mandated.engine.authority.names import Sender, counts_against
from mandated.engine.authority.places import names_in_policy, places_of, spelled_workplace, spellings_of
from mandated.engine.state import Events, Readable, State, current_policy
from mandated.engine.work.replies import tell_requester
from mandated.engine.work.spending_month import has_caught_up, host_time, move_misdated_tokens, spending_time
from mandated.engine.work.tickets import cancel_turn
from projections.records import Ticket

Limit = Scoped[SpendingLimit]


def tokens_spent(state: State, ticket: Ticket, tokens: int, output: int | None) -> events.TokensSpent:
    at = spending_time(state, state.now, host_time(state))
    spent_at = None if at == state.now else at
    return events.TokensSpent(
        ticket=ticket.id, tokens=tokens, output=output, charge=charge_for(state, ticket), spent_at=spent_at
    )


def charge_for(state: State, ticket: Ticket) -> events.Charge:
    mandate, place = ticket.mandate, spelled_workplace(state, ticket.mandate)
    return events.Charge(
        source=mandate.source,
        sender=mandate.sender,
        sender_id=mandate.sender_id,
        place=place,
        also=tuple(other for other in spellings_of(state, ticket) if other != place),
        executor=ticket.last_executor,
        price=ticket.agent.price if ticket.agent else None,
    )


def used_in_month(state: Readable, month: str, *, caught_up: bool) -> Counter[str]:
    """By the key of each limit, the tokens that count toward it under today's policy and teams.

    Tokens of a later month count too, since they were used while the clock was ahead. With `caught_up`, so do those
    that were moved out of the month.
    """
    policy, used = current_policy(state), Counter[str]()
    # A repository that was renamed keeps what it used under its old name.
    limits_at = cache(lambda places: spending_at(policy, *names_in_policy(state, places)))
    for row in state.tokens_from_month(month):
        for limit in _covering(state, policy, limits_at(row.places), row):
            used[limit.key] += row.tokens + (row.moved if caught_up else 0)
    return used


def _covering(state: Readable, policy: Policy, limits: Iterable[Limit], requester: Sender) -> list[Limit]:
    """The names in `who` are accounts of the limit's own Source."""
    return [
        limit
        for limit in limits
        if limit.rule.who is None
        or (limit.source == requester.source and counts_against(state, policy, limit.rule.who, requester))
    ]


def review_spending(state: State) -> Events:
    """Check the running and the held Tickets again, after the month, the policy or a team has changed."""
    held = [ticket for ticket in state.tickets_over_budget() if ticket.spending_hold]
    yield from apply_limits(state, [*state.running_tickets(), *held])


def apply_limits(state: State, tickets: Sequence[Ticket]) -> Events:
    """Hold those of the Tickets that have reached a limit, and release the others."""
    policy, host = current_policy(state), host_time(state)
    month = month_of(spending_time(state, state.now, host))
    yield from move_misdated_tokens(state, month)
    limits = [_covering(state, policy, spending_at(policy, *places_of(state, each)), each.mandate) for each in tickets]
    used = used_in_month(state, month, caught_up=has_caught_up(state.now, host)) if any(limits) else Counter()
    for ticket, its_limits in zip(tickets, limits, strict=True):
        if reached := next((each for each in its_limits if used[each.key] >= each.rule.tokens_per_month), None):
            yield from _hold(ticket, reached, month, used[reached.key])
        elif held := ticket.spending_hold:
            yield events.SpendingReleased(ticket=ticket.id, new_month=held.month != month)


def _hold(ticket: Ticket, limit: Limit, month: str, used: int) -> Events:
    cut_short = _has_more_to_do(ticket)
    yield from cancel_turn(ticket, redeliver=cut_short)
    earlier, allowed = ticket.spending_hold, limit.rule.tokens_per_month
    unchanged = earlier and (earlier.limit, earlier.month, earlier.tokens_per_month) == (limit.key, month, allowed)
    if unchanged or not ticket.live:
        return
    yield events.SpendingHeld(ticket=ticket.id, limit=limit.key, month=month, tokens_per_month=allowed, used=used)
    if cut_short:
        yield events.InputAdded(ticket=ticket.id, kind="recovery")
    if earlier is None:
        # The Thread may be public, so the limit's name and size are for operators only.
        words = f"{ticket.id} is on hold: a monthly spending limit is used up."
        yield tell_requester(ticket, "attention", f"{words} It continues next month, or when the limit is raised.")


def _has_more_to_do(ticket: Ticket) -> bool:
    """Whether a turn is running that has not given its last Report."""
    turn = ticket.turn
    if turn is None or not ticket.live or turn.assignment != ticket.assignment:
        return False
    return not (ticket.hold or (ticket.publishing or 0) > turn.position)
