"""The checks for `doctor`. They change nothing."""

from dataclasses import dataclass
from typing import ClassVar, Final

from eventlog.findings import Finding
from sources.forge.client import Client, Endpoints
from sources.forge.config import ForgeConfig
from sources.forge.discovery import repositories_of
from sources.forge.payloads import Issue, Repository
from sources.forge.refusals import ignore_refusal
from sources.port import Later, SourceError

_SHORTEST_SECRET: Final = 16
_MOST_NAMES: Final = 5


@dataclass(frozen=True)
class Checks:
    name: str
    settings: ForgeConfig
    webhook_secret: str

    credentials_advice: ClassVar[str] = "set `token_env`"

    async def run(self, client: Client | None) -> list[Finding]:
        name, settings = self.name, self.settings
        findings = [self._webhooks(polls=client is not None and settings.poll_seconds > 0)]
        subject = f"{name}: credentials"
        if client is None:
            if variable := settings.credentials_env:
                return [*findings, Finding("problem", subject, f"${variable} is not set, so replies wait in the queue")]
            message = f"none are set, so replies wait in the queue; {self.credentials_advice}"
            return [*findings, Finding("warning", subject, message)]
        try:
            await client.identify()
            problems = await self._token(subject, client)
        except (SourceError, Later) as error:
            return [*findings, self._error(subject, error)]
        findings += [Finding("ok", subject, f"signed in to {settings.forge_name} as {settings.login}"), *problems]
        for entry in settings.repositories:
            try:
                findings += await self._entry(f"{name}: {entry}", client, entry)
            except (SourceError, Later) as error:
                findings.append(self._error(f"{name}: {entry}", error))
        return findings

    async def _token(self, subject: str, client: Client) -> list[Finding]:
        """What is wrong with the token as a whole."""
        return []

    async def _grants(self, subject: str, client: Client, entry: str) -> list[Finding]:
        """What the credentials were not granted for this entry of `repositories`."""
        return []

    def _may_push(self, client: Client, repository: Repository) -> bool:
        return bool(repository.permissions and repository.permissions.push)

    async def _features(self, subject: str, api: Endpoints, repository: Repository) -> list[Finding]:
        """What else the Source could not do in this repository."""
        return []

    def _webhooks(self, *, polls: bool) -> Finding:
        subject, settings, forge = f"{self.name}: webhooks", self.settings, self.settings.forge_name
        if not self.webhook_secret:
            if settings.webhook_secret_env:
                return Finding("problem", subject, f"${settings.webhook_secret_env} is not set, so all are refused")
            if polls:
                return Finding("ok", subject, f"not used; {forge} is polled every {settings.poll_seconds:g} s")
            return Finding("warning", subject, "nothing comes in: set `webhook_secret_env`, or poll with credentials")
        if len(self.webhook_secret) < _SHORTEST_SECRET:
            return Finding("warning", subject, f"the secret can be guessed; use {_SHORTEST_SECRET} characters or more")
        if not polls:
            return Finding("warning", subject, f"without polling, what {forge} sends while the service is down is lost")
        return Finding("ok", subject, "the secret is set, and polling catches up on missed deliveries")

    def _error(self, subject: str, error: SourceError | Later) -> Finding:
        if isinstance(error, Later):
            return Finding("warning", subject, f"{self.settings.forge_name}'s rate limit is reached; {error}")
        return Finding("problem", subject, str(error))

    async def _entry(self, subject: str, client: Client, entry: str) -> list[Finding]:
        findings = await self._grants(subject, client, entry)
        if entry.endswith("/*"):
            if repositories := await repositories_of(client, entry):
                if names := sorted(each.full_name for each in repositories if not self._may_push(client, each)):
                    more = f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else ""
                    message = f"the bot cannot push branches to {', '.join(names[:_MOST_NAMES])}{more}"
                    findings.append(Finding("warning", subject, f"{message}; give its account write access"))
                return findings or [Finding("ok", subject, f"accessible repositories: {len(repositories)}")]
            message = "the credentials have access to no repository of this owner"
            return [*findings, Finding("problem", subject, message)]
        api = client.endpoints(entry)
        with ignore_refusal(404):
            repository = await api.repository()
            findings = findings or await self._repository(subject, api, repository)
            return findings or [Finding("ok", subject, "accessible")]
        return [Finding("problem", subject, "not found; check the name, and that the credentials were given access")]

    async def _repository(self, subject: str, api: Endpoints, repository: Repository) -> list[Finding]:
        findings = []
        if (name := repository.full_name).lower() != api.name.lower():
            findings.append(Finding("warning", subject, f"it is now {name}; put that in `repositories`"))
        if repository.archived:
            findings.append(Finding("problem", subject, "it is archived, so nothing can be written to it"))
        elif not self._may_push(api.client, repository):
            findings.append(Finding("problem", subject, "the bot cannot push branches; give its account write access"))
        await _read_one(api, "/issues")
        if not await self._has_pull_requests(api, repository):
            message = "pull requests are turned off, so the agent cannot open one there"
            findings.append(Finding("warning", subject, message))
        return findings + await self._features(subject, api, repository)

    async def _has_pull_requests(self, api: Endpoints, repository: Repository) -> bool:
        with ignore_refusal(404):
            await _read_one(api, "/pulls")
            return True
        return False


async def _read_one(api: Endpoints, path: str) -> None:
    await api.page(api.url(path, **{api.page_size_parameter: 1}), list[Issue])
