"""What is new on one issue or pull request since polling last read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final

import anyio.to_thread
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
from sources.forge.edits import Versions, is_lost, renames
from sources.forge.forks import may_start_work, with_heads
from sources.forge.merges import merge_notice
from sources.forge.payloads import Comment, Edit, Issue, IssueEvent, Review
from sources.forge.translation import Translator, without_sender
from sources.port import CHANGED, Intake, WatchedThread

_SECOND: Final = timedelta(seconds=1)
_WEBHOOK_SECONDS: Final = 5


@dataclass
class LookupBudget:
    """Limits one round's requests for messages that the policy ignores, so strangers cannot delay listed people."""

    intake: Intake
    issues_left: int = 3

    def spend_on(self, ignored: Sequence[TimelineItem], assumed: Mapping[str, list[Edit]]) -> bool:
        """Whether to look up these texts. An edited one otherwise loses its sender, whom an operator may list."""
        changed = any(isinstance(item.written, Review) or item.written.updated_at != item.at for item in ignored)
        changed = changed or any(assumed.values())
        self.issues_left -= changed
        return changed and self.issues_left >= 0


@dataclass
class IssueChanges:
    api: Endpoints
    translator: Translator
    issue: Issue
    watched: WatchedThread | None
    budget: LookupBudget
    floor: datetime
    start: datetime
    seen: frozenset[str]

    def __post_init__(self) -> None:
        self._admitted = False
        self.handled: set[str] = set()
        """What this read has handled. It becomes the next read's `seen`."""

    async def read(self, comments: Sequence[Comment]) -> list[Arrival]:
        """`comments` are those of the conversation that changed since `start`."""
        api, issue = self.api, self.issue
        ours = self.watched is not None and self.watched.pull_request
        timeline = await messages(api, self.translator, issue, sorted(comments, key=lambda comment: comment.id))
        arrivals = await self._messages(timeline)
        if issue.state == "closed" and (ours or (issue.closed_at and issue.closed_at >= self.start)):
            # Only the Engine can tell whether a merge has a Ticket's work.
            is_wanted = issue.is_merged or self.watched or (arrivals and self._admitted)
            if self._is_new(f"{'merged' if issue.is_merged else 'closed'}-{issue.closed_at}") and is_wanted:
                arrivals.append(await self._closing())
        elif ours and (head := (await api.pull(issue.number)).head):
            failures = await api.failures(self.translator, head.sha, issue.number)
            arrivals += [failure for failure in failures if self._is_new(failure.key)]
        return arrivals

    async def _messages(self, timeline: list[TimelineItem]) -> list[Arrival]:
        api, issue = self.api, self.issue
        events: Sequence[IssueEvent] | None = None
        if any(self.translator.is_handed_over(issue).values()):
            events = await api.events(issue.number)
            timeline = sorted([*timeline, *handovers(self.translator, issue, events)], key=lambda item: item.at)
        new_items = self._wanted(timeline, [item for item in timeline if self._is_new_message(item)])
        if not new_items:
            return []
        standings = await self.budget.intake.standing([item.arrival for item in new_items])
        self._admitted = any(standing != "ignored" for standing in standings)
        assumed = api.assumed_edits([item.written for item in new_items])
        if not (self._admitted or self.budget.spend_on(new_items, assumed)):
            unchecked = zip(new_items, verify_senders(new_items, assumed, (), api.client.transport.now), strict=True)
            return [replace(arrival, opening_post=None) for item, arrival in unchecked if item.at >= self.start]
        events = await api.events(issue.number) if events is None else events
        # A transfer copies the old texts, under new ids.
        copied = max((event.created_at for event in events if event.event == "transferred"), default=None)
        known = await api.edits(self.translator, issue, [issue, *(item.written for item in new_items)])
        post_edits = [*known.get(issue.node_id, ()), *(Edit(e.created_at, e.actor) for e in renames(issue, events))]
        post_versions: Versions | None = None
        arrivals, doubted = [], []
        verified = verify_senders(new_items, known, events, api.client.transport.now)
        for item, arrival, standing in zip(new_items, verified, standings, strict=True):
            edits = post_edits if item.written is issue else known.get(item.written.node_id, ())
            unverified = standing == "listed" and needs_repeating(item, edits, self.watched)
            dated = replace(item.arrival, edited_at=arrival.edited_at) if unverified else arrival
            at = await self._time_of(item, dated, events, listed=standing == "listed" and not unverified)
            if at < self.start or (copied and at <= copied):
                continue
            if standing != "ignored" and arrival.sender is None and any(edit.is_assumed for edit in edits):
                doubted.append(item)
            request, post = marked_unverified(arrival, item, edits) if unverified else arrival, arrival.opening_post
            # The sender did not ask for what someone else added to the opening post afterwards.
            rewritten = item.handover and arrival.sender is None
            if rewritten or (post and any(e.at >= at and not e.is_known_to(item.by) for e in post_edits)):
                post_versions = post_versions or await api.versions(issue, events) or Versions.unknown(issue, events)
                if isinstance(earlier := post_versions.before(at), Issue):
                    post = self.translator.opening_post(earlier)
                    request = self._handover_of(earlier, item, events) if rewritten else request
            arrivals.append(replace(request, sent_at=at, opening_post=post))
        await self._let_webhooks_go_first(doubted)
        if issue.is_pull_request and any(map(may_start_work, verified, standings)):
            return await with_heads(api, self.translator, issue.number, arrivals)
        return arrivals

    async def _let_webhooks_go_first(self, items: Sequence[TimelineItem]) -> None:
        """A webhook brings a text with its sender. If polling stored it first, the log would keep it without."""
        client = self.api.client
        if items and client.settings.webhook_secret_env:
            age = (client.transport.now - max(item.at for item in items)).total_seconds()
            await anyio.sleep(max(0, _WEBHOOK_SECONDS - max(0, age)))

    def _handover_of(self, earlier: Issue, item: TimelineItem, events: Sequence[IssueEvent]) -> Arrival:
        """The same request, with the issue as its sender saw it."""
        request = next(
            e.arrival for e in handovers(self.translator, earlier, events) if e.arrival.key == item.arrival.key
        )
        return replace(request, facts={**request.facts, CHANGED: "text"}) if is_lost(earlier) else request

    async def _time_of(
        self, item: TimelineItem, arrival: Arrival, events: Sequence[IssueEvent], *, listed: bool
    ) -> datetime:
        """When it was written or, if an edit added the mention, when that was. A stop withdraws what came earlier."""
        if item.handover or not (arrival.addressed and arrival.edited_at):
            return item.at
        # This takes a request for each text, which strangers must not be able to cause.
        if listed and (versions := await self.api.versions(item.written, events)):
            first = await anyio.to_thread.run_sync(self._first_mention, versions)
            return max(item.at, first or item.at)
        was_read_before = item.at < self.start or without_sender(arrival).key in self.seen
        return arrival.edited_at if was_read_before and item.at >= self.floor else item.at

    def _first_mention(self, versions: Versions) -> datetime | None:
        for time in versions.times:
            text = versions.before(time + _SECOND)
            message = self.translator.message(text if isinstance(text, Issue) else self.issue, text)
            if message and message.addressed:
                return time
        return None

    def _is_new_message(self, item: TimelineItem) -> bool:
        """Written since `start`, or older and perhaps given its mention by an edit."""
        arrival, written = item.arrival, item.written
        # A review shows no time of change.
        may_be_edited = isinstance(written, Review) or (written.updated_at or item.at) >= self.start
        if item.at < self.start and (item.handover or not (arrival.addressed and may_be_edited)):
            return False
        new = self._is_new(arrival.key)
        self.handled.add(without_sender(arrival).key)
        return new

    def _is_new(self, mark: str) -> bool:
        new = mark not in self.seen and mark not in self.handled
        self.handled.add(mark)
        return new

    def _wanted(self, timeline: list[TimelineItem], new_items: list[TimelineItem]) -> list[TimelineItem]:
        """Drop comments from before the Thread was watched, as a webhook would have."""
        watched = self.watched
        # No Thread is watched before it is opened.
        new_items = [item for item in new_items if not (item.arrival.opening and item.arrival.only_if_watched)]
        if watched and (watched.pull_request or watched.first_sent is None):
            return new_items
        since = watched.first_sent if watched else None
        first = next((item for item in (timeline if watched else new_items) if not item.arrival.only_if_watched), None)
        if first and first in new_items and (since is None or first.at <= since):
            return new_items[new_items.index(first) :]
        if since is None:
            return []
        since = min(since, first.at) if first else since
        return [item for item in new_items if item.at >= since or not item.arrival.only_if_watched]

    async def _closing(self) -> Arrival:
        api, issue = self.api, self.issue
        if issue.is_pull_request and (pull := await api.pull(issue.number)).is_merged:
            return await merge_notice(api, self.translator, pull, issue.closed_by)
        # A list of issues need not say who closed them.
        return self.translator.closing(issue, issue.closed_by or await api.closed_by(issue))
