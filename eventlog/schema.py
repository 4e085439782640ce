"""The tables that cannot be rebuilt: the log and its texts."""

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
    sa.Index(
        "one_trigger_for_a_key",
        "subject",
        unique=True,
        sqlite_where=sa.text("type = 'trigger.received'"),
        postgresql_where=sa.text("type = 'trigger.received'"),
    ),
)

# Bodies are UTF-8 bytes because text may hold NUL. Redaction empties a row and keeps its id.
texts: Final = sa.Table(
    "texts",
    metadata,
    sa.Column("id", Serial, primary_key=True, autoincrement=False),
    sa.Column("salt", sa.LargeBinary),
    sa.Column("body", sa.LargeBinary),
)
