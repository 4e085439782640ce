"""`label` and `report`."""

from typing import Annotated, Final

from cyclopts import Parameter

from eventlog.vocabulary import Label
from mandated.cli.options import AsJson, Home, Reason, filter_options, person
from mandated.cli.terminal import Column, counted, print_json, print_result, say, short_hash, show, show_table, styled
from mandated.commands import control
from mandated.commands.requests import SetLabel
from mandated.queries import report as reports
from mandated.queries.answers import extend
from mandated.queries.figures import CONFIDENCE, Figures, Interval, RuleFigures

_RULE_COLUMNS: Final = (
    Column("Rule", lambda row: row.rule, "bold"),
    Column("Would accept", lambda row: f"{row.would_accept:,}"),
    Column("Accepted", lambda row: f"{row.accepted:,}"),
    Column("Labelled", lambda row: f"{row.labelled:,}"),
    Column(f"Precision ({CONFIDENCE:.0%} interval)", lambda row: _share(row.precision)),
    Column("Tickets a week", lambda row: "-" if row.tickets_per_week is None else f"{row.tickets_per_week:,.1f}"),
)


def label(
    id: Annotated[str, Parameter(help="Such as D-1.")],
    verdict: Annotated[Label, Parameter(help="Whether the Decision was right. A missed message is `wrong` too.")],
    /,
    *,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> None:
    result = control.send(home, SetLabel(decision=id, label=verdict, person=person(reason)))
    print_result(
        result,
        as_json,
        f"{result['id']} is labelled {verdict}." if result["changed"] else f"{result['id']} was {verdict} already.",
    )


@filter_options(reports.ReportFilter)
def report(*, wanted: reports.ReportFilter, as_json: AsJson = False, home: Home) -> None:
    """For each rule and version of the policy: matches, precision, and the Tickets a week to expect in `auto`.

    Times are those at which the messages were sent.
    """
    with home.snapshot() as state:
        result = reports.report(state, wanted)
    if as_json:
        print_json(result)
        return
    sections: list[tuple[str, Figures]] = [
        (f"Policy {short_hash(each.policy)} ({each.mode}{', in force' if each.in_force else ''})", each)
        for each in result.policies
    ]
    if together := result.rules_in_force:
        sections.append((f"The {len(together.policies)} versions with the rules in force, together", together))
    if not sections:
        say("No Decisions. `mandated backfill` judges history.")
    for number, (title, figures) in enumerate(sections):
        show(styled(f"\n{title}" if number else title, "bold"))
        _show_figures(figures)


def _show_figures(figures: Figures) -> None:
    spans = ", ".join(f"{days:,.1f} days of {source}" for source, days in figures.days.items())
    kinds = {
        "matched": "matched",
        "unmatched": "did not match",
        "unassessed": "not assessed",
        "explicit": "explicit",
        "not_admitted": "not admitted",
    }
    parts = ", ".join(f"{getattr(figures, kind):,} {words}" for kind, words in kinds.items() if getattr(figures, kind))
    say(f"{counted(figures.messages, 'message')}{f' in {spans}' if spans else ''}: {parts}.")
    if not figures.rules:
        say("No enabled rule to report on.")
        return
    rows = [
        *figures.rules,
        *([extend(figures.any_rule, RuleFigures, rule="(any rule)")] if len(figures.rules) > 1 else []),
    ]
    show_table(_RULE_COLUMNS, rows)
    if any(row.tickets_per_week is None for row in rows):
        say("Estimating Tickets a week needs at least a day of traffic.")
    missed = figures.missed
    if missed.messages is None:
        say(f"Missed: unknown, since {missed.why_not}.")
    else:
        about = f"about {missed.messages.estimate:,.0f} ({missed.messages.low:,.0f} to {missed.messages.high:,.0f})"
        sample = f"{missed.wrong:,} of {missed.labelled:,} labelled"
        say(f"Missed: {about} of the {figures.unmatched:,} that did not match, if the {sample} are a fair sample.")


def _share(share: Interval | None) -> str:
    return f"{share.estimate:.1%} ({share.low:.1%} to {share.high:.1%})" if share else "-"
