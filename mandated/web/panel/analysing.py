"""The analyst's pages: Decisions, labelling, and how the rules do."""

import random
from typing import Final, Literal

from starlette.responses import Response

from eventlog.policy import Rule
from eventlog.store import chunks
from mandated.engine.commands import decision_named
from mandated.queries.decisions import DECISIONS, DecisionFilter, DecisionRow, decision_row
from mandated.queries.filters import fields_of
from mandated.queries.report import ReportFilter, report, would_accept_series
from mandated.web.api.audit import Days
from mandated.web.arguments import Arguments, Before, PageEnd
from mandated.web.panel.chart import stacked_bars
from mandated.web.panel.paging import paged
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.queries.lists import Window
from projections.records import number_of
from projections.snapshot import Snapshot

_REPORTED: Final = 5_000
_LOOKED_AT: Final = 2_000
_AT_ONCE: Final = 50
_INDEXED: Final = (
    DecisionFilter(),
    DecisionFilter(would_accept=True),
    DecisionFilter(unhandled=True),
    DecisionFilter(labelled=True),
)


class LabelQueue(Arguments, frozen=True):
    queue: Literal["matches", "misses"] = "matches"
    before: Before = None
    id: str | None = None
    """Show this one, even if it has a label."""
    previous: str | None = None


def decisions(call: HttpCall, state: Snapshot, wanted: DecisionFilter, end: PageEnd) -> Response:
    found = paged(state, DECISIONS, wanted, end.before, state.global_state.decisions, indexed=wanted in _INDEXED)
    choices = {"rule": state.policy_in_force.rules, "source": call.app.installation.config.sources}
    return page("decisions.html", call, state, found=found, fields=fields_of(DecisionFilter), choices=choices)


def labelling(call: HttpCall, state: Snapshot, given: LabelQueue) -> Response:
    older = None
    if given.id:
        decision: DecisionRow | None = decision_row(state, decision_named(state, given.id))
    elif given.queue == "matches":
        decision, older = _next_match(state, given.before)
    else:
        decision = _random_non_match(state)
    return page(
        "label.html",
        call,
        state,
        queue=given.queue,
        decision=decision,
        older=older,
        number=decision and number_of(decision.id),
        rules=_relevant_rules(state, decision) if decision else {},
        previous=given.previous and decision_named(state, given.previous),
    )


def _relevant_rules(state: Snapshot, row: DecisionRow) -> dict[str, Rule]:
    """Those that it matched or, if it was checked against the rules and passed none, all."""
    passed_over = state.decisions[number_of(row.id)].kind == "unmatched" and not row.rules
    enabled = state.policy(row.policy).enabled_rules
    return {name: rule for name, rule in enabled.items() if passed_over or name in row.rules}


def _next_match(state: Snapshot, before: int | None) -> tuple[DecisionRow | None, int | None]:
    """The newest unlabelled match or, if the search gave up, the `before` at which to continue.

    A backfilled request is a would-accept too, but of no rule, so its label would count for nothing.
    """
    for _ in range(_LOOKED_AT // _AT_ONCE):
        rows = list(DECISIONS.find(state, DecisionFilter(would_accept=True, labelled=False), Window(_AT_ONCE, before)))
        match = next((row for row in reversed(rows) if row.rules), None)
        if match or len(rows) < _AT_ONCE:
            return match, None
        before = number_of(rows[0].id)
    return None, before


def _random_non_match(state: Snapshot) -> DecisionRow | None:
    """Uniform over the whole log, as the estimate of misses assumes, and without reading all of it."""
    total = state.global_state.decisions
    for numbers in chunks(random.sample(range(1, total + 1), min(total, _LOOKED_AT)), _AT_ONCE):
        state.decisions.prefetch(numbers)
        for decision in (state.decisions[number] for number in numbers):
            if decision.kind == "unmatched" and not (decision.label or decision.superseded):
                return decision_row(state, decision)
    return None


def rules(call: HttpCall, state: Snapshot, given: Days) -> Response:
    return _rules(call, state, given, _REPORTED)


def rules_over_all(call: HttpCall, state: Snapshot, given: Days) -> Response:
    return _rules(call, state, given, None)


def _rules(call: HttpCall, state: Snapshot, given: Days, limit: int | None) -> Response:
    return page(
        "rules.html",
        call,
        state,
        days=given.days,
        chart=stacked_bars(would_accept_series(state, given.days)),
        report=report(state, ReportFilter(limit=limit)),
        policy=state.policy_in_force,
        limit=limit,
        total=state.global_state.decisions,
    )
