"""The interface between the service and a forge for what concerns all its pull requests: merges and the status."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final, Literal, Protocol, get_args

import msgspec

from eventlog.arrivals import Arrival, Receipt
from eventlog.events import Review

STATUS_NAME: Final = "mandated"
StatusState = Literal["failure", "pending", "success"]
STATES: Final[tuple[StatusState, ...]] = get_args(StatusState)
"""The worst first."""


class ForgePullRequest(msgspec.Struct, frozen=True, kw_only=True):
    thread: str
    place_id: str | None = None
    url: str | None
    branch: str | None
    """None if it is in a fork."""
    by_bot: bool


class OpenPullRequest(ForgePullRequest, frozen=True, kw_only=True):
    head: str
    commits: tuple[str, ...]
    begun_at: datetime
    """When it was opened or its oldest commit was written, whichever came first."""
    reviews: tuple[Review, ...] = ()
    """They are read only once it is known to hold a Ticket's work."""


class ListedPullRequest(ForgePullRequest, frozen=True, kw_only=True):
    merged_at: datetime | None = None
    merge_commit: str | None = None
    pushed_by_bot: bool = False
    checkpoints: tuple[str, ...] = ()
    """Those in its body, unchecked."""


class PullRequestList(msgspec.Struct, frozen=True):
    place: str
    pull_requests: Sequence[ListedPullRequest]


class Status(msgspec.Struct, frozen=True):
    state: StatusState
    description: str
    """It may be public, so it names nobody."""
    link: str | None = None
    guarded: bool = True
    """False for a pull request that has nothing to do with the agent."""


class WatchHost(Protocol):
    """The operations that the service offers to a Watch."""

    async def receive(self, arrivals: Sequence[Arrival], cursor: str | None = None) -> Receipt:
        """As in `Intake`, but with a cursor of its own."""

    async def cursor(self) -> str | None: ...

    async def first_accepted(self) -> datetime | None:
        """When the log's first Ticket was accepted, by the host's clock."""

    async def unrecorded(self, merged: Sequence[ListedPullRequest]) -> Sequence[bool]:
        """For each, whether it holds a Ticket's work and the log lacks its merge."""

    async def statuses(self, pulls: Sequence[OpenPullRequest]) -> Sequence[Status]:
        """The status that each should have now."""

    async def changed(self) -> None:
        """Wait until `statuses` may answer differently than when this last returned."""

    def report(self, part: str, failures: Sequence[str]) -> None:
        """What went wrong in the latest round of this part of the work. Health shows it."""


class Watch(Protocol):
    async def run(self, host: WatchHost) -> None:
        """Record the merges that the Source has missed and keep the status, until cancelled."""

    async def run_once(self, host: WatchHost) -> None:
        """Bring the status of every open pull request up to date, if the Source keeps one."""

    async def list_all(self, more_places: Sequence[str], former_places: Sequence[str]) -> Sequence[PullRequestList]:
        """The merged pull requests and all of the bot's, in the Source's repositories and in these.

        Raises SourceError or Later unless the answer is whole. Only a former place may be out of reach.
        """
