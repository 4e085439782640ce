"""Named, revocable tokens for the API and the panel. The log says which exist and what role each has.

The table `tokens` only holds their digests, and a row that belongs to no token in the log grants nothing.
"""

import re
import secrets
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Final, Literal, NamedTuple, cast

import sqlalchemy as sa

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import Log, LoggedEvent
from eventlog.untrusted import BadInput
from mandated.commands.requests import WriteRequest
from mandated.engine.state import Person, Refused, actor_for
from mandated.home.clock import wall_clock
from mandated.queries.actors import actor_words
from mandated.queries.answers import Json
from mandated.service.transaction import Transaction
from projections.queries import token_digests

Role = Literal["auditor", "analyst", "operator", "metrics"]

_NAME: Final = re.compile(r"\w[\w.@-]{0,63}")


class Holder(NamedTuple):
    """Who sends a request: a token, or a signed-in account."""

    name: str
    role: Role
    person: Person
    expires_at: Instant | None

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= wall_clock()


class Token(NamedTuple):
    name: str
    role: Role
    digest: str
    created_at: Instant
    expires_at: Instant | None = None
    owner: events.Identity | None = None

    @property
    def holder(self) -> Holder:
        return Holder(self.name, self.role, Person(self.name, kind="token", owner=self.owner), self.expires_at)

    def as_json(self) -> Json:
        return {
            "name": self.name,
            "role": self.role,
            "created_at": self.created_at,
            "created_by": actor_words(self.owner) if self.owner else None,
            "expires_at": self.expires_at,
            "expired": self.holder.expired,
        }


def digest_of(token: str) -> str:
    """256 random bits cannot be guessed, so they need neither a salt nor a slow hash."""
    return sha256(token.encode()).hexdigest()


def _unrevoked(history: Iterable[LoggedEvent]) -> dict[str, tuple[Instant, events.TokenCreated]]:
    """The tokens that have not been revoked, oldest first."""
    created: dict[str, tuple[Instant, events.TokenCreated]] = {}
    for _, at, event in history:
        if isinstance(event, events.TokenCreated | events.TokenRevoked):
            created.pop(event.name, None)
        if isinstance(event, events.TokenCreated):
            created[event.name] = at, event
    return created


def _matched(rows: Iterable[Any], history: Iterable[LoggedEvent]) -> list[Token]:
    by_name = {row.name: row for row in rows}
    return [
        Token(name, cast(Role, event.role), row.digest, at, event.expires_at, event.owner or event.by.behind)
        for name, (at, event) in _unrevoked(history).items()
        if (row := by_name.get(name))
        # Release 0.1 recorded no fingerprint.
        and (event.fingerprint == digest_of(str(row.digest)) if event.fingerprint else row.created_at == at)
    ]


def working(connection: sa.Connection, history: Iterable[LoggedEvent] | None = None) -> list[Token]:
    """Expired tokens are included. `history`, if given, is used instead of the connection's log."""
    rows = token_digests.rows(connection)
    return _matched(rows, Log(connection).about("token") if history is None else history)


def stray(connection: sa.Connection) -> list[str]:
    """The names in rows that belong to no token in the log."""
    return sorted({row.name for row in token_digests.rows(connection)} - {each.name for each in working(connection)})


def delete_stray(connection: sa.Connection) -> None:
    token_digests.delete(connection, stray(connection))


def new_token() -> str:
    """The prefix lets secret scanners find one that has leaked."""
    return f"mandated_{secrets.token_hex(32)}"


def holder_of(connection: sa.Connection, token: str) -> Holder | None:
    rows = token_digests.rows_with(connection, digest_of(token))
    found = _matched(rows, Log(connection).about("token")) if rows else []
    return found[0].holder if found and not found[0].holder.expired else None


def listed(connection: sa.Connection) -> list[Json]:
    return [each.as_json() for each in working(connection)]


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadInput(f"a token's name is up to 64 letters, digits, `-`, `_`, `.` and `@`, and `{name}` is not")
    return name


class CreateToken(WriteRequest, frozen=True):
    name: str
    role: Role
    digest: str
    person: Person
    expires_at: Instant | None = None

    def transact(self, state: Transaction) -> Json:
        state.flush_log()
        if any(each.name == self.name and not each.holder.expired for each in working(state.connection)):
            raise Refused(f"there is a token named {self.name} already; revoke it first, or choose another name")
        token = Token(self.name, self.role, self.digest, state.now, self.expires_at)
        return token._replace(owner=_create(state, token, self.person).by.behind).as_json()


class RevokeToken(WriteRequest, frozen=True):
    name: str
    person: Person

    def transact(self, state: Transaction) -> Json:
        state.flush_log()
        if self.name not in _unrevoked(state.log.about("token")):
            raise Refused(f"there is no token named {self.name}; `mandated token list` shows them")
        _revoke(state, self.name, self.person)
        return {"name": self.name, "revoked": True}


def keep_only(state: Transaction, wanted: list[Token], person: Person) -> None:
    """Revoke and create tokens until exactly these work."""
    state.flush_log()
    delete_stray(state.connection)
    as_wanted = {each[:3] for each in working(state.connection)} & {each[:3] for each in wanted}
    kept = {name for name, *_ in as_wanted}
    for name in _unrevoked(state.log.about("token")):
        if name not in kept:
            _revoke(state, name, person)
    for each in wanted:
        if each.name not in kept:
            _create(state, each, person)


def _create(state: Transaction, token: Token, person: Person) -> events.TokenCreated:
    token_digests.save(state.connection, token.name, token.digest, state.now)
    event = events.TokenCreated(
        name=token.name,
        role=token.role,
        by=actor_for(state, person),
        fingerprint=digest_of(token.digest),
        expires_at=token.expires_at,
        owner=token.owner,
    )
    state.append(event)
    return event


def _revoke(state: Transaction, name: str, person: Person) -> None:
    token_digests.delete(state.connection, [name])
    state.append(events.TokenRevoked(name=name, by=actor_for(state, person)))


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
