"""What `doctor` checks only on GitHub."""

from typing import Final

from eventlog.findings import Finding
from sources.forge.checks import Checks
from sources.forge.client import Client, Endpoints
from sources.forge.payloads import Payload, Repository
from sources.forge.refusals import ignore_refusal
from sources.github import ci
from sources.github.credentials import App
from sources.github.graphql import graphql

_WRITES: Final = ("contents", "issues", "pull_requests")
_CI_READS: Final = ("checks", "statuses", "actions")


class GitHubChecks(Checks):
    credentials_advice = "set `token_env`, or `app_id` and its private key"

    async def _token(self, subject: str, client: Client) -> list[Finding]:
        """Only a classic token has scopes."""
        if isinstance(client.credentials, App):
            return []
        answer = await client.transport.repeatable("GET", client.transport.url("/user"), await client.token(""))
        scopes = answer.headers.get("x-oauth-scopes")
        if scopes is not None and {"repo", "public_repo"}.isdisjoint(scopes.replace(",", " ").split()):
            return [Finding("problem", subject, "the token may not write; give it the `repo` scope")]
        return []

    async def _grants(self, subject: str, client: Client, entry: str) -> list[Finding]:
        findings = []
        if isinstance(client.credentials, App):
            granted = (await client.credentials.installation(client.transport, entry)).permissions
            needed = (*_WRITES, "statuses") if self.settings.status_check else _WRITES
            if missing := [name for name in needed if granted.get(name) != "write"]:
                findings.append(Finding("problem", subject, f"give the App write access to {', '.join(missing)}"))
            if missing := [name for name in _CI_READS if name not in granted]:
                advice = f"to follow CI, give the App read access to {', '.join(missing)}"
                findings.append(Finding("warning", subject, advice))
        return findings

    def _may_push(self, client: Client, repository: Repository) -> bool:
        return isinstance(client.credentials, App) or super()._may_push(client, repository)

    async def _features(self, subject: str, api: Endpoints, repository: Repository) -> list[Finding]:
        await graphql(api, "query Viewer { viewer { login } }", {}, Payload)
        with ignore_refusal(404):
            await ci.results(api, await api.head(repository.default_branch or ""))
        if api.client.forbidden & {(api.name, "actions"), (api.name, "statuses")}:
            return [Finding("warning", subject, "to follow CI, allow reading Actions and commit statuses")]
        return []
