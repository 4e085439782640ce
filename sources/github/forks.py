"""What a fork's pull request held when someone asked for work on it. Its author can change it at any time."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github.client import Endpoints
from sources.github.payloads import Branch, Issue, Payload, Sha, Time
from sources.github.refusals import GitHubRefusal
from sources.github.translation import Translator
from sources.port import CHANGED, SourceError, Standing

# A closed pull request does not show pushes, so reopening it can bring in commits of any age.
_CHANGES: Final = ("base_ref_changed", "reopened")
_LATEST_PUSHES: Final = 50


class _Push(Payload, frozen=True):
    after: Sha
    timestamp: Time


def may_start_work(arrival: Arrival, standing: Standing) -> bool:
    return standing != "ignored" and not arrival.only_if_watched


async def facts_at(
    api: Endpoints, translator: Translator, pull: Issue, times: Sequence[datetime]
) -> list[dict[str, str]]:
    """The facts for a request at each of `times`. Read `pull` first, so that no change is missed in between."""
    now = translator.fork_facts(pull)
    if not (now and pull.head):
        return [{} for _ in times]
    pushes = await _pushes(api, pull.head)
    changes = [event.created_at for event in await api.events(pull.number) if event.event in _CHANGES]
    found = []
    for time in times:
        # Times are whole seconds, so a change in the same second counts as later.
        head = next((push.after for push in pushes if push.timestamp < time), None)
        known = all(change < time for change in changes)
        found.append({**now, "head": head} if head and known else {CHANGED: "pull_request"})
    return found


async def with_heads(api: Endpoints, translator: Translator, number: int, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Add the fork's commit to each arrival's facts.

    If GitHub fails, they are returned unchanged, because one may be a stop. The Forge then asks before each turn.
    """
    with suppress(SourceError):
        times = [arrival.sent_at or api.client.transport.now for arrival in arrivals]
        seen = await facts_at(api, translator, await api.pull(number), times)
        return [replace(each, facts=facts | each.facts) for each, facts in zip(arrivals, seen, strict=True)]
    return list(arrivals)


async def _pushes(api: Endpoints, head: Branch) -> Sequence[_Push]:
    """Newest first, by GitHub's clock. Commit dates are no use, because the author can fake them."""
    if not (head.repo and head.repo.full_name):
        return ()
    path, ref = f"/repos/{head.repo.full_name}/activity", f"refs/heads/{head.ref}"
    url = api.client.transport.url(path, ref=ref, per_page=_LATEST_PUSHES)
    try:
        # With this repository's token: an App is not installed on the fork.
        pushes = (await api.client.endpoints(api.name).page(url, tuple[_Push, ...])).content
    except GitHubRefusal:
        # The bot may have no access to a private fork. Then only the time of its last push to any branch is known.
        return [_Push(head.sha, head.repo.pushed_at)] if head.repo.pushed_at else ()
    # A list that lags behind could lack the very push that the sender saw.
    return pushes if any(push.after == head.sha for push in pushes) else ()
