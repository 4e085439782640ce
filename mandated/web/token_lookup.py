"""Looks up whose a token is. Neither a flood of wrong tokens nor a failed database may block a stop."""

from typing import Final

import anyio
import anyio.to_thread

from mandated.commands import tokens
from mandated.home.failures import explain, log_failure
from mandated.home.folder import Home, NotReady

_REFRESH_SECONDS: Final = 2
_LOOK_UP_SECONDS: Final = 10
_URGENT_SECONDS: Final = 2
_UNKNOWN_WAITING: Final = 100


class TokenLookup:
    def __init__(self, home: Home) -> None:
        self.database_error: str | None = None
        """Why the database could not be read at the last try."""
        self._home = home
        self._last_seen: dict[str, tokens.Holder] = {}
        self._known_pool, self._unknown_pool = anyio.CapacityLimiter(4), anyio.CapacityLimiter(1)

    async def of(self, token: str, *, urgent: bool) -> tokens.Holder | None:
        """Looked up every time, so that revoking takes effect at once.

        While the database cannot be read, an `urgent` request uses the tokens that were last read.
        """

        def look_up() -> tokens.Holder | None:
            with self._home.log() as log:
                return tokens.holder_of(log.connection, token)

        known = self._last_seen.get(tokens.digest_of(token))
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

    async def keep_fresh(self) -> None:
        def read() -> dict[str, tokens.Holder]:
            with self._home.log() as log:
                return {each.digest: tokens.Holder(each.name, each.role) for each in tokens.working(log.connection)}

        while True:
            try:
                self._last_seen = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
            except Exception as error:
                self.database_error = explain(error) or log_failure("reading the tokens", error)
            await anyio.sleep(_REFRESH_SECONDS)
