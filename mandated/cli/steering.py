"""A person's commands on Tickets, Decisions and the service."""

from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter

from eventlog.vocabulary import DecisionOutcome, DecisionReason
from mandated.cli.listings import DECISION_COLUMNS
from mandated.cli.options import AsJson, Home, Reason, Sender, Since, SourceName, Until, optional_time, person
from mandated.cli.terminal import UsageError, complain, counted, print_json, print_json_lines, say, show_table
from mandated.commands import control, requests
from mandated.engine.commands import (
    bulk_reevaluation_obstacle,
    decision_named,
    dismissal_obstacle,
    reevaluation_obstacle,
)
from mandated.engine.state import Projected, Refused
from mandated.home.lock import is_serving
from mandated.queries import listings
from mandated.queries.shapes import Json
from projections.records import Decision

TicketId = Annotated[str, Parameter(help="Such as T-1.")]
DecisionId = Annotated[str | None, Parameter(help="Such as D-1. Without it, the filters choose.")]
Unavailable = Annotated[bool, Parameter(help="Every unavailable Decision that nobody has handled.")]
Because = Annotated[DecisionReason | None, Parameter(help="Decisions with this reason.", show_choices=False)]
DryRun = Annotated[bool, Parameter(help="List the Decisions, and change nothing.")]


def _answer(result: Json, as_json: bool, done: str, already: str = "") -> None:
    if as_json:
        print_json(result)
    else:
        say(done if result["changed"] else already)


def stop(id: TicketId, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    result = control.send(home, requests.Stop(ticket=id, person=person(reason)))
    _answer(
        result, as_json, f"Stopped {result['id']} and withdrew its Mandate.", f"{result['id']} was stopped already."
    )


def retry(id: TicketId, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    result = control.send(home, requests.Retry(ticket=id, person=person(reason)))
    _answer(result, as_json, f"{result['id']} has a new Assignment.{_hint(home)}")


def withdraw(
    id: Annotated[int, Parameter(help="As `mandated replies` shows it.")],
    /,
    *,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> None:
    result = control.send(home, requests.Withdraw(reply=id, person=person(reason)))
    _answer(result, as_json, f"Reply {id} will not be sent.", f"Reply {id} was withdrawn already.")


def pause(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    result = control.send(home, requests.SetPaused(paused=True, person=person(reason)))
    _answer(result, as_json, "Paused. Messages are still recorded, and stops still act.", "It was paused already.")


def resume(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    result = control.send(home, requests.SetPaused(paused=False, person=person(reason)))
    _answer(result, as_json, f"Resumed.{_hint(home)}", "It was not paused.")


def reevaluate(
    id: DecisionId = None,
    /,
    *,
    unavailable: Unavailable = False,
    outcome: Annotated[DecisionOutcome | None, Parameter(help="Decisions with this outcome.")] = None,
    because: Because = None,
    rule: Annotated[str | None, Parameter(help="Decisions that matched this rule.")] = None,
    source: SourceName = None,
    sender: Sender = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    """Judge a Decision's Trigger again, under today's policy.

    Filters choose among the unavailable Decisions, unless --outcome, --because or --rule names others. They skip a
    Decision whose Thread has had a Ticket since.
    """
    others = not unavailable and outcome != "unavailable" and bool(outcome or because or rule)
    wanted = listings.DecisionFilter(
        unhandled=not others,
        outcome=outcome,
        reason=because,
        rule=rule,
        source=source,
        sender=sender,
        since=optional_time(since),
        until=optional_time(until),
    )
    many = id is None
    obstacle = bulk_reevaluation_obstacle if many else reevaluation_obstacle
    chosen = _choose(home, id, wanted, unavailable, obstacle, "judged again")
    done = f"will be judged again.{_hint(home)}"

    def request(id: str) -> requests.Request:
        return requests.Reevaluate(decision=id, person=person(reason), one_of_many=many)

    return _apply(home, chosen, request, done, dry_run, as_json)


def dismiss(
    id: DecisionId = None,
    /,
    *,
    unavailable: Unavailable = False,
    because: Because = None,
    source: SourceName = None,
    sender: Sender = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    wanted = listings.DecisionFilter(
        unhandled=True,
        reason=because,
        source=source,
        sender=sender,
        since=optional_time(since),
        until=optional_time(until),
    )
    chosen = _choose(home, id, wanted, unavailable, lambda _, decision: dismissal_obstacle(decision), "dismissed")
    return _apply(
        home, chosen, lambda id: requests.Dismiss(decision=id, person=person(reason)), "dismissed.", dry_run, as_json
    )


def _choose(
    home: Home,
    id: str | None,
    wanted: listings.DecisionFilter,
    all_unavailable: bool,
    obstacle: Callable[[Projected, Decision], str | None],
    verb: str,
) -> list[Json]:
    filtered = all_unavailable or wanted != listings.DecisionFilter(unhandled=True)
    if (id is not None) == filtered:
        raise UsageError("give either a Decision's id or filters, such as --unavailable")
    with home.snapshot() as state:
        if id is None:
            chosen, skipped = listings.open_to(state, wanted, obstacle)
            for left_out, why in skipped.items():
                complain(f"{left_out} is skipped: {why}")
            return chosen
        decision = decision_named(state, id)
        if cause := obstacle(state, decision):
            raise Refused(f"{decision.id} cannot be {verb}: {cause}")
        return list(listings.decisions(state, listings.DecisionFilter(before=decision.number + 1, limit=1)))


def _apply(
    home: Home, chosen: list[Json], request: Callable[[str], requests.Request], done: str, dry_run: bool, as_json: bool
) -> int:
    results = chosen if dry_run else []
    if not dry_run:
        with control.sender(home) as send:
            for row in chosen:
                try:
                    results.append(send(request(row["id"])))
                except Refused as refusal:
                    complain(str(refusal))
    if as_json:
        print_json_lines(results)
    elif dry_run:
        show_table(DECISION_COLUMNS, chosen)
        say(f"{counted(len(chosen), 'Decision')} chosen. Nothing was changed.")
    else:
        say(f"{results[0]['id'] if len(results) == 1 else counted(len(results), 'Decision')} {done}")
    return 0 if len(results) == len(chosen) else 1


def _hint(home: Home) -> str:
    return "" if is_serving(home) else " The next `mandated run` or `mandated serve` takes it up."
