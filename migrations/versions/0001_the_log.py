"""The log, its texts, and the rows that change in place."""

import sqlalchemy as sa
from alembic import op

from eventlog.database import backend

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "events",
        sa.Column("position", serial, primary_key=True, autoincrement=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
    )
    op.create_index("events_by_subject", "events", ["subject", "position"])
    received = sa.text("type = 'trigger.received'")
    op.create_index(
        "one_trigger_for_a_key", "events", ["subject"], unique=True, sqlite_where=received, postgresql_where=received
    )
    for statement in backend(op.get_bind()).append_only("events", "position"):
        op.execute(statement)
    op.create_table(
        "texts",
        sa.Column("id", serial, primary_key=True, autoincrement=False),
        sa.Column("salt", sa.LargeBinary),
        sa.Column("body", sa.LargeBinary),
    )
    op.create_table(
        "attempts",
        sa.Column("effect", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("next_try", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
    )
    op.create_table(
        "cursors",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("cursor", sa.Text),
        sa.Column("caught_up_at", sa.Text),
        sa.Column("error", sa.Text),
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Text, nullable=False),
    )
