"""Where the cases of `policy test` come from: a file, the starter set, or the labels in the log."""

from importlib.resources import files
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from eventlog.batches import batches
from eventlog.events import DecisionMade
from eventlog.places import forge_teams, settings_at
from eventlog.policy import Policy, fold_case, is_forge_team
from eventlog.untrusted import BadInput
from mandated.assessment.cases import Case, CaseFile, CaseMessage, EarlierMessage
from mandated.engine.authority.names import owns_name
from mandated.engine.authority.senders import LIST_OF
from mandated.home.toml_files import nearest, parse_toml
from projections.queries.lookups import labelled_decisions, triggers_before
from projections.records import Decision, Trigger
from projections.snapshot import Snapshot

_DEFAULT_SCOPE: Final = "messages"
_EARLIER: Final = 50
_READ_AT_ONCE: Final = 500
_NOT_REPRODUCIBLE: Final = ("withdrawn", "attach_refused", "already_handled")
_STARTER_FILES: Final = ("cases.toml", "policy.toml")


def starter(name: str) -> str:
    return (files("mandated.assessment") / "starter" / name).read_text("utf-8")


def copy_starter(folder: Path) -> list[Path]:
    paths = [folder / name for name in _STARTER_FILES]
    if taken := [path for path in paths if path.exists()]:
        raise BadInput(f"{taken[0]} exists already; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        path.write_text(starter(path.name), "utf-8")
    return paths


def parse_cases(text: str, policy: Policy, origin: str) -> dict[str, Case]:
    """Fills in and checks each case's Source and scope.

    A wrong Source or scope would admit nobody, so every case that expects `ignore` would pass by accident.
    """
    written = parse_toml(text, CaseFile, origin)
    if not written.case:
        raise BadInput(f"{origin}: there is no case in it")
    cases = {}
    for name, case in written.case.items():
        where = f"{origin}: case.{name}"
        source = case.source or written.source
        if source is None and len(policy.sources) != 1:
            raise BadInput(f"{where}: needs a `source`, since the policy names {len(policy.sources)} Sources")
        source = source or next(iter(policy.sources))
        if source not in policy.sources:
            raise BadInput(f"{where}: the policy has no Source `{source}`; {nearest(source, policy.sources)}")
        place, teams = case.place or written.place, forge_teams(policy, source)
        for team in case.teams:
            if fold_case(team) not in teams:
                raise BadInput(f"{where}: the policy names no forge team `{team}`; {nearest(team, sorted(teams))}")
        flat = settings_at(policy, f"{source}:{place}" if place else source).policy
        scope, named = case.scope or written.scope, flat.sources[source].admission
        if scope is None and named and _DEFAULT_SCOPE not in named:
            raise BadInput(f"{where}: needs a `scope`, such as {' or '.join(named)}")
        cases[name] = replace(case, source=source, place=place, scope=scope or _DEFAULT_SCOPE)
    return cases


def labelled_cases(state: Snapshot) -> tuple[dict[str, Case], int]:
    """A case for each labelled message, named by its latest labelled Decision, and the number left out."""
    latest = {decision.trigger: decision for decision in labelled_decisions(state)}
    cases: dict[str, Case] = {}
    for some in batches(latest.values(), _READ_AT_ONCE):
        state.triggers.prefetch(decision.trigger for decision in some)
        state.threads.prefetch(state.triggers[decision.trigger].thread for decision in some)
        cases |= {decision.id: case for decision in some if (case := _case_of(state, decision))}
        state.flush()
    return cases, len(latest) - len(cases)


def _case_of(state: Snapshot, decision: Decision) -> Case | None:
    """None if the label says nothing about accepting, or a case cannot reproduce the Decision's situation."""
    trigger, made = state.triggers[decision.trigger], state.event(decision.position)
    if decision.outcome not in ("accept", "ignore") or decision.reason in _NOT_REPRODUCIBLE:
        return None
    if not isinstance(made, DecisionMade) or made.inputs.has_tickets or trigger.stop or trigger.handed_back_by:
        return None
    if not state.log.texts([trigger.text]):
        return None
    earlier = _before(state, trigger)
    state.prefetch_texts(each.text for each in (*earlier, trigger))
    passed = decision.outcome == "accept" or decision.would_accept
    return Case(
        **_message_fields(state, trigger),
        expect="accept" if passed == (decision.label == "right") else "ignore",
        earlier=tuple(EarlierMessage(**_message_fields(state, each)) for each in earlier),
        source=trigger.source,
        scope=trigger.scope,
        place=(made.inputs.place or trigger.place or "").partition(":")[2] or None,
        teams=(team,) if (team := made.inputs.team) and is_forge_team(team) else (),
    )


def _before(state: Snapshot, trigger: Trigger) -> list[Trigger]:
    """The Thread's earlier messages, more than a card shows. A backfilled message is judged without any."""
    if trigger.backfilled:
        return []
    thread, latest = state.thread(trigger.thread), triggers_before(state, trigger, _EARLIER)
    opening = [state.triggers[thread.opening]] if thread.opening else []
    found = {each.key: each for each in (*opening, *latest) if each.position < trigger.position}
    return [each for each in found.values() if not (each.recalled or each.notice)]


def _message_fields(state: Snapshot, trigger: Trigger) -> dict[str, Any]:
    fields = {name: getattr(trigger, name) for name in CaseMessage.__struct_fields__}
    sender = None if _name_belongs_to_another(state, trigger) else trigger.sender
    return fields | {"text": state.text(trigger.text), "sender": sender}


def _name_belongs_to_another(state: Snapshot, trigger: Trigger) -> bool:
    """A case has no account ids, so it must leave out a name that is bound to another account."""
    list = LIST_OF.get(trigger.sender_kind)
    return list is not None and not owns_name(state, trigger, list)
