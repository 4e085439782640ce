"""A person's commands on Tickets, Decisions and the service."""

from collections.abc import Callable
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


def _decision_command(
    kind: type[bulk.DismissFilter], one: bulk.DecisionCommand, many: bulk.DecisionCommand, done: Callable[[Home], str]
) -> Callable[..., int]:
    @filter_options(kind)
    def run(
        id: DecisionId = None,
        /,
        *,
        wanted: bulk.DismissFilter,
        dry_run: DryRun = False,
        reason: Reason = None,
        as_json: AsJson = False,
        home: Home,
    ) -> int:
        if (id is not None) == (wanted != kind()):
            raise UsageError("give either a Decision's id or filters, such as --unavailable")
        command = many if id is None else one
        with home.snapshot() as state:
            rows, skipped = command.select(state, wanted) if id is None else ([command.select_one(state, id)], [])
        for each in skipped:
            complain(f"{each.id} is skipped: {each.reason}")
        if dry_run:
            _preview(rows, as_json)
            return 0
        with control.sender(home) as send:
            results, refused = command.send_each(rows, person(reason), send)
        for message in refused:
            complain(message)
        if as_json:
            print_json_lines(results)
        else:
            say(f"{results[0]['id'] if len(results) == 1 else counted(len(results), 'Decision')} {done(home)}")
        return 1 if refused else 0

    return run


dismiss = _decision_command(bulk.DismissFilter, bulk.DISMISS, bulk.DISMISS, lambda _: "dismissed.")
reevaluate = _decision_command(
    bulk.ReevaluateFilter, bulk.REEVALUATE_ONE, bulk.REEVALUATE_MANY, lambda home: f"will be judged again.{_hint(home)}"
)
reevaluate.__doc__ = """Judge a Decision's Trigger again, under today's policy.

Filters choose among the unavailable Decisions, unless --outcome, --because or --rule names others. They skip a
Decision whose Thread has had a Ticket since.
"""


def _preview(rows: list[DecisionRow], as_json: bool) -> None:
    if as_json:
        print_json_lines(rows)
    else:
        show_table(DECISION_COLUMNS, rows)
        say(f"{counted(len(rows), 'Decision')} chosen. Nothing was changed.")


def _hint(home: Home) -> str:
    return "" if is_serving(home) else " The next `mandated run` or `mandated serve` will act on it."
