"""A person's commands on Tickets, Decisions and the service."""

from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter

from eventlog.vocabulary import Label
from mandated.cli.lists import DECISION_COLUMNS
from mandated.cli.options import AsJson, Home, Reason, TicketId, filter_options, person
from mandated.cli.terminal import UsageError, complain, print_json_lines, print_result, say, show_table
from mandated.commands import bulk, control, requests
from mandated.home.lock import is_serving
from mandated.queries.decisions import DecisionRow
from mandated.queries.printable import counted

ReplyId = Annotated[int, Parameter(help="As `mandated replies` shows it.")]
OneDecision = Annotated[str, Parameter(help="Such as D-1.")]
Verdict = Annotated[Label, Parameter(help="Whether the Decision was right. A missed message is `wrong` too.")]
DecisionId = Annotated[str | None, Parameter(help="Such as D-1. Without it, the filters choose.")]
DryRun = Annotated[bool, Parameter(help="List the Decisions, and change nothing.")]


def _send(home: Home, request: requests.WriteRequest, as_json: bool, done: str, already: str = "") -> None:
    """Prints `done`, or `already` if nothing changed. Both can name the result's fields, as in `{id}`."""
    result = control.send(home, request)
    print_result(result, as_json, (done if result["changed"] else already).format_map(result))


def stop(id: TicketId, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    request = requests.Stop(ticket=id, person=person(reason))
    _send(home, request, as_json, "Stopped {id} and withdrew its Mandate.", "{id} was stopped already.")


def retry(id: TicketId, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    _send(home, requests.Retry(ticket=id, person=person(reason)), as_json, "{id} has a new Assignment." + _hint(home))


def withdraw(id: ReplyId, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    request = requests.Withdraw(reply=id, person=person(reason))
    _send(home, request, as_json, "Reply {id} will not be sent.", "Reply {id} was withdrawn already.")


def label(id: OneDecision, verdict: Verdict, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    request = requests.SetLabel(decision=id, label=verdict, person=person(reason))
    _send(home, request, as_json, "{id} is labelled {label}.", "{id} was {label} already.")


def pause(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    request = requests.SetPaused(paused=True, person=person(reason))
    _send(
        home, request, as_json, "Paused. Messages are still recorded, and stops still work.", "It was paused already."
    )


def resume(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    request = requests.SetPaused(paused=False, person=person(reason))
    _send(home, request, as_json, "Resumed." + _hint(home), "It was not paused.")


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
