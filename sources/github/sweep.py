"""One reading of one repository: what is new since its Position."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github import ci
from sources.github.conversation import Said, handovers, is_handed_over, messages, vouch
from sources.github.cursor import Position
from sources.github.endpoints import Endpoints
from sources.github.payloads import Comment, Issue, IssueEvent
from sources.github.refusals import outliving, unless_refused
from sources.github.translation import Reader, unsigned
from sources.port import WatchedThread

_DEFAULT_BRANCH: Final = 0
# After this long, nothing more will turn up under an issue's time of change.
_QUIET: Final = timedelta(seconds=10)

Settled = dict[int, tuple[datetime, int]]
"""Issues that need no second look while their latest change and their number of recent comments stay as given."""


class Sweep:
    def __init__(
        self, api: Endpoints, reader: Reader, position: Position, watched: Mapping[int, WatchedThread], settled: Settled
    ) -> None:
        self._api = api
        self._reader = reader
        self._position = position
        self._watched = watched
        self._was_settled = settled
        self._pull_requests = frozenset(number for number, thread in watched.items() if thread.pull_request)
        self._seen: dict[int, set[str]] = defaultdict(set)
        self.settled: Settled = {}
        self.failures: list[str] = []
        """Why some Threads could not be read. They hold up no other, and are read again from the same time."""

    async def run(self) -> tuple[list[Arrival], Position]:
        api, start = self._api, self._position.start
        issues = {issue.number: issue for issue in await api.changed("/issues", list[Issue], start, state="all")}
        comments: dict[int, list[Comment]] = defaultdict(list)
        for path in ("/issues/comments", "/pulls/comments"):
            for comment in await api.changed(path, list[Comment], start):
                comments[comment.number].append(comment)
        arrivals, unread = [], set()
        for number in sorted({*issues, *comments, *self._pull_requests}):
            # It may have been deleted or moved since it was listed, or not be visible everywhere yet.
            with outliving(self.failures), unless_refused(404, 410):
                issue = issues.get(number) or await api.issue(number)
                if issue.repository_name == api.name:
                    arrivals += await self._issue(issue, comments[number])
                    continue
            unread.add(number)
        # Issues were read first, so nothing read afterwards can be missing from before their newest change.
        changes = [] if self.failures else [issue.updated_at for issue in issues.values() if issue.updated_at]
        if "ci" in self._reader.settings.listen:
            unread.add(_DEFAULT_BRANCH)
            # An empty repository has no such branch.
            with outliving(self.failures), unless_refused(404):
                arrivals += await self._default_branch()
                unread.remove(_DEFAULT_BRANCH)
        self._seen |= {number: set(self._position.seen.get(number, ())) for number in unread}
        position = replace(
            self._position,
            name=self._reader.repository.full_name,
            newest=max([self._position.newest, *changes]),
            seen={number: frozenset(marks) for number, marks in self._seen.items() if marks},
            pull_requests=self._pull_requests - (unread - self._position.pull_requests),
        )
        return sorted(arrivals, key=lambda arrival: arrival.sent_at or start), position

    async def _issue(self, issue: Issue, recent: Sequence[Comment]) -> list[Arrival]:
        number, position, now = issue.number, self._position, self._api.client.transport.now
        ours = number in self._pull_requests
        state = (max(text.updated_at or now for text in (issue, *recent)), len(recent))
        seen = position.seen.get(number, frozenset())
        if not ours and self._was_settled.get(number) == state:
            self._seen[number], self.settled[number] = set(seen), state
            return []
        start, comments = position.start, [comment for comment in recent if comment.path is None]
        if ours and number not in position.pull_requests:
            # People can write on a pull request before its Ticket has subscribed to it.
            start, comments, seen = position.floor, await self._api.comments(number), frozenset()
        said = await messages(self._api, self._reader, issue, sorted(comments, key=lambda comment: comment.id))
        arrivals = await self._requests_and_remarks(issue, said, start, seen)
        wanted = number in self._watched or bool(arrivals)
        if issue.state == "closed" and (ours or (issue.closed_at and issue.closed_at >= start)):
            if self._is_new(number, f"closed-{issue.closed_at}", seen) and wanted:
                arrivals.append(await self._closing(issue))
        elif ours and (head := (await self._api.pull(number)).head):
            failures = await ci.failures(self._api, self._reader, head.sha, number)
            arrivals += [failure for failure in failures if self._is_new(number, failure.key, seen)]
        if now - state[0] > _QUIET:
            self.settled[number] = state
        return arrivals

    async def _requests_and_remarks(
        self, issue: Issue, said: list[Said], start: datetime, seen: frozenset[str]
    ) -> list[Arrival]:
        events: Sequence[IssueEvent] | None = None
        if any(is_handed_over(self._reader, issue).values()):
            events = await self._api.events(issue.number)
            said = sorted([*said, *handovers(self._reader, issue, events)], key=lambda item: item.at)
        news = self._wanted(issue.number, said, [item for item in said if self._is_news(issue, item, start, seen)])
        if not news:
            return []
        events = await self._api.events(issue.number) if events is None else events
        # A transfer copies the old texts, under new ids.
        copied = max((event.created_at for event in events if event.event == "transferred"), default=None)
        news = [item for item in news if copied is None or item.at > copied]
        arrivals = []
        for item, arrival in zip(news, await vouch(self._api, news, events), strict=True):
            if item.at >= start:
                arrivals.append(arrival)
            elif arrival.addressed and arrival.edited_at and arrival.edited_at >= start:
                arrivals.append(replace(arrival, sent_at=arrival.edited_at))
        return arrivals

    def _is_news(self, issue: Issue, said: Said, start: datetime, seen: frozenset[str]) -> bool:
        """Written since `start`, or older and perhaps given its mention by an edit."""
        arrival = said.arrival
        if said.handover:
            return said.at >= start and self._is_new(issue.number, f"{arrival.key}-{said.at}", seen)
        if said.at < (self._position.floor if arrival.addressed else start):
            return False
        new = self._is_new(issue.number, arrival.key, seen)
        # An edit that takes the mention away makes no second message.
        self._seen[issue.number].add(unsigned(arrival).key)
        return new

    def _is_new(self, number: int, mark: str, seen: frozenset[str]) -> bool:
        new = mark not in seen and mark not in self._seen[number]
        self._seen[number].add(mark)
        return new

    def _wanted(self, number: int, said: list[Said], news: list[Said]) -> list[Said]:
        """The news without the remarks from before the Thread was watched, which a webhook would have dropped too."""
        watched = self._watched.get(number)
        first = next((item for item in (said if watched else news) if not item.arrival.only_if_watched), None)
        if first is None or first not in news:
            return news if watched else []
        if watched and (watched.pull_request or watched.since < first.at):
            return news
        return news[news.index(first) :]

    async def _closing(self, issue: Issue) -> Arrival:
        api, number = self._api, issue.number
        # A list of issues need not say who closed them.
        by = issue.closed_by or (await api.issue(number)).closed_by
        if not issue.is_pull_request:
            return self._reader.closing(issue, by)
        return self._reader.closing(await api.pull(number), by, await api.reviews(number))

    async def _default_branch(self) -> list[Arrival]:
        commit = await self._api.head(self._reader.repository.default_branch or "")
        seen = self._position.seen.get(_DEFAULT_BRANCH, frozenset())
        return [
            failure
            for failure in await ci.failures(self._api, self._reader, commit, None)
            if failure.sent_at
            and failure.sent_at >= self._position.floor
            and self._is_new(_DEFAULT_BRANCH, failure.key, seen)
        ]
