"""The tables that cannot be rebuilt: the log, its texts, and the few rows that change in place."""

from typing import Final

import sqlalchemy as sa

# On SQLite only a key of exactly this type is the row id.
Serial: Final = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

metadata: Final = sa.MetaData()

events: Final = sa.Table(
    "events",
    metadata,
    sa.Column("position", Serial, primary_key=True, autoincrement=False),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("at", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Index("events_by_subject", "subject", "position"),
)


@sa.event.listens_for(events, "after_create")
def _create_partial_index(table: sa.Table, connection: sa.Connection, **_: object) -> None:
    """As a `sa.Index`, it would make every command import the dialects of both databases."""
    connection.exec_driver_sql(
        "CREATE UNIQUE INDEX one_trigger_for_a_key ON events (subject) WHERE type = 'trigger.received'"
    )


# Bodies are UTF-8 bytes because text may hold NUL. Redaction empties a row and keeps its id.
texts: Final = sa.Table(
    "texts",
    metadata,
    sa.Column("id", Serial, primary_key=True, autoincrement=False),
    sa.Column("salt", sa.LargeBinary),
    sa.Column("body", sa.LargeBinary),
)

# Losing a row of the tables below repeats no work and grants nothing.
attempts: Final = sa.Table(
    "attempts",
    metadata,
    sa.Column("effect", sa.Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("next_try", sa.Text, nullable=False),
    sa.Column("error", sa.Text),
)

cursors: Final = sa.Table(
    "cursors",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("cursor", sa.Text),
    sa.Column("caught_up_at", sa.Text),
    sa.Column("error", sa.Text),
)

tokens: Final = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", sa.Text, nullable=False),
)

sessions: Final = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires_at", sa.Text, nullable=False),
    sa.Column("sealed", sa.Text, nullable=False),
)
