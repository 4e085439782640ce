"""What `doctor` checks only on Gitea."""

from typing import Final

from eventlog.findings import Finding
from sources.forge.checks import Checks
from sources.forge.client import Client, Endpoints
from sources.forge.payloads import Repository
from sources.forge.refusals import ForgeRefusal
from sources.gitea.config import GiteaConfig
from sources.gitea.website import Website
from sources.port import SourceError

_SCOPES: Final = {"issues": "write:issue", "pulls": "write:repository"}


class GiteaChecks(Checks):
    settings: GiteaConfig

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

    async def _features(self, subject: str, api: Endpoints, repository: Repository) -> list[Finding]:
        if repository.is_public or self.settings.password_env or not self.settings.poll_seconds:
            return []
        message = "it is private, so polling cannot see an edit that is made in the same second as the text"
        return [Finding("warning", subject, f"{message}; set `password_env`")]


async def check_password(name: str, website: Website) -> Finding:
    subject = f"{name}: password"
    try:
        await website.sign_in()
    except SourceError as error:
        return Finding("problem", subject, f"{error}, so polling accepts only short comments in private repositories")
    return Finding("ok", subject, "signed in to the website, which shows every edit")
