"""A token's role is read from the log, so its row holds none. The panel's sessions get a table."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    rows = op.get_bind().execute(sa.text("SELECT name, digest, created_at FROM tokens")).mappings().all()
    # SQLite drops a column only from version 3.35 on.
    op.drop_table("tokens")
    tokens = op.create_table(
        "tokens",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Text, nullable=False),
    )
    op.bulk_insert(tokens, [dict(row) for row in rows])
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
    )
