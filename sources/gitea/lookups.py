"""Asks the API for what a webhook leaves out. Each function returns what polling would, under the same keys."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.forge.client import Endpoints
from sources.forge.conversation import (
    TimelineItem,
    handovers,
    marked_unverified,
    messages,
    needs_repeating,
    verify_senders,
)
from sources.forge.payloads import Comment, Issue, same_person
from sources.forge.refusals import ignore_refusal
from sources.forge.translation import Translator
from sources.gitea import ci, timeline
from sources.gitea.webhooks import GiteaEvent, failure_of
from sources.port import Intake

_SAME_ACTION: Final = timedelta(seconds=2)


async def handover(api: Endpoints, translator: Translator, event: GiteaEvent, issue: Issue) -> list[Arrival]:
    """The payload does not say which label or assignee is new. Its text is the one that the sender saw."""
    how = "assigned" if event.action == "assigned" else "labeled"
    return [
        translator.with_fork_facts(item.arrival, issue)
        for item in handovers(translator, issue, await api.events(issue.number))
        if item.arrival.facts["request"] == how and _is_part_of(event, issue, item)
        # A later one comes with its own webhook, and perhaps another text.
        if item.at <= (issue.updated_at or item.at) + _SAME_ACTION
    ]


async def review(
    api: Endpoints, translator: Translator, event: GiteaEvent, pull: Issue, intake: Intake | None
) -> list[Arrival]:
    """Inline comments have no webhook of their own."""
    found = await messages(api, translator, pull, [])
    items = [item for item in found if item.written is not pull and _is_part_of(event, pull, item)]
    known = await api.edits(translator, pull, [item.written for item in items])
    verified = verify_senders(items, known, (), api.client.transport.now)
    if intake and any(known.values()) and "listed" in await intake.standing([items[0].arrival]):
        thread = items[0].arrival.thread
        watched = next((each for each in await intake.watched([thread]) if each.thread == thread), None)
        for index, item in enumerate(items):
            if needs_repeating(item, edits := known[item.written.node_id], watched):
                verified[index] = marked_unverified(verified[index], item, edits)
    return [translator.with_fork_facts(arrival, pull) for arrival in verified]


async def comment(api: Endpoints, pull: Issue, written: Comment) -> Comment | None:
    """Add its file, line and code if it is in a review thread. None if it is part of a draft review, or was deleted."""
    with ignore_refusal(404):
        url = api.url(f"/issues/comments/{written.id}")
        # Only a comment of the conversation has content here.
        if (await api.authorized(partial(api.client.transport.repeatable, "GET", url))).status_code != 204:
            return written
        _, inline = await api.reviews(pull.number)
        if found := next((each for each in inline if each.id == written.id), None):
            return replace(
                written, key=found.key, path=found.path, line=found.line, side=found.side, diff_hunk=found.diff_hunk
            )
        if any(entry.id == written.id for entry in await timeline.entries(api, pull.number)):
            return written
    return None


async def failures(
    api: Endpoints, translator: Translator, event: GiteaEvent, heads: Mapping[str, int]
) -> Sequence[Arrival]:
    """The payload of a status names no branch, and not who started its run."""
    commit, status = event.sha or "", event.status
    numbers: list[int | None] = [heads[commit]] if commit in heads else []
    if "ci" in translator.settings.listen and await api.head(event.repository.default_branch or "") == commit:
        numbers.append(None)
    return [
        failure
        for number in numbers
        if (failure := failure_of(translator, status, commit, number))
        if not await ci.is_started_by_outsider(api, translator, status, number)
    ]


def _is_part_of(event: GiteaEvent, issue: Issue, item: TimelineItem) -> bool:
    return same_person(item.by, event.sender) and item.at >= (issue.updated_at or item.at) - _SAME_ACTION
