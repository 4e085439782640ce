"""Tokens, and the holds that spending limits cause."""

from hashlib import sha256

import msgspec

from eventlog import events
from eventlog.instants import Instant, month_of
from eventlog.policy import fold_case, fold_place
from projections.folds.places import note_use
from projections.folds.registry import folds
from projections.folds.tickets import folds_ticket
from projections.folds.weeks import count_tokens
from projections.records import MonthlyTokens, Ticket, TurnTokens
from projections.working_set import WorkingSet


@folds_ticket(events.TokensSpent)
def _spent(state: WorkingSet, ticket: Ticket, event: events.TokensSpent, position: int, at: Instant) -> None:
    ticket.usage.tokens += event.tokens
    mandate = ticket.mandate
    charge = event.charge or events.Charge(
        source=mandate.source,
        sender=mandate.sender,
        sender_id=mandate.sender_id,
        place=state.thread(ticket.thread).place or mandate.source,
        executor=ticket.last_executor,
    )
    at = event.spent_at or at
    row = _turn_row(state, f"{ticket.id} {ticket.usage.turns} {at[:13]}", at, charge)
    row.ticket, row.turn = ticket.id, ticket.usage.turns
    _add(state, row, charge, event.tokens, event.output)


@folds(events.TokensCarried)
def _carried(state: WorkingSet, event: events.TokensCarried, position: int, at: Instant) -> None:
    _add(state, _turn_row(state, str(position), event.spent_at, event.charge), event.charge, event.tokens, event.output)


def _turn_row(state: WorkingSet, key: str, at: Instant, charge: events.Charge) -> TurnTokens:
    return state.turn_tokens.get(key) or TurnTokens(
        key=key,
        at=at,
        ticket=None,
        turn=None,
        source=charge.source,
        requester=charge.sender and fold_case(charge.sender),
        place=fold_place(charge.place),
        executor=charge.executor,
    )


def _add(state: WorkingSet, row: TurnTokens, charge: events.Charge, tokens: int, output: int | None) -> None:
    for place in (charge.place, *charge.also):
        note_use(state, place)
    count_tokens(state, row, -1)
    row.tokens += tokens
    if output is not None:
        row.input_tokens += tokens - output
        row.output_tokens += output
        if charge.price:
            row.cost = charge.price.of(row.input_tokens, row.output_tokens)
    state.turn_tokens.put(row.key, row)
    count_tokens(state, row, +1)

    _monthly_total(state, month_of(row.at), charge, (charge.place, *charge.also)).tokens += tokens


@folds(events.TokensMoved)
def _moved(state: WorkingSet, event: events.TokensMoved, position: int, at: Instant) -> None:
    misdated = _monthly_total(state, event.month, event, event.places)
    # After a restore, some may have been moved already.
    tokens = min(event.tokens, misdated.tokens)
    misdated.tokens -= tokens
    misdated.moved += tokens
    _monthly_total(state, event.to, event, event.places).tokens += tokens


def _monthly_total(
    state: WorkingSet, month: str, whose: events.Charge | events.TokensMoved, places: tuple[str, ...]
) -> MonthlyTokens:
    """For editing."""
    key = sha256(msgspec.json.encode((month, whose.source, whose.sender, whose.sender_id, places))).hexdigest()
    total = state.monthly_tokens.get(key) or MonthlyTokens(
        key=key, month=month, source=whose.source, sender=whose.sender, sender_id=whose.sender_id, places=places
    )
    state.monthly_tokens.put(key, total)
    return total


@folds_ticket(events.SpendingHeld)
def _held(state: WorkingSet, ticket: Ticket, event: events.SpendingHeld, position: int, at: Instant) -> None:
    ticket.spending_hold, ticket.last_trouble = event, position


@folds_ticket(events.SpendingReleased)
def _released(state: WorkingSet, ticket: Ticket, event: events.SpendingReleased, position: int, at: Instant) -> None:
    ticket.spending_hold = None
