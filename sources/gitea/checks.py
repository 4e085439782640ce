"""What `doctor` checks only on Gitea."""

from contextlib import suppress
from typing import Final

from eventlog.findings import Finding
from sources.forge.checks import Checks
from sources.forge.client import Client, Endpoints
from sources.forge.discovery import configured
from sources.forge.payloads import Repository
from sources.forge.refusals import ForgeRefusal
from sources.gitea.config import GiteaConfig
from sources.gitea.transport import is_forgejo
from sources.gitea.website import Website
from sources.port import Later, SourceError

_SCOPES: Final = {"issues": "write:issue", "pulls": "write:repository"}
_WITHOUT_HISTORY: Final = (
    "inline comments count as nobody's, and so do the new issues and long comments that polling finds"
)


class GiteaChecks(Checks):
    settings: GiteaConfig

    async def run(self, client: Client | None) -> list[Finding]:
        findings = await super().run(client)
        # The other checks report what cannot be reached.
        with suppress(SourceError, Later):
            if client and not self.settings.poll_seconds and await is_forgejo(client):
                message = "Forgejo sends no webhook for a commit status, so failed checks go unseen; set `poll_seconds`"
                findings.append(Finding("warning", f"{self.name}: CI", message))
        return findings

    async def _token(self, subject: str, client: Client) -> list[Finding]:
        """Gitea does not list a token's scopes, but checks them before it finds that there is no number 0."""
        missing = []
        for path, scope in _SCOPES.items():
            url = client.transport.url(f"/repos/{self.settings.login}/-/{path}/0")
            try:
                await client.transport.repeatable("PATCH", url, await client.token(""), json={})
            except ForgeRefusal as refusal:
                if refusal.status == 403 and "scope" in str(refusal):
                    missing.append(scope)
        return [Finding("problem", subject, f"the token lacks {' and '.join(missing)}")] if missing else []

    async def _has_pull_requests(self, api: Endpoints, repository: Repository) -> bool:
        # An empty repository has no list of them yet.
        return repository.has_pull_requests


async def check_history(name: str, client: Client, website: Website) -> list[Finding]:
    """Whether the bot can read the history of edits."""
    subject = f"{name}: password"
    if website.signs_in:
        try:
            await website.sign_in()
        except SourceError as error:
            return [Finding("problem", subject, f"{error}. Where the website needs a sign-in, {_WITHOUT_HISTORY}")]
        return [Finding("ok", subject, "signed in to the website, which shows every edit")]
    # The other checks report what cannot be reached.
    with suppress(SourceError, Later):
        for repository in await configured(client):
            page = f"/{repository.full_name}/{'issues' if repository.has_issues else 'pulls'}"
            has_texts = repository.has_issues or repository.has_pull_requests
            if has_texts and not await website.is_open_to_anyone(page):
                cause = f"the history of edits in {repository.full_name} needs a sign-in"
                return [Finding("warning", subject, f"{cause}, so {_WITHOUT_HISTORY}; set `password_env`")]
    return []
