"""`report`."""

from typing import Final

from mandated.cli.options import AsJson, Home, filter_options
from mandated.cli.table import Column, show_table
from mandated.cli.terminal import print_json, say, show, styled
from mandated.queries import report as reports
from mandated.queries.answers import extend
from mandated.queries.figures import CONFIDENCE, Figures, Interval, RuleFigures
from mandated.queries.printable import counted, short_hash

_KINDS: Final = {
    "matched": "matched",
    "unmatched": "did not match",
    "unassessed": "not assessed",
    "explicit": "explicit",
    "not_admitted": "not admitted",
}
_RULE_COLUMNS: Final = (
    Column("Rule", lambda row: row.rule, "bold"),
    Column("Would accept", lambda row: f"{row.would_accept:,}"),
    Column("Accepted", lambda row: f"{row.accepted:,}"),
    Column("Labelled", lambda row: f"{row.labelled:,}"),
    Column(f"Precision ({CONFIDENCE:.0%} interval)", lambda row: _share(row.precision)),
    Column("Tickets a week", lambda row: "-" if row.tickets_per_week is None else f"{row.tickets_per_week:,.1f}"),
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
    parts = ", ".join(f"{getattr(figures, kind):,} {words}" for kind, words in _KINDS.items() if getattr(figures, kind))
    say(f"{counted(figures.messages, 'message')}{f' in {spans}' if spans else ''}: {parts}.")
    if not figures.rules:
        say("No enabled rule to report on.")
        return
    rows = list(figures.rules)
    if len(rows) > 1:
        rows.append(extend(figures.any_rule, RuleFigures, rule="(any rule)"))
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
