"""Where a Ticket's work starts from, and the pull request that it becomes."""

from urllib.parse import urlsplit

import anyio.to_thread

from sources.github.client import Client
from sources.github.credentials import basic
from sources.github.defusing import defuse, defuse_title
from sources.github.discovery import configured
from sources.github.endpoints import Endpoints
from sources.github.forks import seen_at
from sources.github.payloads import Issue, Repository
from sources.github.refusals import Refused, unless_refused
from sources.github.threads import Thread, parse_thread, repository_at
from sources.github.translation import Reader
from sources.port import CHANGED, Changed, Opened, Proposal, Remote, Request, SourceError


class GitHubForge:
    def __init__(self, source: str, client: Client) -> None:
        self._source = source
        self._client = client

    async def remote(self, place: str, thread: str | None, request: Request) -> Remote:
        api = Endpoints(self._client, repository_at(place))
        repository = await api.repository()
        base, start = repository.default_branch, None
        number = parse_thread(thread).number if thread else None
        pull = await _pull_request(api, number) if number else None
        if pull and pull.state == "open" and pull.head and pull.head.is_in(repository):
            # Work on a branch of this repository is offered to that branch. A fork's branch is not ours to aim at.
            base, start = pull.head.ref, f"refs/pull/{number}/head"
        elif pull and (pull.state == "open" or not (pull.is_merged or request.had_pull_request)):
            seen, reader = request.facts, Reader(self._source, self._client.settings, repository)
            if "head" not in seen:
                (seen,) = await seen_at(api, reader, pull, [request.sent_at])
            if CHANGED in seen:
                raise Changed(f"{thread} may have changed since the request, and what it held then is not known")
            base, start = seen.get("base", base), seen.get("head")
        authorization = f"Basic {basic(await self._client.token(api.name))}"
        return Remote(url=self._clone_url(repository), authorization=authorization, base=base, start=start)

    async def propose(self, proposal: Proposal) -> Opened:
        repository = await Endpoints(self._client, repository_at(proposal.place)).repository()
        api = Endpoints(self._client, repository.full_name)
        if not repository.has_pull_requests:
            raise SourceError(f"pull requests are turned off in {api.name}; turn them on in its settings")
        wording = await anyio.to_thread.run_sync(_wording, proposal)
        current = parse_thread(proposal.current).number if proposal.current else None
        pull = await api.pull(current) if current else await _existing(api, proposal.branch)
        if pull is None:
            pull = await self._create(api, proposal, wording)
        elif pull.state == "open" and any(getattr(pull, field) != text for field, text in wording.items()):
            await api.write("PATCH", f"/pulls/{pull.number}", wording, Issue)
        return Opened(proposal.current or str(Thread(self._source, api.name, pull.number)), pull.html_url)

    async def is_public(self, place: str) -> bool | None:
        name = repository_at(place)
        with unless_refused(*(() if self._client.settings.covers(name) else (404,))):
            return (await Endpoints(self._client, name).repository()).is_public
        return None

    async def public_places(self) -> list[str]:
        return [f"{self._source}:{each.full_name}" for each in await configured(self._client) if each.is_public]

    async def _create(self, api: Endpoints, proposal: Proposal, wording: dict[str, str]) -> Issue:
        request = {
            "title": proposal.ticket,
            "body": _provenance(proposal),
            **wording,
            "head": proposal.branch,
            "base": proposal.base,
            "draft": self._client.settings.draft,
        }
        try:
            return await api.write("POST", "/pulls", request, Issue)
        except Refused as refusal:
            # Private repositories on some plans have no drafts.
            if refusal.status != 422 or "draft pull requests are not supported" not in str(refusal).lower():
                raise
        return await api.write("POST", "/pulls", {**request, "draft": False}, Issue)

    def _clone_url(self, repository: Repository) -> str:
        api, clone = urlsplit(self._client.settings.api_url), urlsplit(repository.clone_url or "")
        if clone.scheme != api.scheme or clone.netloc not in (api.netloc, api.netloc.removeprefix("api.")):
            raise SourceError(f"the clone URL of {repository.full_name} is not on the host of `api_url`")
        return clone.geturl()


async def _pull_request(api: Endpoints, number: int) -> Issue | None:
    with unless_refused(404, 410):
        if (await api.issue(number)).is_pull_request:
            return await api.pull(number)
    return None


async def _existing(api: Endpoints, branch: str) -> Issue | None:
    """The branch's open pull request, or one for these very commits that was closed before we learned of it."""
    pulls = await api.all("/pulls", list[Issue], head=f"{api.name.partition('/')[0]}:{branch}", state="all")
    if found := next((pull for pull in pulls if pull.state == "open"), None):
        return found
    head = await api.head(branch) if pulls else None
    return next((pull for pull in pulls if pull.head and pull.head.sha == head), None)


def _wording(proposal: Proposal) -> dict[str, str]:
    wording = {}
    if proposal.title and proposal.title.strip():
        wording["title"] = defuse_title(proposal.title)
    if proposal.body is not None:
        # The host's line comes first, where nothing that the agent writes can hide it or pass for it.
        wording["body"] = f"{_provenance(proposal)}\n\n---\n\n{defuse(proposal.body)}".rstrip()
    return wording


def _provenance(proposal: Proposal) -> str:
    request = defuse(" ".join(proposal.request.split())[:500])
    return f"Ticket {proposal.ticket}, requested in {request} under policy `{proposal.policy}`."
