"""The GitHub Source. Modules that need the network are imported on first use, so reading a file starts fast."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.untrusted import parse
from eventlog.user_files.options import FileOptions
from sources.forge.credentials import Credentials
from sources.forge.exports import read_export, translate
from sources.forge.source import ForgeSource
from sources.forge.webhooks import decode
from sources.github.check_runs import failed
from sources.github.webhooks import ACTIONS, GitHubEvent, arrivals_of
from sources.port import Attachment, Later, ReadMessage, SourceError

if TYPE_CHECKING:
    from sources.forge.checks import Checks
    from sources.forge.client import Client, Endpoints


class GitHubSource(ForgeSource[GitHubEvent]):
    event_header = "X-GitHub-Event"
    lookup_seconds = 5

    def read_saved(self, options: FileOptions, record: bytes) -> Sequence[Arrival]:
        if (messages := read_export(record, self._settings.covers)) is None:
            return self.read(record)
        arrivals = [each for each in translate(self.name, self._settings, messages) if self.listens(each.thread)]
        # As when `backfill` reads the API, history does not depend on `listen`.
        return [replace(each, only_if_watched=False) for each in arrivals] if options.history else arrivals

    def _connect(self, credentials: Credentials) -> "Client":
        from sources.forge.client import Client
        from sources.github.endpoints import GitHubEndpoints, GitHubTransport

        return Client(self._settings, credentials, GitHubTransport(self._settings), GitHubEndpoints)

    async def _attachments(
        self, api: "Endpoints", number: int, message: ReadMessage, addresses: list[str]
    ) -> list[Attachment]:
        from sources.github.images import attachments

        return attachments(api, number, message, addresses)

    def _checks(self) -> type["Checks"]:
        from sources.github.checks import GitHubChecks

        return GitHubChecks

    def _decode(self, name: str, body: bytes) -> GitHubEvent | None:
        return decode(name, body, ACTIONS, lambda body: parse(body, GitHubEvent))

    def _translate(self, event: GitHubEvent, heads: Mapping[str, int]) -> Sequence[Arrival]:
        return arrivals_of(event, self._translator(event), heads)

    async def _failures(self, event: GitHubEvent) -> Sequence[Arrival]:
        """The payload of a check does not say whether a cancelled job ran out of time, nor who started it."""
        heads = await self._heads(event.repository)
        arrivals, job = self._arrivals(event, heads), event.check_run
        possible = arrivals
        if job and job.conclusion == "cancelled":
            possible = self._arrivals(replace(event, check_run=replace(job, conclusion="timed_out")), heads)
        if self._client is None or not possible or (check := job or event.check_suite) is None:
            return arrivals
        from sources.github import ci

        api = self._client.endpoints(event.repository.full_name)
        translator = self._translator(event)
        with suppress(SourceError, Later, TimeoutError), anyio.fail_after(self.lookup_seconds):
            found = await ci.confirmed(api, translator, [check])
            return possible if any(map(failed, found)) else ()
        return () if self._settings.poll_seconds else arrivals
