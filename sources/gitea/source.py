"""The Gitea Source. Modules that need the network are imported on first use, so reading a file starts fast."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.findings import Finding
from sources.configuration import secret_in
from sources.forge.credentials import Credentials
from sources.forge.payloads import Comment, Issue
from sources.forge.source import ForgeSource
from sources.forge.translation import FailedCheck
from sources.forge.webhooks import decode
from sources.gitea.config import GiteaConfig
from sources.gitea.webhooks import ACTIONS, GiteaEvent, arrivals_of, read_event, without_empty_times
from sources.port import Attachment, Delivery, Later, ReadMessage, SourceError

if TYPE_CHECKING:
    from sources.forge.checks import Checks
    from sources.forge.client import Client, Endpoints
    from sources.gitea.transport import GiteaTransport
    from sources.gitea.website import Website


class GiteaSource(ForgeSource[GiteaEvent]):
    # Forgejo sends Gitea's headers beside its own.
    event_header = "X-Gitea-Event"
    lookup_seconds = 4

    _settings: GiteaConfig

    def __init__(
        self, name: str, settings: GiteaConfig, environ: Mapping[str, str], credentials: Credentials | None
    ) -> None:
        super().__init__(name, settings, environ, credentials)
        self._password = secret_in(environ, settings.password_env)

    async def check(self) -> list[Finding]:
        from sources.gitea.checks import check_history

        findings = await super().check()
        return findings + (await check_history(self.name, self._client, self._website) if self._client else [])

    def secrets(self) -> Sequence[str]:
        return [*super().secrets(), *filter(None, [self._password])]

    @cached_property
    def _transport(self) -> "GiteaTransport":
        from sources.gitea.transport import GiteaTransport

        return GiteaTransport(self._settings)

    @cached_property
    def _website(self) -> "Website":
        from sources.gitea.website import Website

        return Website(self._settings, self._transport, self._password)

    def _connect(self, credentials: Credentials) -> "Client":
        from sources.forge.client import Client
        from sources.gitea.edits import SeenBodies
        from sources.gitea.endpoints import GiteaEndpoints
        from sources.gitea.originals import OriginalComments

        endpoints = partial(GiteaEndpoints, seen=SeenBodies(), originals=OriginalComments(), website=self._website)
        return Client(self._settings, credentials, self._transport, endpoints)

    async def _attachments(
        self, api: "Endpoints", number: int, message: ReadMessage, addresses: list[str]
    ) -> list[Attachment]:
        from sources.gitea.images import attachments

        return await attachments(api, number, message, addresses)

    def _checks(self) -> type["Checks"]:
        from sources.gitea.checks import GiteaChecks

        return GiteaChecks

    def _decode(self, name: str, body: bytes) -> GiteaEvent | None:
        return decode(name, body, ACTIONS, read_event)

    def _translate(self, event: GiteaEvent, heads: Mapping[str, int]) -> Sequence[Arrival]:
        return arrivals_of(event, self._translator(event), heads)

    async def _failures(self, event: GiteaEvent) -> Sequence[Arrival]:
        # Without the API it is not known who started a run, so this is left to polling where there is any.
        if self._client and self._settings.poll_seconds:
            return ()
        return self._arrivals(event, await self._heads(event.repository))

    async def _deliver(self, event: GiteaEvent) -> Delivery:
        cause = None
        if self._client and await self._needs_lookup(event):
            try:
                with anyio.fail_after(self._patience):
                    return Delivery(await self._look_up(self._client, event))
            except (SourceError, Later, TimeoutError) as error:
                cause = str(error) or "the API did not answer in time"
        delivery = await super()._deliver(event)
        # Polling reads the rest later, and reports its own failures.
        if cause is None or self._settings.poll_seconds:
            return delivery
        return replace(delivery, rejected=[f"only the payload itself was read; send it again: {cause}"])

    async def _needs_lookup(self, event: GiteaEvent) -> bool:
        translator, issue = self._translator(event), event.issue or event.pull_request
        if not (self._names.covers(name := event.repository.full_name) or self._names.has_strays(name)):
            return False
        if issue is None:
            return FailedCheck.of(event.status) is not None
        if event.action in ("assigned", "label_updated"):
            return any(translator.is_handed_over(issue).values())
        if not (issue.is_pull_request and event.action in ("reviewed", "created", "edited")):
            return False
        # Those whom the policy ignores, whatever they write, must not be able to cause requests.
        sample = translator.message(issue, Comment(id=0, user=event.sender, body=f"@{self._settings.login}"))
        if sample is None or not (event.review or event.comment):
            return False
        return self._intake is None or "ignored" not in await self._intake.standing([sample])

    async def _look_up(self, client: "Client", event: GiteaEvent) -> Sequence[Arrival]:
        from sources.gitea import lookups

        api, translator = client.endpoints(event.repository.full_name), self._translator(event)
        issue: Issue | None = event.issue or event.pull_request
        if issue is None:
            return await lookups.failures(api, translator, event, await self._heads(event.repository))
        if event.review:
            return await lookups.review(api, translator, event, issue, self._intake)
        if event.comment is None:
            return await lookups.handover(api, translator, event, without_empty_times(issue))
        comment = await lookups.comment(api, issue, event.comment)
        return (await super()._deliver(replace(event, comment=comment))).arrivals if comment else ()
