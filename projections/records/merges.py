"""Merges, and which pull requests and branches have a Ticket's work."""

from typing import Literal

from eventlog.events import Merge, MergeRecorded
from eventlog.instants import Instant
from eventlog.policy import fold_case
from projections.records.base import Record
from projections.records.triggers import Trigger

LinkKind = Literal["pull_request", "push", "merge"]


class WorkLink(Record):
    """A Ticket has published a pull request, has pushed to a branch, or had its work merged into a branch."""

    name: str
    """See `pull_request_name` and `branch_name`."""
    kind: LinkKind
    ticket: str
    request: str
    where: str
    """The pull request's Thread, or the branch's repository."""
    position: int
    """When that last happened."""
    url: str | None = None
    branch: str | None = None
    merge: int | None = None
    """The position of the pull request's latest merge. An inbox reuses a Thread for a Ticket's next pull request."""
    left_behind: bool = False
    stopped: bool = False
    """Only for a Ticket that a restore left behind, since it has no record of its own."""

    @property
    def key(self) -> str:
        return link_key(self.kind, self.request, self.where, self.name)


def link_key(kind: LinkKind, request: str, where: str, name: str) -> str:
    return f"{kind} {request} {where} {name}"


def pull_request_name(thread: str) -> str:
    """Without the Source, since a repository can move to another one."""
    return fold_case(thread.partition(":")[2])


def branch_name(branch: str) -> str:
    return f"refs/heads/{branch}"


class Change(Record):
    """One merge of a pull request."""

    position: int
    """That of its notice."""
    merged_at: Instant
    pull_request: str
    reported: Merge
    recorded: MergeRecorded
    place: str
    """With the repository's id, if its Threads have that."""

    @classmethod
    def of(cls, notice: Trigger, recorded: MergeRecorded, spelling: str | None = None) -> "Change":
        return cls(
            position=notice.position,
            merged_at=recorded.merged_at,
            pull_request=notice.thread,
            reported=notice.merge or Merge.from_facts(notice.facts),
            recorded=recorded,
            place=spelling or recorded.place,
        )

    @property
    def ticket(self) -> str:
        return self.recorded.contributions[0].ticket

    @property
    def request(self) -> str:
        return self.recorded.contributions[0].request

    @property
    def requester(self) -> str | None:
        return self.recorded.contributions[0].requester

    @property
    def policy(self) -> str | None:
        return self.recorded.contributions[0].policy

    @property
    def url(self) -> str | None:
        return self.recorded.url

    @property
    def merged_by(self) -> str | None:
        return self.reported.by

    @property
    def merge_commit(self) -> str | None:
        return self.reported.commit

    @property
    def head(self) -> str | None:
        return self.reported.head

    @property
    def executor(self) -> str | None:
        return self._joined("executors")

    @property
    def agent(self) -> str | None:
        return self._joined("agents")

    @property
    def model(self) -> str | None:
        return self._joined("models")

    @property
    def flagged(self) -> bool:
        return bool(self.recorded.flags)

    @property
    def flags(self) -> str:
        return " ".join(self.recorded.flags)

    def _joined(self, field: str) -> str | None:
        names = (name for each in self.recorded.contributions for name in getattr(each, field))
        return ", ".join(dict.fromkeys(names)) or None
