"""Scans one repository in one polling round: lists the issues that changed, then reads them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Final

import httpx

from eventlog.arrivals import Arrival
from sources.forge.client import Client, Endpoints, timestamp
from sources.forge.cursor import ListingProgress, Position
from sources.forge.issue_changes import IssueChanges, LookupBudget
from sources.forge.payloads import Comment, Issue
from sources.forge.refusals import ForgeRefusal, collect_errors, ignore_refusal
from sources.forge.translation import Translator
from sources.port import Later, WatchedThread

_DEFAULT_BRANCH: Final = 0
# Once an issue has been unchanged this long, nothing more will appear with that time of change.
_QUIET: Final = timedelta(seconds=10)

QuietIssues = set[tuple[int, datetime, int | None]]
"""Issues that need not be read again, each with its latest change and its number of recent comments."""

Step = Callable[[], Awaitable[None]]


class RepositoryScan:
    """A scan may be interrupted at any point. `position` then covers exactly the arrivals found so far."""

    def __init__(
        self,
        client: Client,
        translator: Translator,
        position: Position,
        quiet: QuietIssues,
        failures: list[str],
        budget: LookupBudget,
    ) -> None:
        self.repository = translator.repository
        self.arrivals: list[Arrival] = []
        self.quiet: QuietIssues = set()
        self._translator, self._was_quiet, self._failures, self._budget = translator, quiet, failures, budget
        self._api = client.endpoints(self.repository.full_name)
        self._background_api = client.endpoints(self.repository.full_name, background=True)
        self.position = deepcopy(position)
        self.position.name = self.repository.full_name
        self._live: set[int] = set()
        self._issues: dict[int, Issue] = {}
        self._comments: dict[int, dict[tuple[int, bool], Comment]] = defaultdict(dict)
        self._listed_from: datetime | None = None
        """Set if `_issues` and `_comments` hold all that changed since this time."""

    async def read_live(self, threads: Mapping[int, WatchedThread]) -> None:
        """Fetch these Threads directly, so that a backlog does not delay messages to a live Ticket."""
        self._live = set(threads)
        self.position.pull_requests &= self._live
        for number, thread in threads.items():
            with collect_errors(self._failures), ignore_refusal(404, 410):
                issue = await self._api.issue(number)
                state = (number, issue.updated_at or self._api.client.transport.now, None)
                # CI does not change a pull request's time.
                if thread.pull_request or state not in self._was_quiet:
                    await self._read(self._api, issue, thread, None)
                self._mark_if_quiet(state)

    async def list_changes(self, between_pages: Step) -> None:
        """List the issues that changed. An interrupted listing resumes at its next page."""
        position = self.position
        start, resumed = position.start, position.listing
        listing = resumed or ListingProgress(feed=0, newest=position.newest)
        # Where issues and pull requests are both turned off, the forge has none of the feeds.
        feeds = self._api.feeds if self.repository.has_issues or self.repository.has_pull_requests else ()
        for index, path in list(enumerate(feeds))[listing.feed :]:
            response_type: type[list[Issue]] | type[list[Comment]] = list[Comment] if index else list[Issue]
            try:
                url = httpx.URL(listing.next_page) if listing.next_page else self._feed(path, start)
                async for page in self._background_api.each_page(url, response_type):
                    changes, began = self._note(page.content, start), listing.began
                    # A page that was already read can get a change, so a later page must not move the time past that.
                    newest = max([listing.newest, *(min(change, began or change) for change in changes)])
                    next_page, began = str(page.next) if page.next else None, began or self._api.client.transport.now
                    listing = ListingProgress(feed=index, next_page=next_page, newest=newest, began=began)
                    if page.next:
                        position.listing = listing
                        await between_pages()
            except ForgeRefusal as refusal:
                # With pull requests turned off, their feed is not found.
                if (path, refusal.status) != ("/pulls/comments", 404):
                    # The address of the next page may have expired.
                    position.listing = None
                    raise
            listing = ListingProgress(feed=index + 1, newest=listing.newest)
            if position.listing:
                position.listing = listing
        position.newest, position.listing = listing.newest, None
        if not resumed:
            self._listed_from = start
            kept = {*position.pending, *self._live, _DEFAULT_BRANCH}
            position.seen = {number: handled for number, handled in position.seen.items() if number in kept}

    async def read_changes(self, watched: Mapping[int, WatchedThread], between_issues: Step) -> None:
        """An issue that cannot be read now stays pending, and does not block the others."""
        limited = None
        for number in sorted(self.position.pending, key=lambda number: (number not in watched, number)):
            try:
                with collect_errors(self._failures):
                    # It may have been deleted or moved since it was listed, or not be visible everywhere yet.
                    with ignore_refusal(404, 410):
                        await self._read_change(number, watched.get(number))
                    self.position.pending.pop(number, None)
                await between_issues()
            except Later as later:
                # Continue: most of the other issues can be read from the listing, without another request.
                limited = later
        if limited:
            raise limited

    async def read_default_branch(self) -> None:
        # An empty repository has no such branch.
        with ignore_refusal(404):
            commit = await self._background_api.head(self.repository.default_branch or "")
            found = await self._background_api.failures(self._translator, commit, None)
            failed = {each.key: each for each in found if each.sent_at and each.sent_at >= self.position.floor}
            seen = self.position.seen.get(_DEFAULT_BRANCH, ())
            self.arrivals += [each for key, each in failed.items() if key not in seen]
            self._remember(_DEFAULT_BRANCH, frozenset(failed))

    def _feed(self, path: str, since: datetime) -> httpx.URL:
        # Newest first: if an item changes between two pages, one is seen twice. Oldest first would skip one.
        url = self._api.url(path, since=timestamp(since), sort="updated", direction="desc")
        return url.copy_set_param("state", "all") if path == "/issues" else url

    def _note(self, items: Sequence[Issue] | Sequence[Comment], start: datetime) -> list[datetime]:
        """Returns when each issue changed. Issues are listed first, so no comment before those times is missed."""
        for item in items:
            self.position.pending.setdefault(item.number, start)
            if isinstance(item, Issue):
                self._issues[item.number] = item
            else:
                self._comments[item.number][item.id, item.path is None] = item
        return [item.updated_at for item in items if isinstance(item, Issue) and item.updated_at]

    async def _read_change(self, number: int, watched: WatchedThread | None) -> None:
        api = self._background_api
        if number not in self.position.pending:
            return None
        if self.position.pending[number] != self._listed_from:
            return await self._read(api, await api.issue(number), watched, None)
        issue = self._issues.get(number) or await api.issue(number)
        recent, now = list(self._comments[number].values()), api.client.transport.now
        state = (number, max(text.updated_at or now for text in (issue, *recent)), len(recent))
        if state not in self._was_quiet:
            await self._read(api, issue, watched, [comment for comment in recent if comment.path is None])
        return self._mark_if_quiet(state)

    async def _read(
        self, api: Endpoints, issue: Issue, watched: WatchedThread | None, comments: Sequence[Comment] | None
    ) -> None:
        """If `comments` is None, they are fetched."""
        if issue.repository_name != api.name:
            return
        number, position = issue.number, self.position
        start, seen = position.pending.get(number, position.start), position.seen.get(number, frozenset())
        first_reading = watched and watched.pull_request and number not in position.pull_requests
        if first_reading:
            # People can write on a pull request before its Ticket has subscribed to it.
            start, seen, comments = position.floor, frozenset(), None
        if comments is None:
            comments = [] if issue.comments == 0 else await api.comments(number, since=timestamp(start))
        changes = IssueChanges(
            api, self._translator, issue, watched, self._budget, floor=position.floor, start=start, seen=seen
        )
        self.arrivals += await changes.read(comments)
        self._remember(number, frozenset(changes.handled))
        position.pending.pop(number, None)
        if first_reading:
            position.pull_requests |= {number}

    def _remember(self, number: int, handled: frozenset[str]) -> None:
        if handled:
            self.position.seen[number] = handled
        else:
            self.position.seen.pop(number, None)

    def _mark_if_quiet(self, state: tuple[int, datetime, int | None]) -> None:
        if self._api.client.transport.now - state[1] > _QUIET:
            self.quiet.add(state)
