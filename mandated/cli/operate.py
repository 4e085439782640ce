"""A person's commands on Tickets, Decisions and the service."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from mandated.cli.lists import DECISION_COLUMNS
from mandated.cli.options import AsJson, Home, Reason, TicketId, filter_options, person
from mandated.cli.stale_status import warn_of_stale_status
from mandated.cli.table import show_table
from mandated.cli.terminal import UsageError, complain, print_json_lines, print_result, say
from mandated.commands import bulk, control, requests
from mandated.home.lock import is_serving
from mandated.queries.decisions import DecisionRow
from mandated.queries.printable import counted

ReplyId = Annotated[int, Parameter(help="As `mandated replies` shows it.")]
DecisionIds = Annotated[str, Parameter(help="Such as D-1 D-2. Without any, the filters choose.")]
MoreTickets = Annotated[str, Parameter(help="More Tickets.")]
DryRun = Annotated[bool, Parameter(help="List the Decisions, and change nothing.")]


def _send(home: Home, request: requests.WriteRequest, as_json: bool, done: str) -> None:
    """`done` can name the result's fields, as in `{id}`. If nothing changed, the result says why."""
    result = control.send(home, request)
    print_result(result, as_json, result.get("message") or done.format_map(result))


def _on_tickets(home: Home, each: list[requests.WriteRequest], as_json: bool, done: str) -> int:
    if len(each) == 1:
        _send(home, each[0], as_json, done)
        return 0
    results, refused = bulk.send_each(each, partial(control.send, home))
    for result in results:
        print_result(result, as_json, result.get("message") or done.format_map(result))
    for message in refused:
        complain(message)
    return 1 if refused else 0


def stop(id: TicketId, /, *more: MoreTickets, reason: Reason = None, as_json: AsJson = False, home: Home) -> int:
    ids, by = bulk.unique_ids([id, *more]), person(reason)
    done = "Stopped {id} and withdrew its Mandate."
    status = _on_tickets(home, [requests.Stop(ticket=id, person=by) for id in ids], as_json, done)
    warn_of_stale_status(home)
    return status


def retry(id: TicketId, /, *more: MoreTickets, reason: Reason = None, as_json: AsJson = False, home: Home) -> int:
    ids, by = bulk.unique_ids([id, *more]), person(reason)
    done = "{id} has a new Assignment." + _hint(home)
    return _on_tickets(home, [requests.Retry(ticket=id, person=by) for id in ids], as_json, done)


def withdraw(id: ReplyId, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    _send(home, requests.Withdraw(reply=id, person=person(reason)), as_json, "Reply {id} will not be sent.")


def pause(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    request = requests.SetPaused(paused=True, person=person(reason))
    _send(home, request, as_json, "Paused. Messages are still recorded, and stops still work.")


def resume(*, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    _send(home, requests.SetPaused(paused=False, person=person(reason)), as_json, "Resumed." + _hint(home))


def _decision_command(
    kind: type[bulk.DismissFilter], one: bulk.DecisionCommand, many: bulk.DecisionCommand, done: Callable[[Home], str]
) -> Callable[..., int]:
    @filter_options(kind)
    def run(
        *ids: DecisionIds,
        wanted: bulk.DismissFilter,
        dry_run: DryRun = False,
        reason: Reason = None,
        as_json: AsJson = False,
        home: Home,
    ) -> int:
        if bool(ids) == (wanted != kind()):
            raise UsageError("give either a Decision's id or filters, such as --unavailable")
        command = one if len(ids) == 1 else many
        with home.snapshot() as state:
            rows, skipped = (
                ([command.select_one(state, ids[0])], ())
                if len(ids) == 1
                else command.select(state, wanted, ids or None)
            )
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
            changed = [each["id"] for each in results if each["changed"]]
            if changed or not results:
                say(f"{changed[0] if len(changed) == 1 else counted(len(changed), 'Decision')} {done(home)}")
            for result in results:
                if not result["changed"]:
                    say(result["message"])
        return 1 if refused or (ids and skipped) else 0

    return run


dismiss = _decision_command(bulk.DismissFilter, bulk.DISMISS, bulk.DISMISS, lambda _: "dismissed.")
reevaluate = _decision_command(
    bulk.ReevaluateFilter, bulk.REEVALUATE_ONE, bulk.REEVALUATE_MANY, lambda home: f"will be judged again.{_hint(home)}"
)
reevaluate.__doc__ = """Judge a Decision's Trigger again, under today's policy.

Filters choose among the unavailable Decisions, unless --outcome, --because or --rule names others. They skip a
Decision whose Thread has had a Ticket since.
"""


def _preview(rows: Collection[DecisionRow], as_json: bool) -> None:
    if as_json:
        print_json_lines(rows)
    else:
        show_table(DECISION_COLUMNS, rows)
        say(f"{counted(len(rows), 'Decision')} chosen. Nothing was changed.")


def _hint(home: Home) -> str:
    return "" if is_serving(home) else " The next `mandated run` or `mandated serve` will act on it."
