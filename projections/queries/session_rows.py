"""The table `sessions`."""

from typing import Final, NamedTuple

import sqlalchemy as sa

from eventlog.instants import Instant
from eventlog.schema import sessions

_MOST_FOR_ONE_HOLDER: Final = 50
_BY_DIGEST: Final = sessions.select().where(sessions.c.digest == sa.bindparam("digest"))


class SessionRow(NamedTuple):
    digest: str
    holder: str
    expires_at: Instant
    sealed: str


def unexpired(connection: sa.Connection, now: Instant) -> list[SessionRow]:
    return [SessionRow(*row) for row in connection.execute(sessions.select().where(sessions.c.expires_at > now))]


def find(connection: sa.Connection, digest: str) -> SessionRow | None:
    row = connection.execute(_BY_DIGEST, {"digest": digest}).first()
    return SessionRow(*row) if row else None


def add(connection: sa.Connection, row: SessionRow, now: Instant) -> None:
    """Also deletes the expired sessions and this holder's oldest, so that the table stays small."""
    own = sessions.c.holder == row.holder
    newest = sa.select(sessions.c.digest).where(own).order_by(sessions.c.expires_at.desc())
    surplus = own & sessions.c.digest.not_in(newest.limit(_MOST_FOR_ONE_HOLDER - 1))
    connection.execute(sessions.delete().where((sessions.c.expires_at <= now) | surplus))
    connection.execute(sessions.insert().values(row._asdict()))


def delete(connection: sa.Connection, digest: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest == digest))
