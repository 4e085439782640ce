"""The brakes on a Ticket. Whatever lifts the hold also renews the allowance."""

from typing import Final

from eventlog.events import BudgetReached
from eventlog.vocabulary import Budget
from mandated.engine.replies import tell_requester
from mandated.engine.state import Events
from projections.records import Ticket

_CAUSES: Final[dict[Budget, str]] = {
    "minutes": "its turn ran for the {limit:g} minutes that a turn may take",
    "turns": "it has had its {limit:,} turns",
    "tokens": "it has used its {limit:,} tokens",
    "loop": "{limit:,} turns in a row were caused by none of its people",
    "tickets": "today's {limit:,} Tickets for work that nobody asked for are used up",
}


def describe(budget: Budget, limit: float) -> str:
    return _CAUSES[budget].format(limit=limit if budget == "minutes" else int(limit))


def reach(ticket: Ticket, budget: Budget, limit: float) -> Events:
    yield BudgetReached(ticket=ticket.id, budget=budget, limit=limit)
    words = f"{ticket.id} is on hold: {describe(budget, limit)}. It goes on when a person who may direct it replies."
    yield tell_requester(ticket, "attention", words)
