"""The limits on a Ticket. A listed person's message, or a retry, ends the hold and resets the counts."""

from typing import Final

from eventlog.events import BudgetReached
from eventlog.vocabulary import Budget
from mandated.engine.state import Budgets, Events
from mandated.engine.work.replies import tell_requester
from projections.records import Ticket

_CAUSES: Final[dict[Budget, str]] = {
    "minutes": "its turn reached the limit of {limit:g} minutes",
    "turns": "it has used its {limit:,} turns",
    "tokens": "it has used its {limit:,} tokens",
    "loop": "the agent ran {limit:,} times in a row without a message from a person",
    "tickets": "today's {limit:,} Tickets for work that nobody asked for are used up",
}


def describe(budget: Budget, limit: float) -> str:
    return _CAUSES[budget].format(limit=limit if budget == "minutes" else int(limit))


def used_up(ticket: Ticket, budgets: Budgets) -> tuple[Budget, int] | None:
    """The budget that the Ticket has used up since its counts were last reset, and its limit."""
    if ticket.usage.turns - ticket.usage_at_renewal.turns >= budgets.turns_per_ticket:
        return "turns", budgets.turns_per_ticket
    if ticket.usage.tokens - ticket.usage_at_renewal.tokens >= budgets.tokens_per_ticket:
        return "tokens", budgets.tokens_per_ticket
    return None


def put_on_hold(ticket: Ticket, budget: Budget, limit: float) -> Events:
    yield BudgetReached(ticket=ticket.id, budget=budget, limit=limit)
    words = f"{ticket.id} is on hold: {describe(budget, limit)}. It continues when a person on the allow list replies."
    yield tell_requester(ticket, "attention", words)
