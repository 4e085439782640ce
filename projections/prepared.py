"""The tables that `upgrade --prepare` fills beside those of the running release, and the tables that they replace.

The running release has to write between any two transactions here, and the swap is part of the downtime. So none of
them takes longer for a longer log.
"""

from contextlib import suppress
from typing import ClassVar, Final

import msgspec
import sqlalchemy as sa

from eventlog.database import backend
from eventlog.store import Head, Log
from projections.rebuild import RETIRED, Rebuild, tables_with_prefix
from projections.tables import LIVE, VERSION, Tables

# Tables are dropped by their prefix, since another release may have made them. No other program's table has it.
PREPARED: Final = "mandated_next_"

_record: Final = sa.Table("mandated_preparation", sa.MetaData(), sa.Column("record", sa.LargeBinary, nullable=False))


class PreparedUpgrade(msgspec.Struct, kw_only=True):
    """How far it has got. Other releases read this too, so give a new field a default."""

    release: str
    version: int
    """Of the projections."""
    head: Head
    """The log's head at the latest step. A log that lacks this event has been replaced since."""
    position: int = 0
    """The tables hold the events up to here."""
    backup: str | None = None
    """The name of a verified file in the home's backups."""


def blank(connection: sa.Connection, release: str) -> PreparedUpgrade:
    return PreparedUpgrade(release=release, version=VERSION, head=Log(connection).head())


def load(connection: sa.Connection) -> PreparedUpgrade | None:
    if sa.inspect(connection).has_table(_record.name):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(connection.scalar(_record.select()) or b"", type=PreparedUpgrade)
    return None


def save(connection: sa.Connection, preparation: PreparedUpgrade) -> None:
    _record.create(connection, checkfirst=True)
    connection.execute(_record.delete())
    connection.execute(_record.insert().values(record=msgspec.json.encode(preparation)))


def forget(connection: sa.Connection) -> None:
    _record.drop(connection, checkfirst=True)


def why_unusable(connection: sa.Connection, found: PreparedUpgrade, release: str) -> str | None:
    """Why this release cannot go on with the prepared tables."""
    if (found.release, found.version) != (release, VERSION):
        return f"another release ({found.release}) prepared them"
    if not Log(connection).has(found.head):
        return "the log has been replaced since"
    missing = {PREPARED + name for name in LIVE.metadata.tables}.difference(sa.inspect(connection).get_table_names())
    return "some of them are missing" if missing else None


def drop_some(connection: sa.Connection, prefix: str) -> bool:
    """One short step of dropping the tables with this prefix. False if none was left."""
    if names := tables_with_prefix(connection, prefix):
        with backend(connection).holding_no_text(connection):
            backend(connection).drop_gradually(connection, names[0])
    return bool(names)


def drop_all(connection: sa.Connection, prefix: str) -> None:
    """In the caller's transaction, so not beside a running service."""
    with backend(connection).holding_no_text(connection):
        for name in tables_with_prefix(connection, prefix):
            connection.exec_driver_sql(f"DROP TABLE {name}")


def drop_preparation(connection: sa.Connection) -> None:
    forget(connection)
    drop_all(connection, PREPARED)


class PreparedRebuild(Rebuild):
    """Its indexes grow with its tables, and its swap is quick. That may leave the old tables for `drop_some`."""

    prefix: ClassVar = PREPARED

    def _create_tables(self) -> None:
        tables, head = Tables(self.prefix), Log(self._connection).head().position
        # SQLite cannot rename an index, and the old tables keep theirs. No two upgrades start at the same position.
        for index in tables.indexes():
            index.name = sa.quoted_name(f"{str(index.name).removeprefix(self.prefix)}_{head}", None)
        tables.metadata.create_all(self._connection, checkfirst=False)

    def _replace_live_tables(self) -> None:
        connection, live = self._connection, self._live_tables()
        # A rebuild or an upgrade that was killed has left these.
        unfinished = {Rebuild.prefix + name for name in (*live, *LIVE.metadata.tables)}
        for name in (*live, *unfinished.intersection(tables_with_prefix(connection, Rebuild.prefix))):
            backend(connection).drop_or_rename(connection, name, RETIRED + name)
        self._rename_to_live()
