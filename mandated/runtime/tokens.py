"""Named, revocable tokens for the API and the panel. Only their digests are stored."""

import re
import secrets
from hashlib import sha256
from typing import Final, Literal, NamedTuple

import sqlalchemy as sa

from eventlog import events
from eventlog.untrusted import BadInput
from mandated.audit.shapes import Json
from mandated.engine.state import Person, Refused, signed
from mandated.runtime.requests import Request
from mandated.runtime.transaction import Transaction
from projections.bookkeeping import tokens

Role = Literal["auditor", "analyst", "operator"]

_NAME: Final = re.compile(r"\w[\w.@-]{0,63}")
_LISTED: Final = sa.select(tokens.c.name, tokens.c.role, tokens.c.created_at).order_by(tokens.c.created_at)
_HOLDER: Final = sa.select(tokens.c.name, tokens.c.role).where(tokens.c.digest == sa.bindparam("digest"))


class Holder(NamedTuple):
    name: str
    role: Role


def new_token() -> str:
    """The prefix lets secret scanners find one that has leaked."""
    return f"mandated_{secrets.token_hex(32)}"


def digest_of(token: str) -> str:
    """256 random bits cannot be guessed, so they need neither a salt nor a slow hash."""
    return sha256(token.encode()).hexdigest()


def holder_of(connection: sa.Connection, token: str) -> Holder | None:
    row = connection.execute(_HOLDER, {"digest": digest_of(token)}).first()
    return Holder(*row) if row else None


def listed(connection: sa.Connection) -> list[Json]:
    return [dict(row) for row in connection.execute(_LISTED).mappings()]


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
        if state.connection.execute(_LISTED.where(tokens.c.name == self.name)).first():
            raise Refused(f"there is a token named {self.name} already; revoke it first, or choose another name")
        row = {"name": self.name, "role": self.role, "created_at": state.now}
        state.connection.execute(tokens.insert().values(**row, digest=self.digest))
        _record(state, events.TokenCreated(name=self.name, role=self.role, by=signed(state, self.person)))
        return row


class RevokeToken(Request, frozen=True):
    name: str
    person: Person

    def transact(self, state: Transaction) -> Json:
        if not state.connection.execute(tokens.delete().where(tokens.c.name == self.name)).rowcount:
            raise Refused(f"there is no token named {self.name}; `mandated token list` shows them")
        _record(state, events.TokenRevoked(name=self.name, by=signed(state, self.person)))
        return {"name": self.name, "revoked": True}


def _record(state: Transaction, *facts: events.Event) -> None:
    state.run(fact for fact in facts)
