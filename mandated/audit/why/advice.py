"""The smallest changes to the policy that would have let a Trigger in. Each is tested by running the Gate."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, Final, Literal, NamedTuple, get_args, get_origin

import msgspec
from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.events import DecisionMade, GateInputs, TriggerReceived
from eventlog.places import may_work_in, settings_at, table_at
from eventlog.policy import (
    TEAM_PREFIX,
    PlaceTable,
    Policy,
    SourcePolicy,
    fold_case,
    fold_place,
    is_forge_team,
    table_key,
)
from eventlog.vocabulary import ListName, Strength
from mandated.audit.why.wording import bound_elsewhere, listed, name, rules_named, sender_of
from mandated.engine.authority.gate import acting_rules
from mandated.engine.authority.senders import LIST_OF
from mandated.engine.authority.versions import AUTHORITY_RULES
from mandated.queries.policies import toml_key, toml_value

_MAX_EDITS: Final = 3
_TEAMS_NAMED: Final = 3
# No policy would have changed a Decision with one of these reasons.
_BEYOND_POLICY: Final = (None, "withdrawn", "nothing_to_stop", "text_dropped", "already_handled", "restored")


class Advice(msgspec.Struct):
    """One change to the policy that would have let the message through."""

    text: str
    strength: Strength | None
    toml: str


class _PolicyEdit(NamedTuple):
    words: str
    table: tuple[str, ...]
    settings: dict[str, Any]
    lists_sender: bool = False


def would_admit(decision: DecisionMade, trigger: TriggerReceived, then: Policy, today: Policy) -> list[Advice]:
    """The smallest sets of edits to the policy of the time. Those that let the fewest other people in come first."""
    if (
        decision.reason in _BEYOND_POLICY
        or decision.gate.strength == "explicit"
        or decision.gate.version not in AUTHORITY_RULES
    ):
        return []
    edits = list(_worded_edits(decision, trigger, then, today))
    then = _only_relevant_tables(then, decision.inputs)
    worded = {key for edit in edits for key in edit.settings}
    edits += [edit for edit in _all_choices(decision, then) if worded.isdisjoint(edit.settings)]
    for size in range(1, _MAX_EDITS + 1):
        if found := [advice for some in combinations(edits, size) if (advice := _try(decision, then, some))]:
            return found
    return []


def gets_further(decision: DecisionMade, inputs: GateInputs, policy: Policy) -> bool:
    """Whether, under this policy, the Trigger would get past what held it back."""
    strength = AUTHORITY_RULES[decision.gate.version].gate(inputs, policy).strength
    if inputs.stop or strength is None:
        return strength == "explicit"
    if decision.reason == "not_admitted":
        return True
    if strength == "explicit":
        return inputs.addressed and decision.gate.strength != "explicit"
    matched = tuple(
        rule for rule in decision.rules if rule in settings_at(policy, inputs.policy_place).policy.enabled_rules
    )
    return decision.would_accept and bool(acting_rules(inputs, policy, matched))


def place_hints(decision: DecisionMade, trigger: TriggerReceived, policy: Policy) -> Iterator[str]:
    """What else in the message's place kept it out."""
    inputs, list = decision.inputs, LIST_OF.get(trigger.sender_kind)
    settings = settings_at(policy, inputs.policy_place)
    teams = sorted(filter(is_forge_team, getattr(settings, list))) if list and not inputs.listed else []
    if teams and trigger.sender_id:
        named = " or ".join(map(name, teams[:_TEAMS_NAMED]))
        yield f"Membership of {named} on the forge would also have listed {sender_of(trigger)} there."
    left_out = policy.enabled_rules.keys() - settings.policy.rules.keys()
    if left_out and decision.reason in ("no_rule_matched", "ignored_from_card"):
        key = ".".join(map(toml_key, (*_table_with("rules", policy, inputs), "rules")))
        yield f"{key} leaves out {rules_named(tuple(sorted(left_out)))} there."


