"""Lists a repository's pull requests, for comparing them with the log."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from sources.forge.checkpoints import checkpoints_in
from sources.forge.client import Client, Endpoints
from sources.forge.discovery import is_under
from sources.forge.payloads import Issue, Repository
from sources.forge.refusals import ignore_refusal
from sources.forge.threads import ThreadKey, repository_at
from sources.forge.translation import Translator
from sources.port import SourceError
from sources.watch_port import ListedPullRequest, PullRequestList


def common_fields(translator: Translator, pull: Issue) -> dict[str, Any]:
    """Those of a `ForgePullRequest`."""
    if pull.base and pull.base.repo and not pull.base.is_in(translator.repository):
        raise SourceError(f"another repository has just taken the name {translator.repository.full_name}")
    return {
        "thread": str(ThreadKey(translator.source, translator.repository.full_name, pull.number)),
        "place_id": str(translator.repository.id),
        "url": pull.html_url,
        "branch": pull.branch_in(translator.repository),
        "by_bot": translator.is_our_bot(pull.user),
    }


def listed(translator: Translator, pull: Issue) -> ListedPullRequest:
    found = ListedPullRequest(**common_fields(translator, pull))
    if pull.is_merged:
        found = replace(found, merged_at=pull.merged_at or pull.closed_at, merge_commit=pull.merge_commit_sha)
    return replace(found, checkpoints=tuple(checkpoints_in(pull.body))) if found.by_bot else found


async def closed_since(api: Endpoints, since: datetime) -> list[Issue]:
    """The closed pull requests that have changed since then."""
    found = []
    async for page in api.each_page(api.url("/pulls", state="closed", **api.recently_changed_first), list[Issue]):
        recent = [pull for pull in page.content if (pull.updated_at or since) >= since]
        found += recent
        if len(recent) < len(page.content):
            break
    return found


async def list_all(
    source: str, client: Client, more_places: Sequence[str], former_places: Sequence[str]
) -> list[PullRequestList]:
    repositories: dict[int, Repository] = {}
    for entry in (*client.settings.repositories, *map(repository_at, more_places)):
        api = client.endpoints(entry)
        if not entry.endswith("/*"):
            found = [await api.repository()]
        # Archived ones too: their merges still count.
        elif not (found := [each for each in await api.accessible() if is_under(entry, each.full_name)]):
            raise SourceError(f"the credentials have access to no repository of {entry}")
        repositories |= {each.id: each for each in found}
    listings = {
        id: await _listing(client, Translator(source, client.settings, each)) for id, each in repositories.items()
    }
    known = {each.full_name.lower() for each in repositories.values()}
    for name in (name for name in map(repository_at, former_places) if name.lower() not in known):
        with ignore_refusal(403, 404, 410):
            former = await client.endpoints(name).repository()
            if former.id not in listings and former.has_pull_requests:
                listings[former.id] = await _listing(client, Translator(source, client.settings, former))
    return list(listings.values())


async def _listing(client: Client, translator: Translator) -> PullRequestList:
    name = translator.repository.full_name
    api = client.endpoints(name)
    if not translator.repository.has_pull_requests:
        raise SourceError(f"pull requests are turned off in {name}, which hides those that were merged")
    # They come in the order of creation, so one that changes meanwhile cannot slip between two pages.
    pulls = {pull.number: pull for pull in await api.all("/pulls", list[Issue], state="all")}.values()
    of_others = [pull for pull in pulls if pull.is_merged and not translator.is_our_bot(pull.user)]
    pushed = await api.pushed_by_bot(translator.repository, of_others) if of_others else set()
    found = (replace(listed(translator, pull), pushed_by_bot=pull.number in pushed) for pull in pulls)
    return PullRequestList(f"{translator.source}:{name}", [each for each in found if each.by_bot or each.merged_at])
