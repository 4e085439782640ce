"""Posts each new condition that needs a person to the notification URL. No text from outside is included."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

import anyio
import anyio.to_thread
import httpx
import msgspec

from eventlog.net import http
from mandated.home.failures import log_failure, logger
from mandated.home.installation import Installation
from mandated.home.notify_url import check_notify_url, notify_url
from mandated.queries.health import Condition, HostStatus, conditions
from mandated.service.effects.queue import REPLIES
from projections.snapshot import Snapshot

_LOOK_SECONDS: Final = 5
_QUIET_SECONDS: Final = 30
"""The pause after a message, so that an outage makes one long message instead of many."""
_TIMEOUT_SECONDS: Final = 10
_MAX_CONDITIONS: Final = 1_000
_MAX_LINES: Final = 20

_Key = tuple[str, str, int]
ReadHost = Callable[[Snapshot, Installation], HostStatus]


class Undelivered(Exception):
    """The message never holds the URL, which is a secret."""


class Notifier:
    """A file in the home lists what was sent, so a restart repeats nothing. Losing it only repeats a message."""

    def __init__(
        self, installation: Installation, read_host: ReadHost, client: httpx.AsyncClient, url: httpx.URL
    ) -> None:
        self._installation, self._client, self._url = installation, client, url
        self._read_host = read_host
        self._file = installation.home.path / "notified.json"
        self._sent: set[_Key] = set()
        with suppress(OSError, ValueError):
            self._sent = msgspec.json.decode(self._file.read_bytes(), type=set[_Key])

    async def tell(self) -> bool:
        """Send one message with all that is new. Returns whether there was anything."""
        found = await anyio.to_thread.run_sync(self._look)
        current = {(each.kind, each.subject, each.occasion): each for each in found}
        self._remember(self._sent & current.keys())
        new = [condition for key, condition in current.items() if key not in self._sent]
        if new:
            await self._post(new)
            self._remember(set(current))
        return bool(new)

    def _look(self) -> list[Condition]:
        with self._installation.home.snapshot() as state:
            return conditions(state, self._read_host(state, self._installation), _MAX_CONDITIONS)

    def _remember(self, sent: set[_Key]) -> None:
        if sent != self._sent:
            self._sent = sent
            self._file.write_bytes(msgspec.json.encode(sent))

    async def _post(self, new: list[Condition]) -> None:
        try:
            async with self._client.stream("POST", self._url, json=_message(new)) as response:
                if not response.is_success:
                    raise Undelivered(f"it answered {response.status_code}")
        except httpx.HTTPError as error:
            raise Undelivered(f"it could not be reached ({http.describe(error)})") from None


def _message(new: list[Condition]) -> dict[str, object]:
    lines = [f"{each.message} {each.advice}" for each in new[:_MAX_LINES]]
    if rest := len(new) - len(lines):
        lines.append(f"And {rest:,} more. See `mandated status`.")
    return {
        "text": "\n".join(["mandated needs a person:", *lines]),
        "conditions": [
            {"kind": each.kind, "subject": each.subject, "message": each.message, "advice": each.advice} for each in new
        ],
    }


async def watch(installation: Installation, read_host: ReadHost) -> None:
    """Runs until cancelled. Returns at once without a URL."""
    if (url := notify_url(installation)) is None:
        for finding in check_notify_url(installation):
            logger.warning("no notifications will be sent: %s", finding.message)
        return
    async with http.client(seconds=_TIMEOUT_SECONDS) as client:
        notifier, failures = Notifier(installation, read_host, client, url), 0
        # Let the Sources catch up first. Whoever started the service knows that it was down.
        pause: float = _LOOK_SECONDS
        while True:
            await anyio.sleep(pause)
            try:
                pause, failures = _QUIET_SECONDS if await notifier.tell() else _LOOK_SECONDS, 0
            except Exception as error:
                failures += 1
                pause = REPLIES.seconds(failures)
                if isinstance(error, Undelivered):
                    logger.warning("telling the notification URL failed: %s", error)
                else:
                    log_failure("looking for conditions to tell", error)
