"""Finds the branch that a Ticket's work starts from, and opens its pull request."""

from collections.abc import Callable

import anyio.to_thread
from msgspec.structs import replace

from sources.forge.checkpoints import checkpoint_lines, checkpoints_in
from sources.forge.client import Client, Endpoints
from sources.forge.credentials import basic_auth
from sources.forge.defusing import defuse, defuse_title
from sources.forge.discovery import configured
from sources.forge.forks import facts_at
from sources.forge.payloads import Issue, Repository
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.forge.threads import ThreadKey, parse_thread, repository_at
from sources.forge.translation import Translator
from sources.port import CHANGED, Changed, Opened, Proposal, Remote, Request, Undeliverable


class PullRequests:
    """The `Forge` of a Source."""

    def __init__(self, source: str, client: Client, published: Callable[[Repository, int], None]) -> None:
        self._published = published
        self._source = source
        self._client = client

    async def remote(self, place: str, thread: str | None, request: Request) -> Remote:
        api = self._client.endpoints(repository_at(place))
        repository = await api.repository()
        authorization = f"Basic {basic_auth(await self._client.token(api.name))}"
        remote = Remote(url=api.clone_url(repository), authorization=authorization, base=repository.default_branch)
        remote = replace(remote, default_branch=repository.default_branch, is_internal=repository.is_internal)
        remote = replace(remote, place_id=str(repository.id))
        number = parse_thread(thread).number if thread else None
        current_number = await self._number_in(repository, request.current or request.closed)
        asked_on = await _pull_request(api, number) if number else None
        current = None
        if current_number and request.current:
            current = await api.pull(current_number)
        elif current_number and (current := await _reopened(api, current_number)):
            request = replace(request, closed=None)
        if asked_on:
            remote = await self._start_from(api, repository, asked_on, request, remote)
        if current and current.state != "open":
            return replace(remote, closed=True)
        if current and current.base and current_number != number:
            if asked_on and remote.base and await _is_stranded(api, repository, current, asked_on):
                with ignore_refusal(403, 404, 409, 422):
                    await api.write("PATCH", f"/pulls/{current.number}", {"base": remote.base}, Issue)
                    return replace(remote, branch=_writable_branch(current, repository))
            # People can give the pull request another base, and rename its branch.
            # If its base was just deleted, the forge may need a few more seconds to give it another.
            base = await _first_that_exists(api, [current.base.ref], remote.base)
            return replace(remote, base=base, branch=_writable_branch(current, repository), borrowed=False)
        return remote

    async def _start_from(
        self, api: Endpoints, repository: Repository, pull: Issue, request: Request, remote: Remote
    ) -> Remote:
        """For a request that was made on `pull`."""
        if not (pull.head and pull.base):
            return remote
        bases, start = [pull.base.ref], None
        if pull.head.is_in(repository) and pull.state == "open":
            is_own = pull.user and request.listed_sender and str(pull.user.id) == request.listed_sender
            branch = _writable_branch(pull, repository)
            if self._client.settings.on_pull_request == "commit" and is_own and branch:
                return replace(remote, base=pull.base.ref, branch=branch, borrowed=True)
            return replace(remote, base=pull.head.ref)
        if pull.head.is_in(repository):
            bases = bases if pull.is_merged else [pull.head.ref, *bases]
        elif pull.state == "open" or not (pull.is_merged or request.closed):
            # A fork's branch cannot be targeted, so its commits go into the Ticket's own pull request.
            seen, translator = request.facts, Translator(self._source, self._client.settings, repository)
            if "head" not in seen:
                (seen,) = await facts_at(api, translator, pull, [request.sent_at])
            if CHANGED in seen:
                raise Changed(f"#{pull.number} may have changed since the request, and what it held then is not known")
            bases, start = [seen.get("base", pull.base.ref), *bases], seen.get("head")
        return replace(remote, base=await _first_that_exists(api, bases, remote.base), start=start)

    async def propose(self, proposal: Proposal) -> Opened:
        repository = await self._client.endpoints(repository_at(proposal.place)).repository()
        api = self._client.endpoints(repository.full_name)
        if not repository.has_pull_requests:
            raise Undeliverable(f"pull requests are turned off in {api.name}; turn them on in its settings")
        current = await self._number_in(repository, proposal.current)
        pull = await api.pull(current) if current else await _existing(api, proposal.branch)
        header = _header(proposal, pull)
        texts = await anyio.to_thread.run_sync(_title_and_body, proposal, header)
        if pull is None:
            fields = {"title": proposal.ticket, "body": header, **texts}
            fields |= {"head": proposal.branch, "base": proposal.base}
            pull = await self._open(api, fields)
        elif pull.state == "open":
            if "title" in texts:
                texts["title"] = api.new_title(pull, texts["title"])
            if any(getattr(pull, field) != text for field, text in texts.items()):
                pull = await api.write("PATCH", f"/pulls/{pull.number}", texts, Issue)
        elif current:
            raise Undeliverable(
                f"#{current} was merged or closed, and may lack the latest commits of {proposal.branch}."
            )
        self._published(repository, pull.number)
        thread = (current and proposal.current) or str(ThreadKey(self._source, api.name, pull.number))
        return Opened(thread, pull.html_url, proposal.checkpoint in checkpoints_in(pull.body), str(repository.id))

    async def _number_in(self, repository: Repository, pull_request: str | None) -> int | None:
        """None if it is in another repository, where the Ticket worked before the configuration changed."""
        if pull_request is None or (thread := parse_thread(pull_request)).source != self._source:
            return None
        if thread.repository == repository.full_name:
            return thread.number
        with ignore_refusal(404):
            if (await self._client.endpoints(thread.repository).repository()).id == repository.id:
                return thread.number
        return None

    async def _open(self, api: Endpoints, fields: dict[str, str]) -> Issue:
        try:
            return await api.open_pull(fields, draft=self._client.settings.draft)
        except ForgeRefusal as refusal:
            # Another attempt finds a pull request that has just been opened, or a base for one that was just deleted.
            is_final = refusal.status in (403, 404, 413, 422, 423) and "already exists" not in str(refusal)
            if is_final and await _first_that_exists(api, [fields["base"]], None):
                raise Undeliverable(f"{fields['head']} was pushed, but got no pull request: {refusal}") from None
            raise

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


