"""The table `tokens`."""

from collections.abc import Collection, Sequence
from typing import Any, Final

import sqlalchemy as sa

from eventlog.instants import Instant
from eventlog.schema import tokens

_BY_DIGEST: Final = tokens.select().where(tokens.c.digest == sa.bindparam("digest"))


def rows(connection: sa.Connection) -> Sequence[Any]:
    return connection.execute(tokens.select()).all()


def rows_with(connection: sa.Connection, digest: str) -> Sequence[Any]:
    return connection.execute(_BY_DIGEST, {"digest": digest}).all()


def rows_of_release_0_1(connection: sa.Connection) -> Sequence[Any]:
    """That release's table also held the role."""
    return connection.execute(sa.text("SELECT name, role, digest, created_at FROM tokens")).all()


def save(connection: sa.Connection, name: str, digest: str, now: Instant) -> None:
    delete(connection, [name])
    connection.execute(tokens.insert().values(name=name, digest=digest, created_at=now))


def delete(connection: sa.Connection, names: Collection[str]) -> None:
    connection.execute(tokens.delete().where(tokens.c.name.in_(names)))
