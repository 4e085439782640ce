"""Whether the stored projections are those of this release. Every command asks, and most need no fold."""

from typing import Literal

import sqlalchemy as sa

from projections import search_index
from projections.tables import LIVE, VERSION


def projection_status(connection: sa.Connection) -> Literal["current", "outdated", "newer"]:
    """How the stored projections compare with this release's. A missing one counts as outdated."""
    tables = set(sa.inspect(connection).get_table_names())
    rows = connection.execute(LIVE.version.select()).all() if LIVE.version.name in tables else []
    stored = {row.name: row.version for row in rows}
    versions = {stored.get(each.name, 0) if each.name in tables else 0 for each in LIVE}
    if not tables.issuperset(search_index.TABLES):
        versions.add(0)
    return "newer" if max(versions) > VERSION else "current" if versions == {VERSION} else "outdated"
