"""What a fork's pull request held when someone asked for work on it. Its author can change it at any time."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.forge.client import Endpoints
from sources.forge.payloads import Issue
from sources.forge.translation import Translator
from sources.port import CHANGED, SourceError, Standing

# A closed pull request does not show pushes, so reopening it can bring in commits of any age.
_CHANGES: Final = ("base_ref_changed", "reopened")


def may_start_work(arrival: Arrival, standing: Standing) -> bool:
    return standing != "ignored" and not arrival.only_if_watched


async def facts_at(
    api: Endpoints, translator: Translator, pull: Issue, times: Sequence[datetime]
) -> list[dict[str, str]]:
    """The facts for a request at each of `times`. Read `pull` first, so that no change is missed in between."""
    if pull.is_merged or not (pull.head and pull.base) or pull.head.is_in(translator.repository):
        return [{} for _ in times]
    pushes = await api.pushes(pull)
    at_closing = None if pull.state == "open" else api.head_at_closing(pull.head, pushes)
    # A list that lags behind could lack the very push that the sender saw.
    if not any(push.after == pull.head.sha for push in pushes):
        pushes = ()
    changes = [event.created_at for event in await api.events(pull.number) if event.event in _CHANGES]
    found = []
    for time in times:
        # Times are whole seconds, so a change in the same second counts as later.
        head = next((push.after for push in pushes if push.timestamp < time), None)
        if at_closing and pull.closed_at and pull.closed_at < time:
            head = at_closing
        known = all(change < time for change in changes)
        found.append({"head": head, "base": pull.base.ref} if head and known else {CHANGED: "pull_request"})
    return found


async def with_heads(api: Endpoints, translator: Translator, number: int, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Add the fork's commit to each arrival's facts.

    If the forge fails, they are returned unchanged, because one may be a stop. The Forge then asks before each turn.
    """
    with suppress(SourceError):
        times = [arrival.sent_at or api.client.transport.now for arrival in arrivals]
        seen = await facts_at(api, translator, await api.pull(number), times)
        return [replace(each, facts=facts | each.facts) for each, facts in zip(arrivals, seen, strict=True)]
    return list(arrivals)
