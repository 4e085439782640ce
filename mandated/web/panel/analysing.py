"""The analyst's pages: Decisions, labelling, and how the rules do."""

import random
from functools import partial
from typing import Final, Literal, get_args

from msgspec.structs import replace
from starlette.responses import Response

from eventlog.policy import Rule
from eventlog.store import chunks
from eventlog.vocabulary import DecisionOutcome, DecisionReason
from mandated.engine.commands import decision_named
from mandated.queries import figures, listings
from mandated.queries.listings import DecisionFilter
from mandated.queries.report import report, would_accept_series
from mandated.queries.shapes import Json
from mandated.web.api.audit import Days
from mandated.web.api.filters import Before, DecisionChoice, as_filter
from mandated.web.panel.chart import stacked_bars
from mandated.web.panel.paging import paged
from mandated.web.panel.rendering import page
from mandated.web.route import Arguments, Call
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


class DecisionSearch(DecisionChoice, frozen=True):
    before: Before = None


class Queue(Arguments, frozen=True):
    queue: Literal["matches", "misses"] = "matches"
    before: Before = None
    id: str | None = None
    """Show this one, even if it has a label."""
    previous: str | None = None


def decisions(call: Call, given: DecisionSearch) -> Response:
    wanted = as_filter(given, DecisionFilter)
    with call.snapshot() as state:
        indexed = replace(wanted, before=None) in _INDEXED
        return page(
            "decisions.html",
            call,
            state,
            found=paged(partial(listings.decisions, state), wanted, state.global_state.decisions, indexed=indexed),
            outcomes=get_args(DecisionOutcome),
            reasons=get_args(DecisionReason),
            rules=state.policy(state.global_state.policy).rules,
            sources=call.node.installation.config.sources,
        )


def labelling(call: Call, given: Queue) -> Response:
    with call.snapshot() as state:
        older = None
        if given.id:
            decision: Json | None = _row(state, decision_named(state, given.id).number)
        elif given.queue == "matches":
            decision, older = _next_match(state, given.before)
        else:
            decision = _drawn_non_match(state)
        return page(
            "label.html",
            call,
            state,
            queue=given.queue,
            decision=decision,
            older=older,
            number=decision and number_of(decision["id"]),
            rules=_rules_that_bear_on(state, decision) if decision else {},
            previous=given.previous and decision_named(state, given.previous),
        )


def _rules_that_bear_on(state: Snapshot, row: Json) -> dict[str, Rule]:
    """Those that it matched or, if it met the rules and passed none, all."""
    passed_over = figures.kind_of(state.decisions[number_of(row["id"])]) == "unmatched" and not row["rules"]
    enabled = state.policy(row["policy"]).enabled_rules
    return {name: rule for name, rule in enabled.items() if passed_over or name in row["rules"]}


def _row(state: Snapshot, number: int) -> Json:
    return next(listings.decisions(state, DecisionFilter(before=number + 1, limit=1)))


def _next_match(state: Snapshot, before: int | None) -> tuple[Json | None, int | None]:
    """The newest unlabelled match or, if the search gave up, the `before` from which to go on.

    A backfilled request is a would-accept too, but of no rule, so its label would count for nothing.
    """
    for _ in range(_LOOKED_AT // _AT_ONCE):
        wanted = DecisionFilter(would_accept=True, labelled=False, limit=_AT_ONCE, before=before)
        rows = list(listings.decisions(state, wanted))
        match = next((row for row in reversed(rows) if row["rules"]), None)
        if match or len(rows) < _AT_ONCE:
            return match, None
        before = number_of(rows[0]["id"])
    return None, before


def _drawn_non_match(state: Snapshot) -> Json | None:
    """Uniform over the whole log, as the estimate of misses assumes, and without reading all of it."""
    total = state.global_state.decisions
    for numbers in chunks(random.sample(range(1, total + 1), min(total, _LOOKED_AT)), _AT_ONCE):
        state.decisions.prefetch(numbers)
        for decision in (state.decisions[number] for number in numbers):
            if figures.kind_of(decision) == "unmatched" and not (decision.label or decision.superseded):
                return _row(state, decision.number)
    return None


def rules(call: Call, given: Days) -> Response:
    return _rules(call, given, _REPORTED)


def rules_over_all(call: Call, given: Days) -> Response:
    return _rules(call, given, None)


def _rules(call: Call, given: Days, limit: int | None) -> Response:
    with call.snapshot() as state:
        return page(
            "rules.html",
            call,
            state,
            days=given.days,
            chart=stacked_bars(would_accept_series(state, given.days)),
            report=report(state, DecisionFilter(limit=limit)),
            policy=state.policy(state.global_state.policy),
            limit=limit,
            total=state.global_state.decisions,
        )
