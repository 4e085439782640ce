"""The GitHub Source. Modules that need the network are imported on first use, so reading a file starts fast."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Final

import anyio.to_thread
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.findings import Finding
from eventlog.untrusted import BadInput, parse
from sources.configuration import secret_in
from sources.github import webhooks
from sources.github.config import GitHubConfig
from sources.github.credentials import find_credentials
from sources.github.threads import find_thread, parse_thread
from sources.github.translation import Translator
from sources.github.webhooks import WebhookEvent
from sources.port import Channel, Delivery, Forge, Intake, Later, Source, SourceError

if TYPE_CHECKING:
    from sources.github.client import Client

# GitHub waits ten seconds for the answer to a webhook.
_LOOKUP_SECONDS: Final = 5
_SHORT_TEXT: Final = 1_000


class _Line(msgspec.Struct, frozen=True):
    event: str
    payload: msgspec.Raw


class GitHubSource(Source):
    def __init__(self, name: str, settings: GitHubConfig, home: Path, environ: Mapping[str, str]) -> None:
        super().__init__(name)
        self._settings = settings
        self._webhook_secret = secret_in(environ, settings.webhook_secret_env)
        self._credentials = find_credentials(settings, home, environ)
        self._intake: Intake | None = None
        self._renamed: set[str] = set()

    @cached_property
    def _client(self) -> "Client | None":
        if self._credentials is None:
            return None
        from sources.github.client import Client

        return Client(self._settings, self._credentials)

    @cached_property
    def channel(self) -> Channel | None:  # type: ignore[override]
        if self._client is None:
            return None
        from sources.github.channel import GitHubChannel

        return GitHubChannel(self._client)

    @cached_property
    def forge(self) -> Forge | None:  # type: ignore[override]
        if self._client is None:
            return None
        from sources.github.forge import GitHubForge

        return GitHubForge(self.name, self._client)

    def read(self, record: bytes) -> Sequence[Arrival]:
        line = parse(record, _Line)
        event = webhooks.decode(line.event, bytes(line.payload))
        return self._arrivals(event, {}) if event else ()

    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        webhooks.verify(self._webhook_secret, headers, body)
        if body.startswith(b"payload="):
            raise BadInput("the webhook sends a form; set its content type to application/json")
        if "x-github-event" not in headers:
            raise BadInput("the header X-GitHub-Event is missing")
        if (event := webhooks.decode(headers["x-github-event"], body)) is None:
            return Delivery()
        if not (event.issue or event.pull_request):
            return Delivery(await self._failures(event))
        # Long hostile Markdown can take the parser a second or two. For a short text the thread would cost more.
        short = event.characters <= _SHORT_TEXT
        arrivals = self._arrivals(event, {}) if short else await anyio.to_thread.run_sync(self._arrivals, event, {})
        if any(arrival.notice == "merged" for arrival in arrivals):
            arrivals = await self._with_approvals(event, arrivals)
        elif event.issue and event.issue.is_pull_request:
            arrivals = await self._with_heads(event, event.issue.number, arrivals)
        return Delivery(arrivals)

    def place(self, thread: str) -> str | None:
        found = find_thread(thread)
        return found.place if found and found.source == self.name else None

    def listens(self, thread: str) -> bool:
        found = find_thread(thread)
        if found is None or found.source != self.name:
            return False
        return self._settings.covers(found.repository) or found.repository.lower() in self._renamed

    async def listen(self, intake: Intake) -> None:
        self._intake = intake
        if self._settings.poll_seconds and self._client:
            from sources.github.polling import Poller

            await Poller(self.name, self._client, intake, self._renamed).run()
        elif self._settings.poll_seconds and self._settings.credentials_env and not self._webhook_secret:
            await intake.failed(f"${self._settings.credentials_env} is not set, so nothing is read")

    async def backstory(self, thread: str) -> Sequence[Arrival]:
        if self._client is None:
            return ()
        from sources.github.history import backstory

        return await backstory(self._client, parse_thread(thread))

    def past(self, since: datetime, cursor: str | None) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
        if self._client is None:
            raise BadInput(f"the Source {self.name!r} has no credentials to read GitHub with; `doctor` says more")
        from sources.github.history import past

        return past(self.name, self._client, since, cursor)

    async def check(self) -> list[Finding]:
        from sources.github.checks import check_source

        return await check_source(self.name, self._settings, self._webhook_secret, self._client)

    def secrets(self) -> Sequence[str]:
        held = [self._webhook_secret, *(self._credentials.secrets() if self._credentials else ())]
        return [secret for secret in held if secret]

    async def aclose(self) -> None:
        if client := vars(self).get("_client"):
            await client.transport.aclose()

    def _translator(self, event: WebhookEvent) -> Translator:
        return Translator(self.name, self._settings, event.repository)

    def _arrivals(self, event: WebhookEvent, heads: Mapping[str, int]) -> Sequence[Arrival]:
        arrivals = webhooks.arrivals_of(event, self._translator(event), heads)
        return [arrival for arrival in arrivals if self.listens(arrival.thread)]

    async def _failures(self, event: WebhookEvent) -> Sequence[Arrival]:
        """The payload of a check does not say whether a cancelled job ran out of time, nor who started it."""
        heads = await self._heads(event.repository.full_name)
        arrivals, job = self._arrivals(event, heads), event.check_run
        possible = arrivals
        if job and job.conclusion == "cancelled":
            possible = self._arrivals(replace(event, check_run=replace(job, conclusion="timed_out")), heads)
        if self._client is None or not possible or (check := job or event.check_suite) is None:
            return arrivals
        from sources.github import ci

        api = self._client.endpoints(event.repository.full_name)
        translator = self._translator(event)
        with suppress(SourceError, Later, TimeoutError), anyio.fail_after(_LOOKUP_SECONDS):
            found = await ci.confirmed(api, translator, [check])
            return possible if any(translator.failure(each, check.head_sha, None) for each in found) else ()
        return () if self._settings.poll_seconds else arrivals

    async def _heads(self, repository: str) -> dict[str, int]:
        """A commit status names no pull request, so it is matched to a Ticket's by its commit."""
        return {
            watched.head: thread.number
            for watched in (await self._intake.watched() if self._intake else ())
            if watched.pull_request and watched.head
            if (thread := find_thread(watched.thread)) and thread.number and thread.repository == repository
        }

    async def _with_heads(self, event: WebhookEvent, number: int, arrivals: Sequence[Arrival]) -> Sequence[Arrival]:
        """The payload of a comment does not say what its pull request holds."""
        if self._client is None or not arrivals or any(arrival.notice for arrival in arrivals):
            return arrivals
        from sources.github.forks import may_start_work, with_heads

        api = self._client.endpoints(event.repository.full_name)
        with suppress(Later, TimeoutError), anyio.fail_after(_LOOKUP_SECONDS):
            # A webhook can arrive before `listen` has set the Intake.
            if not self._intake or any(map(may_start_work, arrivals, await self._intake.standing(arrivals))):
                return await with_heads(api, self._translator(event), number, arrivals)
        return arrivals

    async def _with_approvals(self, event: WebhookEvent, merge: Sequence[Arrival]) -> Sequence[Arrival]:
        """The payload of a merge does not say who approved it."""
        if self._client is None or (pull := event.pull_request) is None:
            return merge
        with suppress(SourceError, Later, TimeoutError), anyio.fail_after(_LOOKUP_SECONDS):
            reviews = await self._client.endpoints(event.repository.full_name).reviews(pull.number)
            return [self._translator(event).closing(pull, event.sender, reviews)]
        # A stored Trigger cannot be amended, so leave it to polling, which gets the approvals too.
        return () if self._settings.poll_seconds else merge
