"""The schema of all that cannot be rebuilt, as Alembic revisions. Projections are made by `rebuild`."""

from pathlib import Path
from typing import Final

import sqlalchemy as sa

# Oldest first. Every command checks the schema, and importing Alembic to ask would double its start-up time.
REVISIONS: Final = ("0001", "0002")


def current_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    """Runs inside the caller's transaction, so it is done whole or not at all."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, revision)
