"""The log's schema, as Alembic revisions."""
