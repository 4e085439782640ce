"""Each database's full-text index. It maps terms to positions in the log, and never cuts a text into words itself."""

from collections.abc import Iterator, Sequence
from typing import Final, Protocol

import sqlalchemy as sa

TABLE: Final = "search_index"
BLOCK: Final = 32_768
"""A query for fewer positions than this costs about as much as one for the whole block."""

Document = tuple[int, str]
"""A position, and its terms with spaces between them."""

Forms = Sequence[str]
"""The spellings of a term. Any one of them is enough."""


class FullText(Protocol):
    def create(self, connection: sa.Connection) -> None: ...

    def add(self, connection: sa.Connection, documents: list[Document]) -> None: ...

    def find(self, connection: sa.Connection, terms: Sequence[Forms], within: range, limit: int) -> list[int]:
        """Positions that have all the terms, in no order."""

    def entries(self, connection: sa.Connection) -> Iterator[tuple[int, str]]:
        """Each position with each of its terms, once."""

    def try_remove(self, connection: sa.Connection, positions: list[int]) -> bool:
        """False if only `clear` would leave nothing of their terms."""

    def clear(self, connection: sa.Connection) -> None: ...


class Fts5(FullText):
    """SQLite's."""

    def create(self, connection: sa.Connection) -> None:
        # With columnsize=0 it would be smaller, but tools that read every table would fail on it.
        options = "content='', detail=none, tokenize=ascii"
        connection.exec_driver_sql(f"CREATE VIRTUAL TABLE {TABLE} USING fts5(terms, {options})")

    def add(self, connection: sa.Connection, documents: list[Document]) -> None:
        connection.exec_driver_sql(f"INSERT INTO {TABLE} (rowid, terms) VALUES (?, ?)", documents)

    def find(self, connection: sa.Connection, terms: Sequence[Forms], within: range, limit: int) -> list[int]:
        sql = f"SELECT rowid FROM {TABLE} WHERE {TABLE} MATCH ? AND rowid >= ? AND rowid < ? LIMIT ?"
        query = " AND ".join('("' + '" OR "'.join(forms) + '")' for forms in terms)
        return list(connection.exec_driver_sql(sql, (query, within.start, within.stop, limit)).scalars().all())

    def entries(self, connection: sa.Connection) -> Iterator[tuple[int, str]]:
        view = f"temp.{TABLE}_entries"
        connection.exec_driver_sql(
            f"CREATE VIRTUAL TABLE IF NOT EXISTS {view} USING fts5vocab(main, {TABLE}, instance)"
        )
        # There are millions, so they come straight from the driver.
        with connection.exec_driver_sql(f"SELECT doc, term FROM {view}") as result:
            while some := result.cursor.fetchmany(10_000):
                yield from some

    def try_remove(self, connection: sa.Connection, positions: list[int]) -> bool:
        """FTS5 deletes a row by writing its terms once more, as markers. They can be turned off only from 3.42 on."""
        return False

    def clear(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"INSERT INTO {TABLE} ({TABLE}) VALUES ('delete-all')")


class TsVector(FullText):
    """PostgreSQL's. Its index reads every row that has a lexeme, so a lexeme is a term with the number of its block."""

    _TERMS_IN_A_ROW: Final = 4_000
    """A tsvector holds a megabyte. A text with more terms gets several rows, each marked with the lexeme `+`."""

    def create(self, connection: sa.Connection) -> None:
        for statement in (
            f"CREATE TABLE {TABLE} (position bigint NOT NULL, terms tsvector NOT NULL)",
            # The planner's statistics would keep words after their redaction.
            f"ALTER TABLE {TABLE} ALTER terms SET STATISTICS 0",
            f"CREATE INDEX {TABLE}_by_term ON {TABLE} USING gin (terms)",
        ):
            connection.exec_driver_sql(statement)

    def add(self, connection: sa.Connection, documents: list[Document]) -> None:
        positions, rows, size = [], [], self._TERMS_IN_A_ROW
        for position, repeated in documents:
            terms, prefix = list(set(repeated.split())), f" {position // BLOCK}:"
            for start in range(0, len(terms), size):
                positions.append(str(position))
                rows.append(prefix.join(["+" if len(terms) > size else "", *terms[start : start + size]]).lstrip())
        connection.exec_driver_sql(
            f"INSERT INTO {TABLE} SELECT position::bigint, array_to_tsvector(string_to_array(terms, ' '))"
            " FROM unnest(string_to_array(%s, ','), string_to_array(%s, ',')) AS given (position, terms)",
            (",".join(positions), ",".join(rows)),
        )
        # Every search would read through the entries that wait to be merged into the index.
        connection.exec_driver_sql(f"SELECT gin_clean_pending_list('{TABLE}_by_term')")

    def find(self, connection: sa.Connection, terms: Sequence[Forms], within: range, limit: int) -> list[int]:
        blocks = range(within.start // BLOCK, (within.stop - 1) // BLOCK + 1)
        each = [" | ".join(f"'{block}:{form}'" for block in blocks for form in forms) for forms in terms]
        query = " & ".join(f"({one})" for one in each)
        if len(terms) > 1:
            query += f" | '+' & ({' | '.join(each)})"
        has_all = " AND ".join(["bool_or(terms @@ %s::tsquery)"] * len(terms))
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        found = connection.exec_driver_sql(
            f"SELECT position FROM {TABLE} WHERE terms @@ %s::tsquery AND position >= %s AND position < %s"
            f" GROUP BY position HAVING {has_all} LIMIT %s",
            (query, within.start, within.stop, *each, limit),
        )
        return list(found.scalars().all())

    def entries(self, connection: sa.Connection) -> Iterator[tuple[int, str]]:
        sql = sa.text(f"SELECT position, tsvector_to_array(terms) FROM {TABLE}").execution_options(yield_per=1_000)
        for position, lexemes in connection.execute(sql):
            yield from ((position, each.removeprefix(f"{position // BLOCK}:")) for each in lexemes if each != "+")

    def try_remove(self, connection: sa.Connection, positions: list[int]) -> bool:
        connection.exec_driver_sql(f"DELETE FROM {TABLE} WHERE position = ANY(%s)", (positions,))
        return True

    def clear(self, connection: sa.Connection) -> None:
        # After a TRUNCATE, a reader that began earlier would find nothing.
        connection.exec_driver_sql(f"DELETE FROM {TABLE}")
