"""`prompt list`, `show` and `history`: the texts that models read, and their revisions."""

from typing import Literal

from msgspec import Struct

from eventlog.events import PromptSaved
from eventlog.instants import Instant
from eventlog.untrusted import BadInput
from mandated.assessment.prompts import BUILT_IN, check_name, default_digest, default_text
from mandated.queries.actors import actor_fields
from mandated.queries.answers import view_of
from projections.snapshot import Snapshot

_State = Literal["default", "override", "skill", "absent"]


class PromptText(Struct):
    name: str
    state: _State
    revision: int
    default_updated: bool
    text: str | None
    default: str | None


class PromptRevision(Struct):
    position: int
    at: Instant
    name: str
    revision: int
    previous: int
    origin: str
    actor: str
    actor_kind: str
    sudo_user: str | None
    by: str
    reason: str | None
    text: str | None
    default_is_current: bool
    """The built-in text has not changed since this was saved."""


def in_force(state: Snapshot) -> list[PromptText]:
    """The built-in names, then the team's skills."""
    skills = sorted(state.saved_prompts().keys() - set(BUILT_IN))
    return [text_named(state, name) for name in (*BUILT_IN, *skills)]


def removed_skills(state: Snapshot) -> list[PromptText]:
    saved = state.prompts.find(state.tables.prompts.select)
    return [
        text_named(state, name) for name in sorted(each.name for each in saved if not each.text) if name not in BUILT_IN
    ]


def text_named(state: Snapshot, name: str) -> PromptText:
    """`revision` is the base for the next save. A skill that does not exist is `absent`, with no text."""
    check_name(name)
    saved, default = state.prompts.get(name), default_text(name)
    own = state.text(saved.text) if saved and saved.text else None
    states: tuple[_State, _State] = ("absent", "skill") if default is None else ("default", "override")
    kind = states[0] if own is None else states[1]
    return PromptText(
        name=name,
        state=kind,
        revision=saved.revision if saved else 0,
        default_updated=saved is not None and kind == "override" and saved.default != default_digest(name),
        text=default if own is None else own,
        default=default,
    )


def history(state: Snapshot, name: str | None = None) -> list[PromptRevision]:
    """Oldest first. A revision without a text went back to the default, or removed a skill."""
    if name is not None:
        check_name(name)
    return [
        view_of(
            event,
            PromptRevision,
            position=position,
            at=at,
            **actor_fields(event.by),
            reason=state.text(event.by.reason.id) if event.by.reason else None,
            text=state.text(event.text.id) if event.text else None,
            default_is_current=event.default == default_digest(event.name),
        )
        for position, at, event in state.events_about("prompt")
        if isinstance(event, PromptSaved) and name in (None, event.name)
    ]


def revision_of(state: Snapshot, name: str, number: int) -> PromptRevision:
    for revision in history(state, name):
        if revision.revision == number:
            return revision
    raise BadInput(f"{name} has no revision {number}; `mandated prompt history {name}` lists them")
