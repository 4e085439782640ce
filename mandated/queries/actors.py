"""An actor as people and programs read it."""

from collections.abc import Callable

from eventlog.events import Actor, Identity
from mandated.queries.answers import Json
from projections.snapshot import Snapshot


def actor_words(who: Identity, name: Callable[[str], str] = str) -> str:
    """Such as `root (sudo by alice)` or `ci (token)`. `name` may put quotes around each name."""
    if who.sudo_user:
        return f"{name(who.actor)} (sudo by {name(who.sudo_user)})"
    return f"{name(who.actor)} ({who.kind})" if who.kind in ("token", "account") else name(who.actor)


def actor_fields(who: Identity) -> Json:
    """What a row of a history says about its actor."""
    return {"actor": who.actor, "actor_kind": who.kind or "unknown", "sudo_user": who.sudo_user, "by": actor_words(who)}


def reason_of(state: Snapshot, actor: Actor | None) -> str | None:
    return state.text(actor.reason.id) if actor and actor.reason else None