def _table_with(key: str, policy: Policy, inputs: GateInputs) -> tuple[str, ...]:
    """The narrowest table in which to change this key for the message's place, without dropping what it inherits."""
    place, source = inputs.policy_place, policy.sources.get(inputs.source, SourcePolicy())
    table = settings_at(policy, place).table
    inherits_nothing = key in ("mode", "unlisted_followup") or (key == "admission" and not source.admission)
    if table and (inherits_nothing or getattr(table_at(policy, place), key) is not None):
        return "sources", inputs.source, "places", table
    return () if key == "mode" and source.mode is None else ("sources", inputs.source)


def _only_relevant_tables(policy: Policy, inputs: GateInputs) -> Policy:
    """Each set of edits is tried on a copy of the policy, which may have a thousand tables."""
    places = filter(None, (inputs.policy_place, inputs.former_works_in or inputs.works_in))
    used = {(source_of(place), settings_at(policy, place).table) for place in places}
    sources = {
        name: replace(source, teams={}, places={key: it for key, it in source.places.items() if (name, key) in used})
        for name, source in policy.sources.items()
    }
    return replace(policy, sources=sources)


def _listing_edits(
    sender: str, list: ListName, inputs: GateInputs, then: Policy, today: Policy
) -> Iterator[_PolicyEdit]:
    """The user pastes these lines over today's, so they must not bring back a name that was removed since."""
    table, source = _table_with(list, then, inputs), today.sources.get(inputs.source, SourcePolicy())
    names = getattr(source.places.get(table[3]), list, None) or () if table[2:] else getattr(source, list)
    words = f"put {name(sender)} on the {'allow' if list == 'allow' else 'bot'} list"
    yield _PolicyEdit(words, table, {list: [*dict.fromkeys((*names, fold_case(sender)))]}, True)
    teams = [
        team for team in source.teams if TEAM_PREFIX + team in getattr(settings_at(then, inputs.policy_place), list)
    ]
    for team in teams[:_TEAMS_NAMED]:
        members = {team: [*dict.fromkeys((*source.teams[team], fold_case(sender)))]}
        yield _PolicyEdit(
            f"put {name(sender)} in the team {name(team)}", ("sources", inputs.source, "teams"), members, True
        )


def _opening_edit(repository: str, inputs: GateInputs, then: Policy, today: Policy) -> Iterator[_PolicyEdit]:
    source, origin = source_of(repository), inputs.policy_place
    if (table := settings_at(then, repository).table) and not may_work_in(then, origin, repository):
        origins = today.sources.get(source, SourcePolicy()).places.get(table, PlaceTable()).from_ or ()
        words = f"let requests from {name(origin)} work in {name(repository)}"
        yield _PolicyEdit(
            words, ("sources", source, "places", table), {"from": [*dict.fromkeys((*origins, fold_place(origin)))]}
        )


def _worded_edits(
    decision: DecisionMade, trigger: TriggerReceived, then: Policy, today: Policy
) -> Iterator[_PolicyEdit]:
    inputs, list = decision.inputs, LIST_OF.get(trigger.sender_kind)
    source, scope = ("sources", inputs.source), (*_table_with("admission", then, inputs), "admission", inputs.scope)
    if list and trigger.sender and not inputs.listed and not bound_elsewhere(decision, trigger, then):
        yield from _listing_edits(trigger.sender, list, inputs, then, today)
    if repository := inputs.former_works_in or inputs.works_in:
        yield from _opening_edit(repository, inputs, then, today)
    if inputs.source not in then.sources:
        yield _PolicyEdit(f"add the Source {name(inputs.source)} to the policy", source, {})
    for rule in decision.rules:
        if rule in then.rules and then.rules[rule].trial:
            yield _PolicyEdit(f"end the trial of the rule {name(rule)}", ("rules", rule), {"trial": False})
    if inputs.public:
        words, followup = "let anyone's follow-ups reach the agent, even in public", "inferred_in_public"
    else:
        words, followup = "assess anyone's follow-ups on Threads that have Tickets", "inferred"
    yield _PolicyEdit(words, _table_with("unlisted_followup", then, inputs), {"unlisted_followup": followup})
    where = f"in {name(inputs.scope)}"
    for key, messages in (
        ("listed_unaddressed", "listed senders' messages that do not address the agent"),
        ("unlisted_addressed", "anyone's messages that address the agent"),
        ("unlisted_unaddressed", "anyone's messages that do not address the agent"),
    ):
        yield _PolicyEdit(f"assess {messages} {where}", scope, {key: "inferred"})
    mode = "auto" if decision.would_accept else "observe"
    yield _PolicyEdit(f"set the mode to {mode}", _table_with("mode", then, inputs), {"mode": mode})
    words = f"let anyone at all start work by addressing the agent {where}"
    yield _PolicyEdit(words, scope, {"unlisted_addressed": "explicit"})


