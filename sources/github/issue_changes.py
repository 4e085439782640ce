"""What is new on one issue or pull request since polling last read it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Final

import anyio.to_thread
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github import ci
from sources.github.conversation import Said, handovers, is_handed_over, messages, vouch
from sources.github.edits import Versions, edits_of, is_lost, renames, same_person, versions_of
from sources.github.endpoints import Endpoints
from sources.github.forks import may_start_work, with_heads
from sources.github.lookups import Lookups
from sources.github.payloads import Comment, Edit, Issue, IssueEvent, Review
from sources.github.translation import Reader, unsigned
from sources.port import CHANGED, WatchedThread

_SECOND: Final = timedelta(seconds=1)


class News:
    def __init__(
        self,
        api: Endpoints,
        reader: Reader,
        issue: Issue,
        watched: WatchedThread | None,
        lookups: Lookups,
        *,
        floor: datetime,
        start: datetime,
        seen: frozenset[str],
    ) -> None:
        self._api, self._reader, self._issue, self._watched = api, reader, issue, watched
        self._floor, self._start, self._seen = floor, start, seen
        self._lookups, self._admitted = lookups, False
        self.marks: set[str] = set()
        """What has been dealt with: the `seen` of the next reading."""

    async def read(self, comments: Sequence[Comment]) -> list[Arrival]:
        """`comments` are those of the conversation that changed since `start`."""
        api, issue = self._api, self._issue
        ours = self._watched is not None and self._watched.pull_request
        said = await messages(api, self._reader, issue, sorted(comments, key=lambda comment: comment.id))
        arrivals = await self._requests_and_remarks(said)
        if issue.state == "closed" and (ours or (issue.closed_at and issue.closed_at >= self._start)):
            if self._is_new(f"closed-{issue.closed_at}") and (self._watched or (arrivals and self._admitted)):
                arrivals.append(await self._closing())
        elif ours and (head := (await api.pull(issue.number)).head):
            failures = await ci.failures(api, self._reader, head.sha, issue.number)
            arrivals += [failure for failure in failures if self._is_new(failure.key)]
        return arrivals

    async def _requests_and_remarks(self, said: list[Said]) -> list[Arrival]:
        api, issue = self._api, self._issue
        events: Sequence[IssueEvent] | None = None
        if any(is_handed_over(self._reader, issue).values()):
            events = await api.events(issue.number)
            said = sorted([*said, *handovers(self._reader, issue, events)], key=lambda item: item.at)
        news = self._wanted(said, [item for item in said if self._is_news(item)])
        if not news:
            return []
        standings = await self._lookups.standing(news)
        self._admitted = any(standing != "ignored" for standing in standings)
        if not (self._admitted or self._lookups.can_spare(news)):
            unchecked = zip(news, vouch(news, {}, (), api.client.transport.now), strict=True)
            return [replace(arrival, opening_post=None) for item, arrival in unchecked if item.at >= self._start]
        events = await api.events(issue.number) if events is None else events
        # A transfer copies the old texts, under new ids.
        copied = max((event.created_at for event in events if event.event == "transferred"), default=None)
        known = await edits_of(api, [issue, *(item.written for item in news)])
        post_edits = [*known.get(issue.node_id, ()), *(Edit(e.created_at, e.actor) for e in renames(issue, events))]
        post_versions: Versions | None = None
        arrivals = []
        vouched = vouch(news, known, events, api.client.transport.now)
        for item, arrival, standing in zip(news, vouched, standings, strict=True):
            at = await self._time_of(item, arrival, events, listed=standing == "listed")
            if at < self._start or (copied and at <= copied):
                continue
            request, post = arrival, arrival.opening_post
            # The sender cannot have meant what someone else put into the opening post afterwards.
            rewritten = item.handover and arrival.sender is None
            if rewritten or (post and any(e.at >= at and not same_person(e.by, item.by) for e in post_edits)):
                post_versions = (
                    post_versions or await versions_of(api, issue, events) or Versions.unknown(issue, events)
                )
                if isinstance(earlier := post_versions.before(at), Issue):
                    post = self._reader.opening_post(earlier)
                    request = self._handover_of(earlier, item, events) if rewritten else arrival
            arrivals.append(replace(request, sent_at=at, opening_post=post))
        if issue.is_pull_request and any(map(may_start_work, vouched, standings)):
            return await with_heads(api, self._reader, issue.number, arrivals)
        return arrivals

    def _handover_of(self, earlier: Issue, said: Said, events: Sequence[IssueEvent]) -> Arrival:
        """The same request, with the issue as its sender saw it."""
        request = next(e.arrival for e in handovers(self._reader, earlier, events) if e.arrival.key == said.arrival.key)
        return replace(request, facts={**request.facts, CHANGED: "text"}) if is_lost(earlier) else request

    async def _time_of(self, said: Said, arrival: Arrival, events: Sequence[IssueEvent], *, listed: bool) -> datetime:
        """When it was written or, if an edit added the mention, when that was. A stop withdraws what came earlier."""
        if said.handover or not (arrival.addressed and arrival.edited_at):
            return said.at
        # This takes a request for each text, which strangers must not be able to cause.
        if listed and (versions := await versions_of(self._api, said.written, events)):
            first = await anyio.to_thread.run_sync(self._first_mention, versions)
            return max(said.at, first or said.at)
        was_read_before = said.at < self._start or unsigned(arrival).key in self._seen
        return arrival.edited_at if was_read_before and said.at >= self._floor else said.at

    def _first_mention(self, versions: Versions) -> datetime | None:
        for time in versions.times:
            text = versions.before(time + _SECOND)
            message = self._reader.message(text if isinstance(text, Issue) else self._issue, text)
            if message and message.addressed:
                return time
        return None

    def _is_news(self, said: Said) -> bool:
        """Written since `start`, or older and perhaps given its mention by an edit."""
        arrival, written = said.arrival, said.written
        # A review shows no time of change.
        may_be_edited = isinstance(written, Review) or (written.updated_at or said.at) >= self._start
        if said.at < self._start and (said.handover or not (arrival.addressed and may_be_edited)):
            return False
        new = self._is_new(arrival.key)
        self.marks.add(unsigned(arrival).key)
        return new

    def _is_new(self, mark: str) -> bool:
        new = mark not in self._seen and mark not in self.marks
        self.marks.add(mark)
        return new

    def _wanted(self, said: list[Said], news: list[Said]) -> list[Said]:
        """The news without the remarks from before the Thread was watched, which a webhook would have dropped too."""
        watched = self._watched
        # No Thread is watched before it is opened.
        news = [item for item in news if not (item.arrival.opening and item.arrival.only_if_watched)]
        if watched and (watched.pull_request or watched.first_sent is None):
            return news
        since = watched.first_sent if watched else None
        first = next((item for item in (said if watched else news) if not item.arrival.only_if_watched), None)
        if first and first in news and (since is None or first.at <= since):
            return news[news.index(first) :]
        if since is None:
            return []
        since = min(since, first.at) if first else since
        return [item for item in news if item.at >= since or not item.arrival.only_if_watched]

    async def _closing(self) -> Arrival:
        api, issue = self._api, self._issue
        # A list of issues need not say who closed them.
        by = issue.closed_by or (await api.issue(issue.number)).closed_by
        if not issue.is_pull_request:
            return self._reader.closing(issue, by)
        return self._reader.closing(await api.pull(issue.number), by, await api.reviews(issue.number))
