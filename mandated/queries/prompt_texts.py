"""The prompt texts in force, and their revisions."""

from eventlog.events import PromptSaved
from eventlog.untrusted import BadInput
from mandated.assessment.prompts import BUILT_IN, check_name, default_digest, default_text
from mandated.queries.shapes import Json
from projections.snapshot import Snapshot


def in_force(state: Snapshot) -> list[Json]:
    """The built-in names, then the team's skills."""
    saved = state.prompts.find(state.tables.prompts.select)
    skills = sorted(each.name for each in saved if each.text and each.name not in BUILT_IN)
    return [text_named(state, name) for name in (*BUILT_IN, *skills)]


def text_named(state: Snapshot, name: str) -> Json:
    """`revision` is the base for the next save. A skill that does not exist is `absent`, with no text."""
    check_name(name)
    saved, default = state.prompts.get(name), default_text(name)
    own = state.text(saved.text) if saved and saved.text else None
    unsaved, overridden = ("absent", "skill") if default is None else ("default", "override")
    kind = unsaved if own is None else overridden
    return {
        "name": name,
        "state": kind,
        "revision": saved.revision if saved else 0,
        "default_updated": saved is not None and kind == "override" and saved.default != default_digest(name),
        "text": default if own is None else own,
        "default": default,
    }


def history(state: Snapshot, name: str | None = None) -> list[Json]:
    """Oldest first. A revision without a text went back to the default, or removed a skill."""
    if name is not None:
        check_name(name)
    return [
        {
            "position": position,
            "at": at,
            "name": event.name,
            "revision": event.revision,
            "previous": event.previous,
            "origin": event.origin,
            "actor": event.by.actor,
            "reason": state.text(event.by.reason.id) if event.by.reason else None,
            "text": state.text(event.text.id) if event.text else None,
        }
        for position, at, event in state.log.about("prompt")
        if isinstance(event, PromptSaved)
        and name in (None, event.name)
        and (state.through is None or position <= state.through)
    ]


def revision_of(state: Snapshot, name: str, number: int) -> Json:
    for revision in history(state, name):
        if revision["revision"] == number:
            return revision
    raise BadInput(f"{name} has no revision {number}; `mandated prompt history {name}` lists them")