def _all_choices(decision: DecisionMade, policy: Policy) -> Iterator[_PolicyEdit]:
    """Each value of each key that has a fixed set of values. A new key is tried even before it has a sentence."""
    inputs = decision.inputs
    source = settings_at(policy, inputs.policy_place).source or SourcePolicy()
    tables: dict[tuple[str, ...], msgspec.Struct] = {
        (): policy,
        ("sources", inputs.source): source,
        (*_table_with("admission", policy, inputs), "admission", inputs.scope): source.cells(inputs.scope),
        **{("rules", rule): policy.rules[rule] for rule in decision.rules if rule in policy.rules},
    }
    for table, struct in tables.items():
        for field in msgspec.structs.fields(struct):
            literals = get_args(field.type) if get_origin(field.type) is Literal else ()
            for value in (True, False) if field.type is bool else literals:
                yield _PolicyEdit(f"set {field.name} to {toml_value(value)}", table, {field.name: value})


def _try(decision: DecisionMade, then: Policy, edits: tuple[_PolicyEdit, ...]) -> Advice | None:
    policy = _edited(then, edits)
    inputs = replace(decision.inputs, listed=decision.inputs.listed or any(edit.lists_sender for edit in edits))
    if not gets_further(decision, inputs, policy):
        return None
    strength = AUTHORITY_RULES[decision.gate.version].gate(inputs, policy).strength
    words, mode = listed(map(_with_table, edits)), settings_at(policy, inputs.policy_place).policy.mode
    if strength == "explicit":
        effect = "It would have counted as an explicit request, which needs no rule."
    elif decision.would_accept:
        effect = "It would have been accepted."
    else:
        only = "" if mode == "auto" else f", but in {mode} mode a match starts no work"
        effect = f"It would have been assessed against the rules{only}."
    return Advice(f"{words[0].upper()}{words[1:]}. {effect}", strength, _toml(edits))


def _with_table(edit: _PolicyEdit) -> str:
    if edit.table[2:3] != ("places",):
        return edit.words
    return f"{edit.words} (under [{table_key(edit.table[1], edit.table[3])}])"


def _edited(policy: Policy, edits: tuple[_PolicyEdit, ...]) -> Policy:
    whole = msgspec.to_builtins(policy)
    for edit in edits:
        table = whole
        for key in edit.table:
            table = table.setdefault(key, {})
        table.update(edit.settings)
    return msgspec.convert(whole, type(policy))


def _toml(edits: tuple[_PolicyEdit, ...]) -> str:
    tables: dict[tuple[str, ...], list[str]] = {}
    for edit in sorted(edits, key=lambda edit: edit.table):
        header = [f"[{'.'.join(map(toml_key, edit.table))}]"] if edit.table else []
        tables.setdefault(edit.table, header).extend(f"{k} = {toml_value(v)}" for k, v in edit.settings.items())
    return "\n".join(line for lines in tables.values() for line in lines)
