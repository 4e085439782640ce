"""A person's commands on Tickets, Decisions and the service."""

from typing import Annotated

from cyclopts import Parameter

from mandated.cli.lists import DECISION_COLUMNS
from mandated.cli.options import AsJson, Home, Reason, filter_options, person
from mandated.cli.terminal import UsageError, complain, counted, print_json_lines, print_result, say, show_table
from mandated.commands import bulk, control, requests
from mandated.home.lock import is_serving
from mandated.queries.answers import Json
from mandated.queries.decisions import DecisionRow

TicketId = Annotated[str, Parameter(help="Such as T-1.")]
DecisionId = Annotated[str | None, Parameter(help="Such as D-1. Without it, the filters choose.")]
DryRun = Annotated[bool, Parameter(help="List the Decisions, and change nothing.")]


def _answer(result: Json, as_json: bool, done: str, already: str = "") -> None:
    print_result(result, as_json, done if result["changed"] else already)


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
    _answer(result, as_json, "Paused. Messages are still recorded, and stops still work.", "It was paused already.")


def resume(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    result = control.send(home, requests.SetPaused(paused=False, person=person(reason)))
    _answer(result, as_json, f"Resumed.{_hint(home)}", "It was not paused.")


@filter_options(bulk.ReevaluateFilter)
def reevaluate(
    id: DecisionId = None,
    /,
    *,
    wanted: bulk.ReevaluateFilter,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    """Judge a Decision's Trigger again, under today's policy.

    Filters choose among the unavailable Decisions, unless --outcome, --because or --rule names others. They skip a
    Decision whose Thread has had a Ticket since.
    """
    command = bulk.REEVALUATE_MANY if id is None else bulk.REEVALUATE_ONE
    rows = _select(home, command, id, wanted)
    if dry_run:
        return _preview(rows, as_json)
    return _send(home, command, rows, reason, f"will be judged again.{_hint(home)}", as_json)


@filter_options(bulk.DismissFilter)
def dismiss(
    id: DecisionId = None,
    /,
    *,
    wanted: bulk.DismissFilter,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    rows = _select(home, bulk.DISMISS, id, wanted)
    return _preview(rows, as_json) if dry_run else _send(home, bulk.DISMISS, rows, reason, "dismissed.", as_json)


def _select(home: Home, command: bulk.DecisionCommand, id: str | None, wanted: bulk.DismissFilter) -> list[DecisionRow]:
    if (id is not None) == (wanted != type(wanted)()):
        raise UsageError("give either a Decision's id or filters, such as --unavailable")
    with home.snapshot() as state:
        rows, skipped = command.select(state, wanted) if id is None else ([command.select_one(state, id)], [])
    for each in skipped:
        complain(f"{each.id} is skipped: {each.reason}")
    return rows


def _preview(rows: list[DecisionRow], as_json: bool) -> int:
    if as_json:
        print_json_lines(rows)
    else:
        show_table(DECISION_COLUMNS, rows)
        say(f"{counted(len(rows), 'Decision')} chosen. Nothing was changed.")
    return 0


def _send(
    home: Home, command: bulk.DecisionCommand, rows: list[DecisionRow], reason: str | None, done: str, as_json: bool
) -> int:
    with control.sender(home) as send:
        results, refused = command.send_each(rows, person(reason), send)
    for message in refused:
        complain(message)
    if as_json:
        print_json_lines(results)
    else:
        say(f"{results[0]['id'] if len(results) == 1 else counted(len(results), 'Decision')} {done}")
    return 1 if refused else 0


def _hint(home: Home) -> str:
    return "" if is_serving(home) else " The next `mandated run` or `mandated serve` will act on it."
