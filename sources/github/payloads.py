"""The parts of GitHub's objects that are used here. Webhooks and the REST API share them."""

from datetime import datetime
from typing import Annotated, Final, Generic, NamedTuple, TypeVar

import msgspec

from sources.github.threads import COMMIT, REPOSITORY

T = TypeVar("T")

MAX_BODY_CHARACTERS: Final = 262_144
"""GitHub stores no longer body."""

Time = Annotated[datetime, msgspec.Meta(tz=True)]
Body = Annotated[str, msgspec.Meta(max_length=MAX_BODY_CHARACTERS)]
Number = Annotated[int, msgspec.Meta(ge=1, lt=10**18)]
Sha = Annotated[str, msgspec.Meta(pattern=rf"^{COMMIT}\Z")]


class Payload(msgspec.Struct, frozen=True, kw_only=True):
    pass


class GraphQLObject(Payload, frozen=True, rename="camel"):
    pass


class PageInfo(GraphQLObject, frozen=True):
    has_next_page: bool = False
    end_cursor: str | None = None


class Connection(GraphQLObject, Generic[T], frozen=True):
    """One page of a GraphQL list."""

    nodes: tuple[T | None, ...] = ()
    page_info: PageInfo = PageInfo()


class User(Payload, frozen=True):
    login: str
    id: int | None = None
    type: str = "User"

    @property
    def name(self) -> str:
        """The login without `[bot]`, which GitHub's own APIs do not agree on."""
        return self.login.removesuffix("[bot]")

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot" or self.login != self.name

    @property
    def is_real_account(self) -> bool:
        """`ghost` stands for every deleted account, and a mannequin for an imported name."""
        return self.type in ("User", "Bot") and self.login.lower() not in ("ghost", "")


class Edit(NamedTuple):
    at: datetime
    by: User | None


class Permissions(Payload, frozen=True):
    push: bool = False


class Repository(Payload, frozen=True):
    id: int
    full_name: Annotated[str, msgspec.Meta(pattern=rf"^{REPOSITORY}\Z")]
    default_branch: str | None = None
    clone_url: str | None = None
    archived: bool = False
    permissions: Permissions | None = None
    has_issues: bool = True
    has_pull_requests: bool = True
    private: bool | None = None
    visibility: str | None = None

    @property
    def is_public(self) -> bool:
        """Not known to be private. An internal repository counts as private."""
        return not self.private and self.visibility not in ("private", "internal")


class Label(Payload, frozen=True):
    name: str = ""


class Identified(Payload, frozen=True):
    id: int


class BranchRepository(Identified, frozen=True):
    full_name: Annotated[str, msgspec.Meta(pattern=rf"^{REPOSITORY}\Z")] | None = None
    pushed_at: Time | None = None


class Branch(Payload, frozen=True):
    ref: str
    sha: str
    repo: BranchRepository | None = None

    def is_in(self, repository: Repository) -> bool:
        return self.repo is not None and self.repo.id == repository.id


class UserText(Payload, frozen=True):
    """Something that a person wrote, and that others may have edited."""

    node_id: str = ""
    user: User | None = None
    body: Body | None = None
    html_url: str | None = None
    created_at: Time | None = None
    updated_at: Time | None = None


class Issue(UserText, frozen=True, kw_only=True):
    """An issue, or a pull request in either of the forms that GitHub has for one."""

    number: Number
    title: Body = ""
    state: str = "open"
    labels: tuple[Label | str | None, ...] = ()
    assignees: tuple[User | None, ...] | None = None
    comments: int | None = None
    closed_at: Time | None = None
    closed_by: User | None = None
    repository_url: str = ""
    pull_request: Payload | None = None
    head: Branch | None = None
    base: Branch | None = None
    merged: bool | None = None
    merged_at: Time | None = None
    merged_by: User | None = None
    merge_commit_sha: str | None = None

    @property
    def is_pull_request(self) -> bool:
        return self.pull_request is not None or self.head is not None

    @property
    def repository_name(self) -> str:
        return self.repository_url.partition("/repos/")[2]

    @property
    def is_merged(self) -> bool:
        return bool(self.merged or self.merged_at)

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label if isinstance(label, str) else label.name for label in self.labels if label)


class Comment(UserText, frozen=True, kw_only=True):
    """A comment in a conversation or, if it has a path, in a review thread."""

    id: int
    issue_url: str | None = None
    pull_request_url: str | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    in_reply_to_id: int | None = None
    pull_request_review_id: int | None = None

    @property
    def number(self) -> int:
        """Of the issue or pull request."""
        return int((self.issue_url or self.pull_request_url or "").rpartition("/")[2])


class Review(UserText, frozen=True, kw_only=True):
    id: int
    state: str
    submitted_at: Time | None = None


class Rename(Payload, frozen=True):
    before: str = msgspec.field(name="from")


class IssueEvent(Payload, frozen=True):
    event: str
    created_at: Time
    actor: User | None = None
    assignee: User | None = None
    assigner: User | None = None
    label: Label | None = None
    rename: Rename | None = None


class PullRequestLink(Payload, frozen=True):
    number: Number
    head: Branch
    base: Branch


class Integration(Payload, frozen=True):
    slug: str | None = None


class Suite(Payload, frozen=True):
    id: int | None = None
    head_branch: str | None = None


class Output(Payload, frozen=True):
    title: str | None = None
    summary: str | None = None


class Check(Payload, frozen=True):
    """A check run, a check suite or a workflow run."""

    id: int
    head_sha: Sha
    name: str | None = None
    conclusion: str | None = None
    html_url: str | None = None
    completed_at: Time | None = None
    updated_at: Time | None = None
    head_branch: str | None = None
    head_repository: Identified | None = None
    pull_requests: tuple[PullRequestLink | None, ...] | None = None
    app: Integration | None = None
    check_suite: Suite | None = None
    check_suite_id: int | None = None
    output: Output | None = None
    # What started a workflow run, and who.
    event: str | None = None
    actor: User | None = None

    @property
    def suite(self) -> int:
        return self.check_suite_id or (self.check_suite and self.check_suite.id) or self.id

    def is_from_fork_of(self, repository: Repository) -> bool:
        return self.head_repository is not None and self.head_repository.id != repository.id


class CommitStatus(Payload, frozen=True):
    id: int
    state: str
    context: str
    description: str | None = None
    target_url: str | None = None
    updated_at: Time | None = None


class CommitRef(Payload, frozen=True):
    sha: Sha


class BranchHead(Payload, frozen=True):
    name: str
    commit: CommitRef
