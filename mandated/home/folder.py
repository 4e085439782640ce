"""The home: the folder that holds an installation's files and opens its log."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

import migrations
from eventlog.database import backend, connect, connected
from eventlog.instants import Instant
from eventlog.store import Head, Log
from eventlog.untrusted import BadInput
from mandated.home.config import Config
from mandated.home.restore_journal import recover
from mandated.home.toml_files import parse_toml, read_text
from projections.snapshot import Snapshot
from projections.status import projection_status


class NotReady(Exception):
    """The command cannot run in the home's present state. The message says what to do."""


class LockLost(NotReady):
    def __init__(self) -> None:
        super().__init__("the connection to the database was lost, and with it the right to write")


def default_home() -> Path:
    if named := os.environ.get("MANDATED_HOME"):
        return Path(named)
    from platformdirs import user_state_path

    return user_state_path("mandated")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.config_file = self.path / "mandated.toml"
        self.policy_file = self.path / "policy.toml"
        self.key_file = self.path / "signing.key"
        self.socket = self.path / "service.sock"

    @cached_property
    def config(self) -> Config:
        if not self.config_file.exists():
            raise NotReady(f"there is no home at {self.path}; run `mandated init`, or name one with --home")
        return parse_toml(read_text(self.config_file), Config, str(self.config_file))

    @cached_property
    def database(self) -> sa.URL:
        return self.database_at(self.config.database, f"{self.config_file}: database")

    def database_at(self, text: str, origin: str) -> sa.URL:
        """Parse a database URL. A file's path is relative to the home. The error omits the URL, for its password."""
        with suppress(sa.exc.ArgumentError, ValueError):
            url = sa.make_url(text)
            if url.drivername in ("postgresql", "postgres", "postgresql+psycopg"):
                return url.set(drivername="postgresql")
            if url.drivername == "sqlite" and url.database and url.database != ":memory:":
                return url.set(database=str(self.path / url.database))
        raise BadInput(f"{origin}: must be a URL such as sqlite:///mandated.db or postgresql://user@host/name")

    @property
    def database_file(self) -> Path | None:
        """None if the log is on a server."""
        return Path(str(self.database.database)) if self.database.drivername == "sqlite" else None

    def has_event(self, event: Head) -> bool:
        # Unlike a reader's snapshot, a writer's connection waits for a commit that is under way, and then sees it.
        with connected(connect(self.database, writer=True)) as connection:
            return bool(migrations.current_revision(connection)) and Log(connection).has(event)

    def require_log(self) -> None:
        recover(self.path, self.has_event)
        if self.database_file and not self.database_file.exists():
            raise NotReady(f"there is no log at {self.database_file}; run `mandated init`")

    def engine(self, *, writer: bool = False) -> sa.Engine:
        self.require_log()
        return connect(self.database, writer=writer)

    @cached_property
    def _readers(self) -> sa.Engine:
        engine = self.engine()
        with engine.connect() as connection:
            require_schema(connection)
        return engine

    @contextmanager
    def log(self) -> Iterator[Log]:
        """The current log. It can be read even if the projections are missing or out of date."""
        with self._readers.connect() as connection:
            yield Log(connection)

    @contextmanager
    def snapshot(
        self,
        at: int | Instant | None = None,
        progress: Callable[[int], None] = lambda _: None,
        ticket: str | None = None,
    ) -> Iterator[Snapshot]:
        """One consistent view of the present, or of an earlier position or time. It never blocks the writer.

        With `ticket`, a view of the past is much faster to make, and is good only for showing that Ticket.
        """
        with self.log() as log:
            if at is None or ticket:
                backend(log.connection).hold_projections(log.connection)
            if at is None:
                require_projections(log.connection)
                yield Snapshot(log.connection)
                return
            # Only the past needs the folds.
            from projections.replay import past
            from projections.ticket_past import ticket_past

            position, head = at if isinstance(at, int) else log.position_at(at), log.head().position
            if position > head:
                raise BadInput(f"the log ends at position {head}")
            if ticket and projection_status(log.connection) == "current":
                with ticket_past(log.connection, ticket, position) as state:
                    if state:
                        yield state
                        return
            with past(log.connection, position, progress) as tables:
                yield Snapshot(log.connection, tables, through=position)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def close(self) -> None:
        if readers := vars(self).pop("_readers", None):
            readers.dispose()


def known_revision(connection: sa.Connection) -> str:
    """The schema's revision, which may be an older release's."""
    revision = migrations.current_revision(connection)
    if revision is None:
        raise NotReady("the database holds no log; run `mandated init`")
    if revision not in migrations.REVISIONS:
        raise NotReady("a newer release of mandated wrote this database; install that release")
    return revision


def require_schema(connection: sa.Connection) -> None:
    if known_revision(connection) != migrations.REVISIONS[-1]:
        raise NotReady("the database is from an older release; run `mandated upgrade`")


def require_not_newer(connection: sa.Connection) -> None:
    """Refuse to replace projections that a newer release built."""
    if projection_status(connection) == "newer":
        require_projections(connection)


def require_projections(connection: sa.Connection) -> None:
    status = projection_status(connection)
    if status == "newer":
        raise NotReady("a newer release of mandated built these projections; install that release")
    if status == "outdated":
        raise NotReady("the projections are missing or out of date; run `mandated rebuild`")