async def _reopened(api: Endpoints, number: int) -> Issue | None:
    """No notice says so. People close and reopen a pull request by mistake, or to run its checks again."""
    with ignore_refusal(404, 410):
        if (pull := await api.pull(number)).state == "open":
            return pull
    return None


async def _is_stranded(api: Endpoints, repository: Repository, current: Issue, asked_on: Issue) -> bool:
    """Whether `current` still targets the branch of a merged pull request, from where its work would go nowhere."""
    if not (asked_on.is_merged and current.base and current.base.ref == _writable_branch(asked_on, repository)):
        return False
    # A base that a person has chosen stays.
    return all(each.event != "base_ref_changed" for each in await api.events(current.number))


def _writable_branch(pull: Issue, repository: Repository) -> str | None:
    """The pull request's branch, unless it is in a fork or is the default branch."""
    head = pull.head
    # Gitea gives `refs/pull/N/head` for a pull request that has no branch.
    if head and head.is_in(repository) and not head.ref.startswith("refs/") and repository.default_branch:
        return None if head.ref == repository.default_branch else head.ref
    return None


async def _first_that_exists(api: Endpoints, branches: list[str], default: str | None) -> str | None:
    for branch in dict.fromkeys(branches):
        with ignore_refusal(404):
            if branch == default or await api.head(branch):
                return branch
    return default


async def _existing(api: Endpoints, branch: str) -> Issue | None:
    """The branch's open pull request, or one for these very commits that was closed before we learned of it."""
    pulls = await api.pulls_from(branch)
    if found := next((pull for pull in pulls if pull.state == "open"), None):
        return found
    head = await api.head(branch) if pulls else None
    return next((pull for pull in pulls if pull.head and pull.head.sha == head), None)


def _title_and_body(proposal: Proposal, header: str) -> dict[str, str]:
    texts = {}
    if proposal.title and proposal.title.strip():
        texts["title"] = defuse_title(proposal.title, proposal.own_issue)
    if proposal.body is not None:
        # The host's lines come first, where the agent's text can neither hide nor imitate them.
        texts["body"] = f"{header}\n\n---\n\n{defuse(proposal.body, proposal.own_issue)}".rstrip()
    return texts


def _header(proposal: Proposal, pull: Issue | None) -> str:
    request = defuse(" ".join(proposal.request.split())[:500])
    origin = f"Ticket {proposal.ticket}, requested in {request} under policy `{proposal.policy}`."
    return f"{origin}\n\n{checkpoint_lines(pull.body if pull else None, proposal.checkpoint)}".rstrip()
