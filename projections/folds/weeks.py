"""Keeps the totals of each week and place."""

from eventlog.instants import Instant, day_of, seconds_between
from eventlog.policy import fold_place
from projections.records import Decision, JudgedTrigger, Ticket, Trigger, TurnTokens, WeekTotals, monday_of
from projections.working_set import WorkingSet


def week_totals(state: WorkingSet, at: Instant, place: str) -> WeekTotals:
    """Ready to be changed."""
    week, place = monday_of(day_of(at)), fold_place(place)
    totals = state.week_totals.get(key := f"{week} {place}") or WeekTotals(week=week, place=place)
    state.week_totals.put(key, totals)
    return totals


def week_of_ticket(state: WorkingSet, ticket: Ticket) -> WeekTotals:
    place = ticket.mandate.works_in or state.triggers[ticket.mandate.trigger].folded_place
    return week_totals(state, ticket.accepted_at, place)


def count_request(state: WorkingSet, decision: Decision, trigger: Trigger, earlier: list[JudgedTrigger]) -> None:
    """A live message that addressed the agent or met a rule counts once, however often it is judged."""
    if trigger.backfilled or not (trigger.addressed or decision.passed):
        return
    is_stop = trigger.stop or decision.outcome == "stop" or decision.reason == "nothing_to_stop"
    if not is_stop and not any(each.decision.request for each in earlier):
        decision.request = True
        week_totals(state, decision.at, trigger.folded_place).requests += 1


def count_first_pull_request(state: WorkingSet, ticket: Ticket, at: Instant) -> None:
    # The request's time is by its Source's clock, which may be ahead.
    asked = min(state.triggers[ticket.mandate.trigger].sent_at, ticket.accepted_at)
    seconds, waits = round(float(f"{seconds_between(asked, at):.3g}")), week_of_ticket(state, ticket).waits
    waits[seconds] = waits.get(seconds, 0) + 1


def count_tokens(state: WorkingSet, row: TurnTokens, sign: int) -> None:
    """A turn's row is taken out before it changes, and put back afterwards."""
    totals = week_totals(state, row.at, row.place)
    totals.tokens += sign * row.tokens
    if row.cost is not None:
        totals.cost = (totals.cost or 0) + sign * row.cost
    else:
        all, input, output = totals.unpriced.get(row.executor, (0, 0, 0))
        changed = all + sign * row.tokens, input + sign * row.input_tokens, output + sign * row.output_tokens
        totals.unpriced[row.executor] = changed
