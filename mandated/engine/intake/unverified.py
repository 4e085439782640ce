"""Tells a listed person that their message does not count, because someone else may have edited it."""

from msgspec.structs import replace

from eventlog.arrivals import NO_EDIT_HISTORY, UNVERIFIED_AUTHOR, Arrival
from mandated.engine.authority.bots import with_sender_kind
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.replies import respond
from projections.records import Trigger


def ask_to_repeat(state: State, arrival: Arrival, trigger: Trigger) -> Events:
    author = arrival.facts[UNVERIFIED_AUTHOR]
    # Bots edit their comments all the time, and read no replies.
    if with_sender_kind(current_policy(state), replace(arrival, sender=author)).sender_kind == "person":
        what = "opening post" if trigger.opening else "comment"
        words = (
            f"The {what} by `{author}` may have been edited by someone else before it was read. "
            "So it starts and stops nothing. Check that it says what you meant, and ask again in a new, short "
            "comment."
        )
        if NO_EDIT_HISTORY in arrival.facts:
            words += (
                " The bot cannot read the history of edits here. `mandated doctor` tells an operator what it needs."
            )
        yield respond(state, None, trigger, "attention", words)
