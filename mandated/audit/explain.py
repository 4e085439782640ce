"""`policy explain`: the settings in one place, where each comes from, and what one person may do there."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.events import GateInputs
from eventlog.places import REPLACED_KEYS, approvals_at, may_work_in, settings_at, spending_at, table_at
from eventlog.policy import Policy, SourcePolicy, as_listed, is_forge_team, table_key
from eventlog.vocabulary import DEFAULT_EXECUTOR, ListName, SenderKind
from mandated.audit.why.wording import listed
from mandated.engine.authority.gate import gate
from mandated.engine.authority.names import counts_against, entry_for, forge_team
from mandated.engine.authority.places import policy_name, same_place
from mandated.engine.authority.senders import listed_through
from mandated.queries.policies import with_defaults
from projections.records import Trigger, binding_key
from projections.snapshot import Snapshot

_DEFAULT: Final = "the default"


class PlaceSetting(msgspec.Struct, rename={"origin": "from"}):
    """`from` is the key in the policy that sets it, or `the default`."""

    value: Any
    origin: str


class ApprovalThere(msgspec.Struct, rename={"origin": "from"}):
    name: str
    paths: tuple[str, ...]
    by: tuple[str, ...]
    origin: str


class LimitThere(msgspec.Struct, rename={"origin": "from"}):
    name: str
    who: tuple[str, ...] | None
    tokens_per_month: int
    origin: str


class TeamThere(msgspec.Struct):
    team: str
    members: list[str]
    remark: str | None = None


class PersonThere(msgspec.Struct):
    """`through` is the name or team that lists them. `approves` and `limits` hold keys of the policy."""

    name: str
    account: str | None
    listed: bool
    through: str | None
    may_start_work: bool
    approves: list[str]
    limits: list[str]
    summary: list[str]


class PlaceExplanation(msgspec.Struct):
    """`renamed_from` is the old name whose settings hold. `works_in` is set if the work is done in another place."""

    place: str
    policy: str | None
    table: str | None
    renamed_from: str | None
    works_in: str | None
    remarks: list[str]
    settings: dict[str, PlaceSetting]
    teams: list[TeamThere]
    approvals: list[ApprovalThere]
    spending: list[LimitThere]
    person: PersonThere | None


def explain(
    state: Snapshot, place: str, person: str | None, *, scopes: Sequence[str] | None, repository: str | None
) -> PlaceExplanation:
    """`scopes` and `repository` are those of the place's Source, from the configuration."""
    policy, name = state.policy_in_force, policy_name(state, place)
    settings, works_in = settings_at(policy, name), repository and state.global_state.newest_name(repository)
    works_in = None if not works_in or same_place(works_in, place) else works_in
    places = [name, place, *([policy_name(state, works_in), works_in] if works_in else [])]
    source = settings.source or SourcePolicy()
    inputs = GateInputs(
        source=source_of(place),
        scope="",
        sender_kind="person",
        place=name,
        works_in=works_in and policy_name(state, works_in),
    )
    scopes = [scope for scope in scopes or dict.fromkeys(("messages", *source.admission)) if scope != "ci"]
    return PlaceExplanation(
        place=place,
        policy=state.global_state.policy,
        table=settings.table,
        renamed_from=name if name != place else None,
        works_in=works_in,
        remarks=list(_remarks(policy, place, inputs)),
        settings=_settings(policy, name) if settings.source else {},
        teams=list(_teams(state, source_of(place), source)),
        approvals=[ApprovalThere(a.name, a.rule.paths, a.rule.by, a.key) for a in approvals_at(policy, *places)],
        spending=[LimitThere(s.name, s.rule.who, s.rule.tokens_per_month, s.key) for s in spending_at(policy, *places)],
        person=_person(state, person, inputs, places, scopes) if person else None,
    )


def _remarks(policy: Policy, place: str, inputs: GateInputs) -> Iterator[str]:
    if inputs.source not in policy.sources:
        yield f"The policy has no entry for {inputs.source}, so nothing there is admitted."
    if inputs.place != place:
        yield f"It was renamed from {inputs.place}, whose settings hold until a policy is applied again."
    if inputs.works_in and may_work_in(policy, inputs.policy_place, inputs.works_in):
        executor = table_at(policy, inputs.works_in).executor
        yield f"Requests from here work in {inputs.works_in}{f', with its executor {executor}' if executor else ''}."
    elif inputs.works_in:
        yield f"Requests from here would work in {inputs.works_in}, whose `from` does not name this place. None starts."


