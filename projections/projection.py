"""How one kind of record is kept in a table: what queries need in columns, and the other fields packed in `rest`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import Any, Final, Generic, TypeVar

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple

from eventlog.batches import batches
from eventlog.database import Row
from eventlog.database.bulk import driver_rows, insert_rows, upsert_rows
from eventlog.schema import Serial
from eventlog.store import PAGE
from projections.records import Record

R = TypeVar("R", bound=Record)

_pack: Final = msgspec.msgpack.Encoder().encode


class DamagedRecord(Exception):
    """A row was changed from outside, and holds no record."""


class RecordChanges(msgspec.Struct, Generic[R]):
    added: list[R]
    changed: list[R]
    removed: list[str | int]


class Projection(Generic[R]):
    """A table of records. Its first column is the primary key, and `key` is what folds look a record up by.

    A column holds the record's field or property of that name. If `only_changes` names some, the others never change,
    so an update writes neither them nor their indexes.
    """

    def __init__(
        self,
        name: str,
        record: type[R],
        new_table: Callable[..., sa.Table],
        columns: Mapping[str, Any],
        key: str | None = None,
        only_changes: Collection[str] = (),
    ) -> None:
        first = next(iter(columns))
        self.name, self.record, self.key = name, record, key or first
        self.table = new_table(
            name,
            *(
                sa.Column(column, kind, primary_key=column == first, unique=column == key, autoincrement=False)
                for column, kind in columns.items()
            ),
            sa.Column("rest", sa.LargeBinary, nullable=False),
            sqlite_with_rowid=columns[first] is Serial,
        )
        self.c = self.table.c
        self.key_of: Callable[[R], Any] = attrgetter(self.key)
        self._all = list(columns)
        self._changing = [name for name in columns if name in (first, *only_changes)] if only_changes else self._all
        # SQLite would give a flag back as a number, so flags are packed too.
        fields = record.__struct_fields__
        self._in_columns = [field for field in fields if field in columns and columns[field] is not sa.Boolean]
        self._packed = [field for field in fields if field not in self._in_columns]

    @cached_property
    def select(self) -> sa.Select[*Row]:
        """The columns that `decode` takes."""
        return sa.select(*(self.c[column] for column in (*self._in_columns, "rest")))

    def write(self, connection: sa.Connection, changes: RecordChanges[R]) -> None:
        if changes.added:
            insert_rows(connection, self.table, self._rows(changes.added, self._all))
        if changes.changed:
            upsert_rows(connection, self.table, self._rows(changes.changed, self._changing), [*self._changing, "rest"])
        for chunk in batches(changes.removed, PAGE):
            connection.execute(self.table.delete().where(self.c[self.key].in_(chunk)))

    @cached_property
    def decode(self) -> Callable[[Row], R]:
        types = {field.name: field.type for field in msgspec.structs.fields(self.record)}
        unpack = msgspec.msgpack.Decoder(tuple.__class_getitem__(tuple(map(types.get, self._packed)))).decode
        record, in_order = self.record, _picker(list(types), [*self._in_columns, "rest", *self._packed])

        def decode(row: Row) -> R:
            try:
                return record(*in_order(row + unpack(row[-1])))
            except (msgspec.DecodeError, TypeError, AttributeError):
                raise DamagedRecord(f"a row of the {self.name} cannot be read; run `mandated rebuild`") from None

        return decode

    def read(
        self, connection: sa.Connection, query: sa.Select[*Row], parameters: Mapping[str, Any] | None = None
    ) -> list[R]:
        """Run a query that is built on `select`."""
        return list(map(self.decode, driver_rows(connection, query, parameters)))

    @cached_property
    def unpack_changes(self) -> Callable[[msgspec.Raw], RecordChanges[R]]:
        """For changes that another process sent as MessagePack."""
        return msgspec.msgpack.Decoder(RecordChanges[self.record]).decode  # type: ignore[name-defined]

    def _rows(self, records: list[R], columns: list[str]) -> list[Row]:
        rests = self._rests(records)
        return list(zip(*(map(attrgetter(column), records) for column in columns), rests, strict=True))

    def _rests(self, records: list[R]) -> Iterable[bytes]:
        return map(_pack, map(self._packed_of, map(astuple, records)))

    @cached_property
    def _packed_of(self) -> Callable[[Row], Row]:
        return _picker(self._packed, self.record.__struct_fields__)


class KeyedProjection(Projection[R]):
    """For records that are only looked up by key. That is its one column, and `rest` has every field."""

    @cached_property
    def select(self) -> sa.Select[*Row]:
        return sa.select(self.c.rest)

    @cached_property
    def decode(self) -> Callable[[Row], R]:
        unpack = msgspec.msgpack.Decoder(self.record).decode
        return lambda row: unpack(row[0])

    def _rests(self, records: list[R]) -> Iterable[bytes]:
        return map(_pack, records)


def _picker(wanted: Sequence[str], given: Sequence[str]) -> Callable[[Row], Row]:
    """From values that have the `given` names, it picks the `wanted` ones."""
    places = [given.index(name) for name in wanted]
    return itemgetter(*places) if len(places) > 1 else lambda values: tuple(values[place] for place in places)
