"""The Gate: who may start work, and how strongly. A pure function of its recorded inputs and the policy."""

from collections.abc import Callable
from typing import Final, Literal, NamedTuple

from eventlog.events import GateInputs, GateResult
from eventlog.places import may_work_in, settings_at
from eventlog.policy import Policy, SourcePolicy
from eventlog.vocabulary import Mode, Strength, Via

AdmissionKey = Literal["listed_unaddressed", "unlisted_addressed", "unlisted_unaddressed", "unlisted_followup"]

VERSION: Final = 2
"""The version of all the rules of authority. `versions` says when to raise it."""
_MAX_REMEMBERED: Final = 10_000


class GateRow(NamedTuple):
    name: str
    applies: Callable[[GateInputs, SourcePolicy], bool]
    gives: Strength | AdmissionKey | None = None
    via: Via | None = None


NO_SOURCE: Final = GateRow("no_source", lambda *_: True)
CLOSED_REPOSITORY: Final = GateRow("closed_repository", lambda *_: True)
"""Another row admitted the message, but its work would be in a repository that is closed to its place."""

# For each kind of sender the first match wins, and the last row always matches.
ROWS: Final = {
    "ci": (
        GateRow("ci_on_ticket_thread", lambda t, _: t.has_tickets),
        GateRow("ci", lambda *_: True, "unlisted_unaddressed", "admission"),
    ),
    "bot": (
        GateRow("listed_bot_addressed", lambda t, _: t.listed and t.addressed, "inferred", "bot"),
        GateRow("listed_bot_unaddressed", lambda t, _: t.listed and not t.has_tickets, "listed_unaddressed", "bot"),
        GateRow("other_bot", lambda *_: True),
    ),
    "person": (
        GateRow("listed_addressed", lambda t, _: t.listed and t.addressed, "explicit", "addressed"),
        GateRow("listed_followup", lambda t, _: t.listed and (t.has_tickets or t.stop), "explicit", "followup"),
        GateRow("listed_unaddressed", lambda t, _: t.listed, "listed_unaddressed", "admission"),
        GateRow(
            "unlisted_invited",
            lambda t, source: t.addressed and source.cells(t.scope).unlisted_addressed == "explicit",
            "unlisted_addressed",
            "admission",
        ),
        GateRow(
            "unlisted_followup",
            lambda t, source: t.has_tickets and not t.newest_stopped and source.takes_followups(public=t.public),
            "unlisted_followup",
            "followup",
        ),
        GateRow("unlisted_on_ticket_thread", lambda t, _: t.has_tickets),
        GateRow("unlisted_addressed", lambda t, _: t.addressed, "unlisted_addressed", "admission"),
        GateRow("unlisted_unaddressed", lambda *_: True, "unlisted_unaddressed", "admission"),
    ),
}
ROW_BY_NAME: Final = {row.name: row for rows in ((NO_SOURCE, CLOSED_REPOSITORY), *ROWS.values()) for row in rows}


def gate(inputs: GateInputs, policy: Policy) -> GateResult:
    """Most messages in a place have the same inputs, so each policy remembers its results."""
    result: GateResult | None = policy.gate_results.get(inputs)
    if result is None:
        if len(policy.gate_results) >= _MAX_REMEMBERED:
            policy.gate_results.clear()
        result = policy.gate_results[inputs] = _apply_rows(inputs, policy)
    return result


def _apply_rows(inputs: GateInputs, policy: Policy) -> GateResult:
    settings = settings_at(policy, inputs.policy_place)
    source, table = settings.source, settings.table
    if source is None:
        return GateResult(version=VERSION, row=NO_SOURCE.name)
    row = next(row for row in ROWS[inputs.sender_kind] if row.applies(inputs, source))
    strength = strength_given(row, source, inputs.scope, public=inputs.public)
    if strength is None or (strength == "inferred" and mode_for(inputs, policy) == "off"):
        return GateResult(version=VERSION, row=row.name, table=table)
    repository = inputs.former_works_in or inputs.works_in
    if repository and not inputs.stop and not may_work_in(policy, inputs.policy_place, repository):
        return GateResult(version=VERSION, row=CLOSED_REPOSITORY.name, table=table)
    return GateResult(version=VERSION, row=row.name, strength=strength, via=row.via, table=table)


def strength_given(row: GateRow, source: SourcePolicy, scope: str, *, public: bool) -> Strength | None:
    if row.gives is None or row.gives == "explicit" or row.gives == "inferred":
        return row.gives
    if row.gives == "unlisted_followup":
        return "inferred" if source.takes_followups(public=public) else None
    setting: Strength | Literal["ignore"] = getattr(source.cells(scope), row.gives)
    return None if setting == "ignore" else setting


def mode_for(inputs: GateInputs, policy: Policy) -> Mode:
    return "observe" if inputs.backfilled else settings_at(policy, inputs.policy_place).policy.mode


def acting_rules(inputs: GateInputs, policy: Policy, matched: tuple[str, ...]) -> tuple[str, ...]:
    """The matched rules that may start work: only in `auto` mode, and only those that are not on trial."""
    if mode_for(inputs, policy) != "auto":
        return ()
    return tuple(name for name in matched if not policy.rules[name].trial)


def only_observed(inputs: GateInputs, result: GateResult, policy: Policy, matched: tuple[str, ...]) -> bool:
    return inputs.backfilled or (result.strength == "inferred" and not acting_rules(inputs, policy, matched))
