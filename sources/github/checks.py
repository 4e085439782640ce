"""The checks for `doctor`. They only read."""

from typing import Final

from eventlog.findings import Finding
from sources.github import ci
from sources.github.client import Client, Endpoints
from sources.github.config import GitHubConfig
from sources.github.credentials import App
from sources.github.discovery import repositories_of
from sources.github.payloads import Issue, Payload, Repository
from sources.github.refusals import ignore_refusal
from sources.port import Later, SourceError

_WRITES: Final = ("contents", "issues", "pull_requests")
_CI_READS: Final = ("checks", "statuses", "actions")
_SHORTEST_SECRET: Final = 16


async def check_source(name: str, settings: GitHubConfig, webhook_secret: str, client: Client | None) -> list[Finding]:
    polls = client is not None and settings.poll_seconds > 0
    findings = [_check_webhooks(f"{name}: webhooks", settings, webhook_secret, polls)]
    subject = f"{name}: credentials"
    if client is None:
        if variable := settings.credentials_env:
            return [*findings, Finding("problem", subject, f"${variable} is not set, so replies wait in the queue")]
        message = "none are set, so replies wait in the queue; set `token_env`, or `app_id` and its private key"
        return [*findings, Finding("warning", subject, message)]
    try:
        await client.identify()
        lacks_scope = await _lacks_scope(client)
    except (SourceError, Later) as error:
        return [*findings, _error_finding(subject, error)]
    findings.append(Finding("ok", subject, f"signed in to GitHub as {settings.login}"))
    if lacks_scope:
        findings.append(Finding("problem", subject, "the token may not write; give it the `repo` scope"))
    for entry in settings.repositories:
        try:
            findings += await _check_entry(f"{name}: {entry}", client, entry)
        except (SourceError, Later) as error:
            findings.append(_error_finding(f"{name}: {entry}", error))
    return findings


def _check_webhooks(subject: str, settings: GitHubConfig, secret: str, polls: bool) -> Finding:
    if not secret:
        if settings.webhook_secret_env:
            return Finding("problem", subject, f"${settings.webhook_secret_env} is not set, so all are refused")
        if polls:
            return Finding("ok", subject, f"not used; GitHub is polled every {settings.poll_seconds:g} s")
        return Finding("warning", subject, "nothing comes in: set `webhook_secret_env`, or poll with credentials")
    if len(secret) < _SHORTEST_SECRET:
        return Finding("warning", subject, f"the secret can be guessed; use {_SHORTEST_SECRET} characters or more")
    if not polls:
        return Finding("warning", subject, "without polling, what GitHub sends while the service is down is lost")
    return Finding("ok", subject, "the secret is set, and polling catches up on missed deliveries")


async def _lacks_scope(client: Client) -> bool:
    """Only a classic token has scopes."""
    if isinstance(client.credentials, App):
        return False
    answer = await client.transport.repeatable("GET", client.transport.url("/user"), await client.token(""))
    scopes = answer.headers.get("x-oauth-scopes")
    return scopes is not None and {"repo", "public_repo"}.isdisjoint(scopes.replace(",", " ").split())


def _error_finding(subject: str, error: SourceError | Later) -> Finding:
    if isinstance(error, Later):
        return Finding("warning", subject, f"GitHub's rate limit is reached; {error}")
    return Finding("problem", subject, str(error))


async def _check_entry(subject: str, client: Client, entry: str) -> list[Finding]:
    findings = []
    if isinstance(client.credentials, App):
        granted = (await client.credentials.installation(client.transport, entry)).permissions
        if missing := [name for name in _WRITES if granted.get(name) != "write"]:
            findings.append(Finding("problem", subject, f"give the App write access to {', '.join(missing)}"))
        if missing := [name for name in _CI_READS if name not in granted]:
            advice = f"to follow CI, give the App read access to {', '.join(missing)}"
            findings.append(Finding("warning", subject, advice))
    if entry.endswith("/*"):
        if repositories := await repositories_of(client, entry):
            return findings or [Finding("ok", subject, f"accessible repositories: {len(repositories)}")]
        return [*findings, Finding("problem", subject, "the credentials have access to no repository of this owner")]
    api = client.endpoints(entry)
    with ignore_refusal(404):
        repository = await api.repository()
        return findings or await _check_repository(subject, api, repository) or [Finding("ok", subject, "accessible")]
    return [Finding("problem", subject, "not found; check the name, and that the credentials were given access")]


async def _check_repository(subject: str, api: Endpoints, repository: Repository) -> list[Finding]:
    findings = []
    if repository.full_name.lower() != api.name.lower():
        findings.append(Finding("warning", subject, f"it is now {repository.full_name}; put that in `repositories`"))
    if repository.archived:
        findings.append(Finding("problem", subject, "it is archived, so nothing can be written to it"))
    elif not isinstance(api.client.credentials, App) and not (repository.permissions and repository.permissions.push):
        findings.append(Finding("problem", subject, "the bot cannot push branches; give its account write access"))
    await api.page(api.url("/issues", per_page=1), list[Issue])
    if not await _has_pull_requests(api):
        findings.append(Finding("warning", subject, "pull requests are turned off, so the agent cannot open one there"))
    await api.graphql("query Viewer { viewer { login } }", {}, Payload)
    with ignore_refusal(404):
        await ci.results(api, await api.head(repository.default_branch or ""))
    forbidden = {kind for name, kind in api.client.forbidden if name == api.name}
    if "actions" in forbidden or "statuses" in forbidden:
        findings.append(Finding("warning", subject, "to follow CI, allow reading Actions and commit statuses"))
    return findings


async def _has_pull_requests(api: Endpoints) -> bool:
    with ignore_refusal(404):
        await api.page(api.url("/pulls", per_page=1), list[Issue])
        return True
    return False
