"""PostgreSQL: one active writer under an advisory lock, and any number of readers."""

from collections.abc import Sequence
from typing import Any, Final

import sqlalchemy as sa

from eventlog.database import Backend, Role, Row
from eventlog.database.full_text import TABLE, TsVector
from eventlog.untrusted import BadInput

_LOCK: Final = int.from_bytes(b"mandated")
_LOCKS: Final = {"writer": _LOCK, "upgrade": _LOCK + 1}
_GUARD: Final = "alembic_version"
"""A table that a rebuild never replaces, so its lock can stand for all of them."""

_CONNECTION: Final = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "client_encoding": "utf8"}
_LOCK_TIMEOUT: Final = "lock_timeout = 30000"
# Connection failed, read-only server, out of resources, lock not available, cancelled or shut down, I/O error.
_CANNOT_WRITE: Final = ("08", "25006", "53", "55P03", "57", "58")
_WRITER_SETTINGS: Final = (
    _LOCK_TIMEOUT,
    # The server drops a writer that has vanished, and with it the lock.
    "tcp_keepalives_idle = 4",
    "tcp_keepalives_interval = 2",
    "tcp_keepalives_count = 3",
    # Every query here has an index, and the statistics of a table that is being filled say it is empty.
    "enable_seqscan = off",
    "jit = off",
)
_TYPE_NAMES: Final[dict[type, str]] = {
    sa.BigInteger: "int8",
    sa.Integer: "int4",
    sa.Double: "float8",
    sa.Boolean: "bool",
    sa.Text: "text",
    sa.LargeBinary: "bytea",
}


class PostgreSQL(Backend):
    full_text = TsVector()
    # psycopg parses a long statement again for each call.
    statement_sizes = (64, 16)

    def connect(self, url: sa.URL, *, writer: bool) -> sa.Engine:
        try:
            engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={name: value for name, value in _CONNECTION.items() if name not in url.query},
                isolation_level="READ COMMITTED" if writer else "REPEATABLE READ",
                paramstyle="format",
                pool_pre_ping=not writer,
                hide_parameters=True,
                max_overflow=-1,
            )
        except ImportError:
            raise BadInput("PostgreSQL needs the extra `postgres`; install mandated with it") from None

        @sa.event.listens_for(engine, "connect")
        def configure(connection: sa.engine.interfaces.DBAPIConnection, _: object) -> None:
            cursor = connection.cursor()
            for setting in _WRITER_SETTINGS if writer else (_LOCK_TIMEOUT, "jit = off"):
                cursor.execute(f"SET {setting}")
            # Nothing is acknowledged before it is durable, whatever the server's default.
            cursor.execute(
                "SELECT set_config('synchronous_commit', 'on', false)"
                " WHERE current_setting('synchronous_commit') = 'off'"
            )
            connection.commit()

        # Run from here, its errors are handled like those of any other statement.
        @sa.event.listens_for(engine, "do_executemany")
        def copy(
            cursor: Any, sql: str, rows: Sequence[Row], context: sa.engine.default.DefaultExecutionContext
        ) -> bool:
            if types := context.execution_options.get("copy_types"):
                with cursor.copy(sql) as stream:
                    stream.set_types(types)
                    for row in rows:
                        stream.write_row(row)
            return bool(types)

        return engine

    def try_lock(self, connection: sa.Connection, role: Role = "writer") -> bool:
        with connection.begin():
            return bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_LOCKS[role]))))

    def give_up_lock_if_silent(self, connection: sa.Connection, seconds: int) -> None:
        for setting in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
            connection.exec_driver_sql(f"SET {setting} = {seconds * 1000}")

    def cannot_write(self, error: Exception) -> bool:
        if not isinstance(error, sa.exc.DBAPIError):
            return False
        return error.connection_invalidated or str(getattr(error.orig, "sqlstate", "")).startswith(_CANNOT_WRITE)

    def is_locked_elsewhere(self, connection: sa.Connection) -> bool:
        held = connection.exec_driver_sql(
            "SELECT 1 FROM pg_locks JOIN pg_database ON pg_database.oid = database"
            " WHERE locktype = 'advisory' AND granted AND datname = current_database()"
            f" AND classid = {_LOCK >> 32} AND objid = {_LOCK & 0xFFFFFFFF}"
        )
        return held.first() is not None

    def append_only(self, table: str, key: str) -> list[str]:
        return [
            f"CREATE OR REPLACE FUNCTION {table}_refuse() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN RAISE EXCEPTION '{table} is append-only'; END $$",
            f"CREATE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}"
            f" FOR EACH STATEMENT EXECUTE FUNCTION {table}_refuse()",
        ]

    def as_text(self, utf8: sa.ColumnElement[bytes]) -> sa.ColumnElement[str]:
        """Text cannot hold NUL here, so it reads as U+FFFD."""
        func = sa.func
        spaced = func.regexp_replace(func.encode(utf8, "hex"), "(..)", sa.literal_column(r"E'\\1 '"), "g")
        without_nul = func.decode(func.replace(spaced, "00 ", "efbfbd"), "hex")
        has_nul = func.position(sa.literal_column("decode('00', 'hex')").op("IN")(utf8)) > 0
        return func.convert_from(sa.case((has_nul, without_nul), else_=utf8), "UTF8", type_=sa.Text)

    def one_of(self, keys: list[Any]) -> tuple[str, tuple[Any, ...]]:
        return "= ANY(%s)", (keys,)

    def hold_projections(self, connection: sa.Connection) -> None:
        # LOCK takes no snapshot, so the reader's begins only once a swap that is under way has been committed.
        connection.exec_driver_sql(f"LOCK TABLE {_GUARD} IN ACCESS SHARE MODE")

    def try_swap_projections(self, connection: sa.Connection) -> bool:
        try:
            with connection.begin_nested():
                connection.exec_driver_sql("SET LOCAL lock_timeout = 300")
                connection.exec_driver_sql(f"LOCK TABLE {_GUARD} IN ACCESS EXCLUSIVE MODE")
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        except sa.exc.OperationalError:
            if connection.invalidated:
                raise
            return False
        return True

    def scrub(self, connection: sa.Connection, table: sa.Table) -> bool:
        """VACUUM FULL rewrites the table and the search index. A client cannot erase the server's WAL or archives."""
        connection.execution_options(isolation_level="AUTOCOMMIT")
        try:
            connection.exec_driver_sql("SET lock_timeout = 1000")
            has_index = sa.inspect(connection).has_table(TABLE)
            connection.exec_driver_sql(f"VACUUM FULL {table.name}" + (f", {TABLE}" if has_index else ""))
        except sa.exc.OperationalError:
            if connection.invalidated:
                raise
            return False
        finally:
            connection.exec_driver_sql(f"SET {_LOCK_TIMEOUT}")
            connection.rollback()
            connection.execution_options(isolation_level="READ COMMITTED")
        return True

    def try_copy(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> bool:
        """In the binary format, since an error in the text format would quote the row."""
        quote = connection.dialect.identifier_preparer.quote
        sql = f"COPY {quote(table.name)} ({', '.join(map(quote, table.c.keys()))}) FROM STDIN (FORMAT BINARY)"
        # A reflected table has subclasses of these types.
        types = [next(filter(None, map(_TYPE_NAMES.get, type(column.type).__mro__))) for column in table.c]
        connection.exec_driver_sql(sql, rows, execution_options={"copy_types": types})
        return True


BACKEND: Final = PostgreSQL()
