"""The only rows that are not folded from the log. Losing one repeats no work and grants nothing."""

from typing import Final

import sqlalchemy as sa

from eventlog.schema import metadata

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