def _settings(policy: Policy, place: str) -> dict[str, PlaceSetting]:
    name, settings, table = source_of(place), settings_at(policy, place), table_at(policy, place)
    flat, source = settings.policy, policy.sources[name]
    values = with_defaults(flat.sources[name]) | {
        "mode": flat.mode,
        "rules": tuple(flat.enabled_rules),
        "executor": settings.executor or DEFAULT_EXECUTOR,
    }

    def origin(key: str) -> str:
        if getattr(table, key) is not None:
            return table_key(name, settings.table, key)
        if getattr(source, key) != getattr(SourcePolicy(), key):
            return table_key(name, None, key)
        return key if key in ("mode", "rules") and getattr(policy, key) != getattr(Policy(), key) else _DEFAULT

    found = {key: PlaceSetting(values[key], origin(key)) for key in REPLACED_KEYS}
    if table.from_ is None and table.allow is None:
        return found | {"from": PlaceSetting(("*",), _DEFAULT)}
    key = "allow" if table.from_ is None else "from"
    return found | {"from": PlaceSetting(table.from_ or (), table_key(name, settings.table, key))}


def _teams(state: Snapshot, name: str, source: SourcePolicy) -> Iterator[TeamThere]:
    entries = {*source.allow, *source.bots}
    for team, members in source.teams.items():
        if f"team:{team}" in entries:
            yield TeamThere(f"team:{team}", list(members))
    for team in sorted(filter(is_forge_team, entries)):
        if (known := forge_team(state, name, team)) is None:
            yield TeamThere(team, [], "not read yet")
        elif known.expired:
            yield TeamThere(team, [], "unreadable for a day, so it admits nobody")
        else:
            yield TeamThere(
                team, sorted(known.members.values()), known.unreadable_since and "cannot be read at present"
            )


def _message_from(state: Snapshot, source: str, written: str, kind: SenderKind) -> Trigger:
    """A message that this name's account could send: the one bound to the name, or else the one in a forge team."""
    list: ListName = "bots" if kind == "bot" else "allow"
    name = as_listed(written, list)
    bound = state.bindings.get(binding_key(source, list, name))
    teams = known.teams.values() if (known := state.teams.get(source)) else ()
    members = (account for team in teams for account, login in team.members.items() if as_listed(login, list) == name)
    account = bound.account if bound else next(members, None)
    return Trigger(
        position=0,
        key="",
        thread=source,
        scope="",
        sender_kind=kind,
        text=0,
        sent_at="",
        sender=name,
        sender_id=account,
    )


def _person(state: Snapshot, written: str, inputs: GateInputs, places: list[str], scopes: list[str]) -> PersonThere:
    policy, name = state.policy_in_force, written.strip().lstrip("@")
    settings = settings_at(policy, inputs.policy_place)
    message, as_bot = (_message_from(state, inputs.source, name, kind) for kind in ("person", "bot"))
    if not listed_through(state, policy, message, settings) and listed_through(state, policy, as_bot, settings):
        message = as_bot
    through = listed_through(state, policy, message, settings)
    inputs = replace(inputs, sender_kind=message.sender_kind, listed=through is not None)
    approves = [
        each.key
        for each in approvals_at(policy, *places)
        if each.source == inputs.source and message is not as_bot and entry_for(state, policy, each.rule.by, message)
    ]
    limits = [
        each.key
        for each in spending_at(policy, *places)
        if each.rule.who is None
        or (each.source == inputs.source and counts_against(state, policy, each.rule.who, message))
    ]

    def scopes_where(strength: str, **facts: bool) -> list[str]:
        return [each for each in scopes if gate(replace(inputs, scope=each, **facts), policy).strength == strength]

    def may(action: str, where: list[str]) -> str:
        only = f" (only in {listed(where)})" if where and where != scopes else ""
        return f"{name} {'may' if where else 'may not'} {action}{only}."

    team = f", through {through}" if through and through != message.sender else ""
    asks, rules = scopes_where("explicit", addressed=True), settings.policy.enabled_rules
    assessed = scopes_where("inferred") or scopes_where("inferred", addressed=True)
    summary = [
        f"{name} is {'' if through else 'not '}on the {'bot' if message is as_bot else 'allow'} list here{team}.",
        may("start work by addressing the agent", asks),
        may("stop work", scopes_where("explicit", addressed=True, stop=True)),
    ]
    if assessed and rules:
        acts = settings.policy.mode == "auto" and not all(rule.trial for rule in rules.values())
        effect = "can start work" if acts else "is only recorded"
        summary.append(
            f"Other messages (scope {listed(assessed)}) are checked against the rules, and a match {effect}."
        )
    summary += [f"{name} may approve other people's changes under {key}." for key in approves]
    summary += [f"The tokens of {name}'s Tickets count against {key}." for key in limits]
    return PersonThere(name, message.sender_id, through is not None, through, bool(asks), approves, limits, summary)
