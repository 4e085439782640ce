"""Finds the branch that a Ticket's work starts from, and opens its pull request."""

import anyio.to_thread

from sources.forge.client import Client, Endpoints
from sources.forge.credentials import basic_auth
from sources.forge.defusing import defuse, defuse_title
from sources.forge.discovery import configured
from sources.forge.forks import facts_at
from sources.forge.payloads import Issue
from sources.forge.refusals import ignore_refusal
from sources.forge.threads import ThreadKey, parse_thread, repository_at
from sources.forge.translation import Translator
from sources.port import CHANGED, Changed, Opened, Proposal, Remote, Request, SourceError


class PullRequests:
    """The `Forge` of a Source."""

    def __init__(self, source: str, client: Client) -> None:
        self._source = source
        self._client = client

    async def remote(self, place: str, thread: str | None, request: Request) -> Remote:
        api = self._client.endpoints(repository_at(place))
        repository = await api.repository()
        base, start = repository.default_branch, None
        number = parse_thread(thread).number if thread else None
        pull = await _pull_request(api, number) if number else None
        if pull and pull.state == "open" and pull.head and pull.head.is_in(repository):
            # Work on a branch of this repository targets that branch. We cannot target a fork's branch.
            base, start = pull.head.ref, f"refs/pull/{number}/head"
        elif pull and (pull.state == "open" or not (pull.is_merged or request.had_pull_request)):
            seen, translator = request.facts, Translator(self._source, self._client.settings, repository)
            if "head" not in seen:
                (seen,) = await facts_at(api, translator, pull, [request.sent_at])
            if CHANGED in seen:
                raise Changed(f"{thread} may have changed since the request, and what it held then is not known")
            base, start = seen.get("base", base), seen.get("head")
        authorization = f"Basic {basic_auth(await self._client.token(api.name))}"
        return Remote(url=api.clone_url(repository), authorization=authorization, base=base, start=start)

    async def propose(self, proposal: Proposal) -> Opened:
        repository = await self._client.endpoints(repository_at(proposal.place)).repository()
        api = self._client.endpoints(repository.full_name)
        if not repository.has_pull_requests:
            raise SourceError(f"pull requests are turned off in {api.name}; turn them on in its settings")
        texts = await anyio.to_thread.run_sync(_title_and_body, proposal)
        current = parse_thread(proposal.current).number if proposal.current else None
        pull = await api.pull(current) if current else await _existing(api, proposal.branch)
        if pull is None:
            fields = {"title": proposal.ticket, "body": _origin_line(proposal), **texts}
            fields |= {"head": proposal.branch, "base": proposal.base}
            pull = await api.open_pull(fields, draft=self._client.settings.draft)
        elif pull.state == "open":
            if "title" in texts:
                texts["title"] = api.new_title(pull, texts["title"])
            if any(getattr(pull, field) != text for field, text in texts.items()):
                await api.write("PATCH", f"/pulls/{pull.number}", texts, Issue)
        return Opened(proposal.current or str(ThreadKey(self._source, api.name, pull.number)), pull.html_url)

    async def is_public(self, place: str) -> bool | None:
        name = repository_at(place)
        with ignore_refusal(*(() if self._client.settings.covers(name) else (404,))):
            return (await self._client.endpoints(name).repository()).is_public
        return None

    async def public_places(self) -> list[str]:
        return [f"{self._source}:{each.full_name}" for each in await configured(self._client) if each.is_public]


async def _pull_request(api: Endpoints, number: int) -> Issue | None:
    with ignore_refusal(404, 410):
        if (await api.issue(number)).is_pull_request:
            return await api.pull(number)
    return None


async def _existing(api: Endpoints, branch: str) -> Issue | None:
    """The branch's open pull request, or one for these very commits that was closed before we learned of it."""
    pulls = await api.pulls_from(branch)
    if found := next((pull for pull in pulls if pull.state == "open"), None):
        return found
    head = await api.head(branch) if pulls else None
    return next((pull for pull in pulls if pull.head and pull.head.sha == head), None)


def _title_and_body(proposal: Proposal) -> dict[str, str]:
    texts = {}
    if proposal.title and proposal.title.strip():
        texts["title"] = defuse_title(proposal.title)
    if proposal.body is not None:
        # The host's line comes first, where the agent's text can neither hide it nor imitate it.
        texts["body"] = f"{_origin_line(proposal)}\n\n---\n\n{defuse(proposal.body)}".rstrip()
    return texts


def _origin_line(proposal: Proposal) -> str:
    request = defuse(" ".join(proposal.request.split())[:500])
    return f"Ticket {proposal.ticket}, requested in {request} under policy `{proposal.policy}`."
