"""Looks up whose a token or a session is. Neither a flood of wrong ones nor a failed database may block a stop."""

from collections.abc import Callable
from functools import partial
from typing import Final

import anyio
import anyio.to_thread
import sqlalchemy as sa

from eventlog.database import connected
from mandated.commands.tokens import Holder, digest_of, holder_of, working
from mandated.engine.state import Person
from mandated.home.clock import wall_clock
from mandated.home.failures import explain, log_failure
from mandated.home.folder import NotReady
from mandated.home.installation import Installation
from mandated.web.sessions import AccountSession, TokenSession, seal, unseal
from projections.queries import session_rows
from projections.queries.session_rows import SessionRow

_REFRESH_SECONDS: Final = 2
_LOOK_UP_SECONDS: Final = 10
_URGENT_SECONDS: Final = 2
_UNKNOWN_WAITING: Final = 100
_MOST_UNSAVED: Final = 1_000


class Holders:
    """Each is looked up every time, so that revoking and signing out take effect at once.

    While the database cannot be read, an `urgent` request uses the tokens and sessions that were last read.
    """

    def __init__(self, installation: Installation) -> None:
        self.database_error: str | None = None
        """Why the database could not be read at the last try."""
        self._installation, self._home = installation, installation.home
        self._tokens: dict[str, Holder] = {}
        self._sessions: dict[str, SessionRow] = {}
        self._unsaved: dict[str, SessionRow] = {}
        """Sessions that began while the database took no writes. They last until this process ends."""
        self._known_pool, self._unknown_pool, self._write_pool = map(anyio.CapacityLimiter, (4, 1, 1))

    async def of_token(self, token: str, *, urgent: bool = False) -> Holder | None:
        return await self._look_up(partial(holder_of, token=token), self._last_holder_of(token), urgent)

    async def of_session(self, secret: str, *, urgent: bool = False) -> Holder | None:
        if not secret:
            return None
        digest = digest_of(secret)

        def read(connection: sa.Connection) -> Holder | None:
            row = self._unsaved.get(digest) or session_rows.find(connection, digest)
            return self._open(row, secret, partial(holder_of, connection))

        last_seen = self._unsaved.get(digest) or self._sessions.get(digest)
        return await self._look_up(read, self._open(last_seen, secret, self._last_holder_of), urgent)

    async def begin_session(self, secret: str, session: TokenSession | AccountSession) -> None:
        if isinstance(session, TokenSession):
            holder, sealed = session.token, seal(session, secret)
        else:
            holder, sealed = session.account, seal(session, secret, *self._provider_secrets())
        row = SessionRow(digest_of(secret), digest_of(f"holder {holder}"), session.expires_at, sealed)
        try:
            await self._write(partial(session_rows.add, row=row, now=wall_clock()))
        except Exception as error:
            # A full disk is just when someone needs the panel.
            if len(self._unsaved) >= _MOST_UNSAVED:
                raise
            log_failure("saving a session", error)
            self._unsaved[row.digest] = row

    async def end_session(self, secret: str) -> None:
        digest = digest_of(secret)
        self._unsaved.pop(digest, None)
        await self._write(partial(session_rows.delete, digest=digest))
        self._sessions.pop(digest, None)

    async def keep_fresh(self) -> None:
        def read() -> tuple[dict[str, Holder], dict[str, SessionRow]]:
            with self._home.log() as log:
                tokens, rows = working(log.connection), session_rows.unexpired(log.connection, wall_clock())
                return {each.digest: each.holder for each in tokens}, {row.digest: row for row in rows}

        while True:
            try:
                self._tokens, self._sessions = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
            except Exception as error:
                self.database_error = explain(error) or log_failure("reading the tokens", error)
            await anyio.sleep(_REFRESH_SECONDS)

    def _last_holder_of(self, token: str) -> Holder | None:
        holder = self._tokens.get(digest_of(token))
        return None if holder is None or holder.expired else holder

    def _open(self, row: SessionRow | None, secret: str, of_token: Callable[[str], Holder | None]) -> Holder | None:
        if row is None:
            return None
        if by_token := unseal(row.sealed, TokenSession, secret):
            return of_token(by_token.token)
        oidc, secrets = self._installation.config.server.oidc, self._provider_secrets()
        session = unseal(row.sealed, AccountSession, secret, *secrets) if all(secrets) else None
        if oidc is None or session is None or (role := oidc.roles.role_of(session.groups)) is None:
            return None
        person = Person(session.name, kind="account", account=session.account)
        return Holder(session.name, role, person, session.expires_at)

    def _provider_secrets(self) -> tuple[str, str]:
        """Another provider, or another client secret, ends every account's session."""
        oidc = self._installation.config.server.oidc
        return (oidc.issuer, self._installation.environ.get(oidc.client_secret_env, "")) if oidc else ("", "")

    async def _look_up(
        self, read: Callable[[sa.Connection], Holder | None], known: Holder | None, urgent: bool
    ) -> Holder | None:
        def look_up() -> Holder | None:
            with self._home.log() as log:
                return read(log.connection)

        pool = self._known_pool if known else self._unknown_pool
        if not known and pool.statistics().tasks_waiting >= _UNKNOWN_WAITING:
            raise NotReady("too many requests with unknown tokens are waiting")
        try:
            with anyio.move_on_after(_URGENT_SECONDS if urgent and known else _LOOK_UP_SECONDS):
                holder = await anyio.to_thread.run_sync(look_up, limiter=pool, abandon_on_cancel=True)
                self.database_error = None
                return holder
            raise NotReady("the database does not answer")
        except Exception as error:
            if not (urgent and known):
                raise
            self.database_error = explain(error) or log_failure("looking up a token", error)
            return known

    async def _write(self, change: Callable[[sa.Connection], None]) -> None:
        """Sessions are not in the log, so this needs no writer and works on a standby too."""

        def write() -> None:
            with connected(self._home.engine(writer=True)) as connection, connection.begin():
                change(connection)

        with anyio.move_on_after(_LOOK_UP_SECONDS):
            return await anyio.to_thread.run_sync(write, limiter=self._write_pool, abandon_on_cancel=True)
        raise NotReady("the database takes no writes")
