"""Named, revocable tokens for the API and the panel."""

import re
import secrets
from typing import Final, NamedTuple

import sqlalchemy as sa

from eventlog import events
from eventlog.store import Log
from eventlog.untrusted import BadInput
from mandated.commands.requests import Request
from mandated.commands.token_rows import Role as Role
from mandated.commands.token_rows import Token, delete_stray, matched, unrevoked, working
from mandated.commands.token_rows import digest_of as digest_of
from mandated.engine.state import Person, Refused, actor_for
from mandated.queries.answers import Json
from mandated.service.transaction import Transaction
from projections.queries import token_digests

_NAME: Final = re.compile(r"\w[\w.@-]{0,63}")


class Holder(NamedTuple):
    name: str
    role: Role


def new_token() -> str:
    """The prefix lets secret scanners find one that has leaked."""
    return f"mandated_{secrets.token_hex(32)}"


def holder_of(connection: sa.Connection, token: str) -> Holder | None:
    rows = token_digests.rows_with(connection, digest_of(token))
    found = matched(rows, Log(connection).about("token")) if rows else []
    return Holder(found[0].name, found[0].role) if found else None


def listed(connection: sa.Connection) -> list[Json]:
    return [{"name": each.name, "role": each.role, "created_at": each.created_at} for each in working(connection)]


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadInput(f"a token's name is up to 64 letters, digits, `-`, `_`, `.` and `@`, and `{name}` is not")
    return name


class CreateToken(Request, frozen=True):
    name: str
    role: Role
    digest: str
    person: Person

    def transact(self, state: Transaction) -> Json:
        state.flush_log()
        if any(each.name == self.name for each in working(state.connection)):
            raise Refused(f"there is a token named {self.name} already; revoke it first, or choose another name")
        _create(state, self.name, self.role, self.digest, self.person)
        return {"name": self.name, "role": self.role, "created_at": state.now}


class RevokeToken(Request, frozen=True):
    name: str
    person: Person

    def transact(self, state: Transaction) -> Json:
        state.flush_log()
        if self.name not in unrevoked(state.log.about("token")):
            raise Refused(f"there is no token named {self.name}; `mandated token list` shows them")
        _revoke(state, self.name, self.person)
        return {"name": self.name, "revoked": True}


def keep_only(state: Transaction, wanted: list[Token], person: Person) -> None:
    """Revoke and create tokens until exactly these work."""
    state.flush_log()
    delete_stray(state.connection)
    as_wanted = {each[:3] for each in working(state.connection)} & {each[:3] for each in wanted}
    kept = {name for name, *_ in as_wanted}
    for name in unrevoked(state.log.about("token")):
        if name not in kept:
            _revoke(state, name, person)
    for each in wanted:
        if each.name not in kept:
            _create(state, each.name, each.role, each.digest, person)


def _create(state: Transaction, name: str, role: Role, digest: str, person: Person) -> None:
    token_digests.save(state.connection, name, digest, state.now)
    _record(
        state, events.TokenCreated(name=name, role=role, by=actor_for(state, person), fingerprint=digest_of(digest))
    )


def _revoke(state: Transaction, name: str, person: Person) -> None:
    token_digests.delete(state.connection, [name])
    _record(state, events.TokenRevoked(name=name, by=actor_for(state, person)))


def _record(state: Transaction, event: events.Event) -> None:
    state.run(each for each in [event])
