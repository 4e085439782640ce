"""The least changes of policy that would have let a Trigger in. Each is found by running the Gate on it."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog.events import DecisionMade, GateInputs, TriggerReceived
from eventlog.policy import Policy, SourcePolicy, fold_case
from mandated.audit.why.wording import bound_elsewhere, listed, name
from mandated.engine.authority.gate import acting_rules
from mandated.engine.authority.standing import LIST_OF
from mandated.engine.authority.versions import RULES
from mandated.queries.policies import Json, toml_key, toml_value

_MOST_EDITS: Final = 3
# A better policy would have changed nothing about these.
_BEYOND_POLICY: Final = (None, "withdrawn", "nothing_to_stop", "text_dropped", "already_handled", "restored")


class _Edit(NamedTuple):
    words: str
    table: tuple[str, ...]
    settings: dict[str, Any]
    lists_sender: bool = False


def would_admit(decision: DecisionMade, trigger: TriggerReceived, then: Policy, today: Policy) -> list[Json]:
    """The smallest sets of edits to the policy then in force, those that let the fewest others in first."""
    if decision.reason in _BEYOND_POLICY or decision.gate.strength == "explicit" or decision.gate.version not in RULES:
        return []
    edits = list(_edits(decision, trigger, then, today))
    for size in range(1, _MOST_EDITS + 1):
        if found := [option for some in combinations(edits, size) if (option := _tried(decision, then, some))]:
            return found
    return []


def fares_better(decision: DecisionMade, inputs: GateInputs, policy: Policy) -> bool:
    """Whether the Trigger would get past what held it back."""
    strength = RULES[decision.gate.version].gate(inputs, policy).strength
    if inputs.stop or strength is None:
        return strength == "explicit"
    if decision.reason == "not_admitted":
        return True
    if strength == "explicit":
        return inputs.addressed and decision.gate.strength != "explicit"
    matched = tuple(rule for rule in decision.rules if rule in policy.enabled_rules)
    return decision.would_accept and bool(acting_rules(inputs, policy, matched))


def _edits(decision: DecisionMade, trigger: TriggerReceived, then: Policy, today: Policy) -> Iterator[_Edit]:
    inputs, list = decision.inputs, LIST_OF.get(trigger.sender_kind)
    source, scope = ("sources", inputs.source), ("sources", inputs.source, "admission", inputs.scope)
    if list and trigger.sender and not inputs.listed and not bound_elsewhere(decision, trigger, then):
        # The line is pasted over today's, so it must not bring back a name that was taken off since.
        names = getattr(today.sources.get(inputs.source, SourcePolicy()), list)
        words = f"put {name(trigger.sender)} on the {'allow' if list == 'allow' else 'bot'} list"
        yield _Edit(words, source, {list: [*dict.fromkeys((*names, fold_case(trigger.sender)))]}, lists_sender=True)
    if inputs.source not in then.sources:
        yield _Edit(f"give the Source {name(inputs.source)} an entry", source, {})
    for rule in decision.rules:
        if rule in then.rules and then.rules[rule].trial:
            yield _Edit(f"take the rule {name(rule)} off trial", ("rules", rule), {"trial": False})
    where = f"in {name(inputs.scope)}"
    if inputs.public:
        words = "let anyone's follow-ups reach the agent, even in public"
        yield _Edit(words, source, {"unlisted_followup": "inferred_in_public"})
    else:
        words = "assess anyone's follow-ups on Threads that have Tickets"
        yield _Edit(words, source, {"unlisted_followup": "inferred"})
    yield _Edit(f"assess what listed senders say unasked {where}", scope, {"listed_unaddressed": "inferred"})
    yield _Edit(f"assess anyone who addresses the agent {where}", scope, {"unlisted_addressed": "inferred"})
    yield _Edit(f"assess what anyone says unasked {where}", scope, {"unlisted_unaddressed": "inferred"})
    yield _Edit("set the mode to auto", (), {"mode": "auto"}) if decision.would_accept else _OBSERVE
    yield _Edit(
        f"let anyone at all start work by addressing the agent {where}", scope, {"unlisted_addressed": "explicit"}
    )


_OBSERVE: Final = _Edit("set the mode to observe", (), {"mode": "observe"})


def _tried(decision: DecisionMade, then: Policy, edits: tuple[_Edit, ...]) -> Json | None:
    policy = _edited(then, edits)
    inputs = replace(decision.inputs, listed=decision.inputs.listed or any(edit.lists_sender for edit in edits))
    if not fares_better(decision, inputs, policy):
        return None
    strength, words = RULES[decision.gate.version].gate(inputs, policy).strength, listed(edit.words for edit in edits)
    if strength == "explicit":
        effect = "It would have been explicit, and needed no rule."
    elif decision.would_accept:
        effect = "It would have been accepted."
    else:
        only = "" if policy.mode == "auto" else f", and in {policy.mode} mode a pass starts no work"
        effect = f"It would have been assessed against the rules{only}."
    return {"text": f"{words[0].upper()}{words[1:]}. {effect}", "strength": strength, "toml": _toml(edits)}


def _edited(policy: Policy, edits: tuple[_Edit, ...]) -> Policy:
    whole = msgspec.to_builtins(policy)
    for edit in edits:
        table = whole
        for key in edit.table:
            table = table.setdefault(key, {})
        table.update(edit.settings)
    return msgspec.convert(whole, Policy)


def _toml(edits: tuple[_Edit, ...]) -> str:
    tables: dict[tuple[str, ...], list[str]] = {}
    for edit in sorted(edits, key=lambda edit: edit.table):
        header = [f"[{'.'.join(map(toml_key, edit.table))}]"] if edit.table else []
        tables.setdefault(edit.table, header).extend(f"{k} = {toml_value(v)}" for k, v in edit.settings.items())
    return "\n".join(line for lines in tables.values() for line in lines)
