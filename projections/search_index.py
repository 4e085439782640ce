"""Keeping the full-text index of the Triggers' texts.

No fold writes it, because folds read no texts and intake must stay quick. It is filled in batches, oldest first, and a
search reads the texts that it does not have yet.
"""

from array import array
from collections.abc import Iterable
from functools import reduce
from itertools import compress, count
from operator import xor
from typing import Final, NamedTuple

import sqlalchemy as sa

from eventlog import search_words
from eventlog.batches import batches
from eventlog.database import backend, full_text
from eventlog.database.bulk import driver_rows
from eventlog.schema import texts
from eventlog.store import PAGE, Log
from projections.tables import LIVE

_BATCH_ROWS: Final = 1_000
_BATCH_BYTES: Final = 400_000

_progress: Final = sa.Table(
    "search_progress",
    sa.MetaData(),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("through", sa.BigInteger, nullable=False),
)
TABLES: Final = (full_text.TABLE, _progress.name)

_trigger: Final = LIVE.triggers.c
_THROUGH: Final = sa.select(_progress.c.through).where(_progress.c.version == search_words.VERSION)
_NEXT: Final = (
    sa.select(_trigger.position, _trigger.text, sa.func.length(texts.c.body))
    .outerjoin_from(LIVE.triggers.table, texts, texts.c.id == _trigger.text)
    .where(_trigger.position > sa.bindparam("after"))
    .order_by(_trigger.position)
    .limit(_BATCH_ROWS)
)


def create_if_missing(connection: sa.Connection) -> None:
    """A rebuild keeps the index. It holds only positions and words, which no fold can change."""
    if all(map(sa.inspect(connection).has_table, TABLES)) and connection.scalar(_THROUGH) is not None:
        return
    for name in TABLES:
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {name}")
    backend(connection).full_text.create(connection)
    _progress.create(connection)
    start_again(connection)


def indexed_through(connection: sa.Connection) -> int:
    """The position of the last Trigger that the index has."""
    return connection.scalar(_THROUGH) or 0


def index_batch(connection: sa.Connection) -> bool:
    """Returns whether more Triggers may be waiting."""
    if (through := connection.scalar(_THROUGH)) is None:
        start_again(connection)
    batch = _batch_after(connection, through or 0)
    if batch.documents:
        backend(connection).full_text.add(connection, batch.documents)
    if batch.through:
        connection.execute(_progress.update().values(through=batch.through))
    return batch.more


class _Batch(NamedTuple):
    documents: list[full_text.Document]
    through: int
    """0 if no Trigger was left."""
    more: bool


def _batch_after(connection: sa.Connection, after: int) -> _Batch:
    waiting, batch, size = driver_rows(connection, _NEXT, {"after": after}), {}, 0
    for position, text, length in waiting:
        batch[position] = text
        if (size := size + (length or 0)) > _BATCH_BYTES:
            break
    bodies = Log(connection).texts(batch.values())
    documents = [(position, search_words.terms_of(bodies[id])) for position, id in batch.items() if id in bodies]
    return _Batch(documents, max(batch, default=0), len(batch) < len(waiting) or len(waiting) == _BATCH_ROWS)


def wrong_positions(connection: sa.Connection) -> list[int]:
    """Where the index has other terms than the text. Checksums are compared, so that no word stays in memory."""
    if not (through := indexed_through(connection)):
        return []
    after, sums, beyond = 0, array("q", [0]) * (min(through, Log(connection).head().position) + 1), set()
    for position, term in backend(connection).full_text.entries(connection):
        if 0 <= position < len(sums):
            sums[position] ^= hash(term)
        else:
            beyond.add(position)
    while after < through and (batch := _batch_after(connection, after)).through:
        for position, terms in batch.documents:
            if position < len(sums):
                sums[position] = reduce(xor, map(hash, set(terms.split())), sums[position])
        after = batch.through
    return sorted(beyond.union(compress(count(), sums)))


def index_all(connection: sa.Connection) -> None:
    while index_batch(connection):
        pass


def forget(connection: sa.Connection, text_ids: Iterable[int]) -> None:
    """Take the words of these texts out of the index. That may empty it, so fill it again afterwards."""
    queries = (sa.select(_trigger.position).where(_trigger.text.in_(chunk)) for chunk in batches(text_ids, PAGE))
    positions = [position for query in queries for position in connection.scalars(query)]
    if positions and not backend(connection).full_text.try_remove(connection, positions):
        start_again(connection)


def start_again(connection: sa.Connection) -> None:
    backend(connection).full_text.clear(connection)
    connection.execute(_progress.delete())
    connection.execute(_progress.insert().values(version=search_words.VERSION, through=0))
