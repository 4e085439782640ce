"""The GitHub Source, put together."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

import msgspec

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput, parse
from sources.github import webhooks
from sources.github.reading import Reader
from sources.github.settings import GitHubSettings
from sources.github.threads import find_thread
from sources.port import Delivery, Source


class _Line(msgspec.Struct, frozen=True):
    event: str
    payload: msgspec.Raw


_LINE: Final = msgspec.json.Decoder(_Line)


class GitHubSource(Source):
    def __init__(self, name: str, settings: GitHubSettings, home: Path, environ: Mapping[str, str]) -> None:
        super().__init__(name)
        self._settings = settings
        self._webhook_secret = environ.get(settings.webhook_secret_env or "", "").strip()

    def read(self, record: bytes) -> Sequence[Arrival]:
        line = parse(record, _LINE)
        event = webhooks.decode(line.event, bytes(line.payload))
        return self._arrivals(event, {}) if event else ()

    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        webhooks.verify(self._webhook_secret, headers, body)
        if body.startswith(b"payload="):
            raise BadInput("the webhook sends a form; set its content type to application/json")
        if "x-github-event" not in headers:
            raise BadInput("the header X-GitHub-Event is missing")
        event = webhooks.decode(headers["x-github-event"], body)
        return Delivery(self._arrivals(event, {}) if event else ())

    def _arrivals(self, event: webhooks.Event, heads: Mapping[str, int]) -> Sequence[Arrival]:
        arrivals = webhooks.arrivals_of(event, Reader(self.name, self._settings, event.repository), heads)
        return [arrival for arrival in arrivals if self.listens(arrival.thread)]

    def place(self, thread: str) -> str | None:
        found = find_thread(thread)
        return found.place if found and found.source == self.name else None

    def listens(self, thread: str) -> bool:
        found = find_thread(thread)
        return found is not None and found.source == self.name and self._settings.covers(found.repository)

    def secrets(self) -> Sequence[str]:
        return [self._webhook_secret] if self._webhook_secret else []
