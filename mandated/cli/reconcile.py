"""Prints what `changes --reconcile` found."""

from collections.abc import Iterator

from mandated.cli.terminal import print_json_lines, say, warn
from mandated.commands.reconciling import Reconciliation
from mandated.queries.answers import as_dict
from mandated.queries.printable import short_time


def print_reconciliation(result: Reconciliation, *, as_json: bool, as_csv: bool) -> None:
    if as_json:
        print_json_lines({"finding": "missing"} | as_dict(each) for each in result.missing)
        print_json_lines({"finding": "checkpoint"} | as_dict(each) for each in result.checkpoints)
        print_json_lines([{"finding": "damage", "message": result.damage}] if result.damage else [])
        print_json_lines({"finding": "not_asked", "place": place} for place in result.not_asked)
    elif as_csv:
        for line in (*_findings(result), *([result.summary] if result.not_asked else [])):
            warn(line)
    else:
        for line in ("", *_findings(result), result.summary):
            say(line)


def _findings(result: Reconciliation) -> Iterator[str]:
    for each in result.missing:
        where = " ".join(filter(None, (each.pull_request, *each.tickets, each.url)))
        yield f"Missing from the log: {where}, merged {short_time(each.merged_at)} UTC."
    yield from (f"{each.pull_request}: {each.message}" for each in result.checkpoints)
    if result.damage:
        yield f"The log does not verify: {result.damage}"
