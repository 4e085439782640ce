"""The limits on a Ticket. A listed person's message, or a retry, lifts the hold and renews the allowance."""

from typing import Final

from eventlog.events import BudgetReached
from eventlog.vocabulary import Budget
from mandated.engine.state import Budgets, Events
from mandated.engine.work.replies import tell_requester
from projections.records import Ticket

_CAUSES: Final[dict[Budget, str]] = {
    "minutes": "its turn ran for the {limit:g} minutes that a turn may take",
    "turns": "it has had its {limit:,} turns",
    "tokens": "it has used its {limit:,} tokens",
    "loop": "the agent ran {limit:,} times in a row without a message from a person",
    "tickets": "today's {limit:,} Tickets for work that nobody asked for are used up",
}


def describe(budget: Budget, limit: float) -> str:
    return _CAUSES[budget].format(limit=limit if budget == "minutes" else int(limit))


def used_up(ticket: Ticket, budgets: Budgets) -> tuple[Budget, int] | None:
    """The allowance that the Ticket has spent since it was last renewed, with its limit."""
    if ticket.usage.turns - ticket.usage_at_renewal.turns >= budgets.turns_per_ticket:
        return "turns", budgets.turns_per_ticket
    if ticket.usage.tokens - ticket.usage_at_renewal.tokens >= budgets.tokens_per_ticket:
        return "tokens", budgets.tokens_per_ticket
    return None


def reach(ticket: Ticket, budget: Budget, limit: float) -> Events:
    yield BudgetReached(ticket=ticket.id, budget=budget, limit=limit)
    words = f"{ticket.id} is on hold: {describe(budget, limit)}. It goes on when a person on the allow list replies."
    yield tell_requester(ticket, "attention", words)
