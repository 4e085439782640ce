"""The analyst's pages: Decisions, labelling, and how the rules do."""

from typing import Annotated, Final, Literal

from msgspec import Meta
from starlette.responses import Response

from eventlog.policy import Rule
from mandated.engine.commands import decision_named
from mandated.queries.decisions import DECISIONS, decision_row
from mandated.queries.label_queue import next_to_label
from mandated.queries.report import ReportFilter, report, would_accept_series
from mandated.web.api.audit import Days
from mandated.web.arguments import Arguments
from mandated.web.panel.chart import stacked_bars
from mandated.web.panel.paging import form_of, search
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.records import Decision
from projections.snapshot import Snapshot

_SKIPS_KEPT: Final = 100


class DecisionsForm(form_of(DECISIONS.filter)):  # type: ignore[misc]
    pass


class LabelChoice(Arguments, frozen=True):
    queue: Literal["matches", "misses"] = "matches"
    rule: str | None = None
    id: str | None = None
    """Show this one, even if it has a label."""
    previous: str | None = None
    skipped: Annotated[str, Meta(pattern=r"^[0-9.]*$", max_length=2_000)] = ""
    """The numbers of the Decisions to leave out, with dots between them."""
    back: Literal["why"] | None = None


def decisions(call: HttpCall, state: Snapshot, form: DecisionsForm) -> Response:
    choices = {"rule": state.policy_in_force.rules, "source": call.app.installation.config.sources}
    found = search(state, DECISIONS, form, whole=call.http.url.path.endswith("/all"))
    return page("decisions.html", call, state, choices=choices, **found)


def labelling(call: HttpCall, state: Snapshot, given: LabelChoice) -> Response:
    skipped = [int(number) for number in given.skipped.split(".") if number]
    if given.id:
        decision: Decision | None = decision_named(state, given.id)
    else:
        decision = next_to_label(state, matched=given.queue == "matches", rule=given.rule, skipped=skipped)
    if decision and decision.counted_as:
        decision = state.decisions[decision.counted_as]
    return page(
        "label.html",
        call,
        state,
        given=given,
        decision=decision and decision_row(state, decision),
        with_this_skipped=decision and ".".join(map(str, [*skipped, decision.number][-_SKIPS_KEPT:])),
        rules=_relevant_rules(state, decision) if decision else {},
        queues=state.policy_in_force.enabled_rules,
        previous=given.previous and decision_named(state, given.previous),
    )


def _relevant_rules(state: Snapshot, decision: Decision) -> dict[str, Rule]:
    """Those that it matched or, if it was checked against the rules and passed none, all."""
    passed_over = decision.kind == "unmatched" and not decision.rules
    enabled = state.policy(decision.policy).enabled_rules
    return {name: rule for name, rule in enabled.items() if passed_over or name in decision.rules}


def rules(call: HttpCall, state: Snapshot, given: Days) -> Response:
    chart, figures = stacked_bars(would_accept_series(state, given.days)), report(state, ReportFilter())
    return page("rules.html", call, state, days=given.days, chart=chart, report=figures)
