"""Which tokens work. The log says which exist and what role each has.

The table `tokens` only holds their digests, and a row that belongs to no token in the log grants nothing.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Literal, NamedTuple, cast

import sqlalchemy as sa

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import Log, LoggedEvent
from projections.queries import token_digests

Role = Literal["auditor", "analyst", "operator"]


class Token(NamedTuple):
    name: str
    role: Role
    digest: str
    created_at: Instant


def digest_of(token: str) -> str:
    """256 random bits cannot be guessed, so they need neither a salt nor a slow hash."""
    return sha256(token.encode()).hexdigest()


def unrevoked(history: Iterable[LoggedEvent]) -> dict[str, tuple[Instant, events.TokenCreated]]:
    """The tokens that have not been revoked, oldest first."""
    created: dict[str, tuple[Instant, events.TokenCreated]] = {}
    for _, at, event in history:
        if isinstance(event, events.TokenCreated | events.TokenRevoked):
            created.pop(event.name, None)
        if isinstance(event, events.TokenCreated):
            created[event.name] = at, event
    return created


def matched(rows: Iterable[Any], history: Iterable[LoggedEvent]) -> list[Token]:
    by_name = {row.name: row for row in rows}
    return [
        Token(name, cast(Role, event.role), row.digest, at)
        for name, (at, event) in unrevoked(history).items()
        if (row := by_name.get(name))
        # Release 0.1 recorded no fingerprint.
        and (event.fingerprint == digest_of(str(row.digest)) if event.fingerprint else row.created_at == at)
    ]


def working(connection: sa.Connection, history: Iterable[LoggedEvent] | None = None) -> list[Token]:
    """`history`, if given, is used instead of the connection's log."""
    rows = token_digests.rows(connection)
    return matched(rows, Log(connection).about("token") if history is None else history)


def stray(connection: sa.Connection) -> list[str]:
    """The names in rows that belong to no token in the log."""
    return sorted({row.name for row in token_digests.rows(connection)} - {each.name for each in working(connection)})


def delete_stray(connection: sa.Connection) -> None:
    token_digests.delete(connection, stray(connection))


def unrecorded_in_release_0_1(connection: sa.Connection) -> list[Token]:
    """For a database of revision 0001. That release's restore kept later tokens' rows, but not their events."""
    log = Log(connection)
    pauses = [(at, event.by.reason) for _, at, event in log.about("service") if isinstance(event, events.ServicePaused)]
    reasons = log.texts(reason.id for _, reason in pauses if reason)
    restores = [
        at for at, reason in pauses if reason and reasons.get(reason.id, "").startswith("Restored from a backup")
    ]
    last_event = {
        event.name: at
        for _, at, event in log.about("token")
        if isinstance(event, events.TokenCreated | events.TokenRevoked)
    }
    rows = token_digests.rows_of_release_0_1(connection)
    return [Token(*row) for row in rows if last_event.get(row.name, "") < row.created_at < max(restores, default="")]
