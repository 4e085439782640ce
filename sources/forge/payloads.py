"""The parts of a forge's objects that are used here, under GitHub's names. Webhooks and the API share them."""

from datetime import UTC, datetime
from typing import Annotated, Final, NamedTuple

import msgspec

from sources.forge.threads import COMMIT, REPOSITORY

MAX_BODY_CHARACTERS: Final = 262_144
"""GitHub stores no longer body, and those of other forges are cut to this."""

Time = Annotated[datetime, msgspec.Meta(tz=True)]
Body = Annotated[str, msgspec.Meta(max_length=MAX_BODY_CHARACTERS)]
Number = Annotated[int, msgspec.Meta(ge=1, lt=10**18)]
Sha = Annotated[str, msgspec.Meta(pattern=rf"^{COMMIT}\Z")]


class Payload(msgspec.Struct, frozen=True, kw_only=True):
    pass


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


def same_person(editor: User | None, author: User | None) -> bool:
    if editor is None or author is None:
        return False
    return (editor.name.lower(), editor.is_bot) == (author.name.lower(), author.is_bot)


class Edit(NamedTuple):
    at: datetime
    by: User | None
    """None: the forge does not say."""
    seen_by: tuple[User, ...] = ()
    """Those whose own action on the issue came no earlier than this edit."""
    is_assumed: bool = False
    """There may have been none, but the history of edits cannot be read."""

    def is_known_to(self, user: User | None) -> bool:
        return any(same_person(each, user) for each in (self.by, *self.seen_by))


class Permissions(Payload, frozen=True):
    push: bool = False


class Owner(Payload, frozen=True):
    visibility: str | None = None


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
    owner: Owner | None = None

    @property
    def is_public(self) -> bool:
        """Not known to be private. An internal repository counts as private."""
        return not self.private and self.visibility not in ("private", "internal")

    @property
    def is_internal(self) -> bool:
        """A `limited` owner's repositories are open to whoever has an account, so they count as public too."""
        is_limited = self.is_public and self.owner is not None and self.owner.visibility == "limited"
        return is_limited or self.visibility == "internal"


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
    deleted_name: str | None = None
    """The name of a branch of this repository that is gone, if `ref` no longer has it."""

    def is_in(self, repository: Repository) -> bool:
        return self.repo is not None and self.repo.id == repository.id


class UserText(Payload, frozen=True):
    """Something that a person wrote, and that others may have edited."""

    node_id: str = ""
    """Its name in the edit history."""
    key: str | None = None
    """Its name in the keys of Triggers, where the forge's id will not do."""
    user: User | None = None
    body: Body | None = None
    html_url: str | None = None
    created_at: Time | None = None
    updated_at: Time | None = None


class _AsPullRequest(Payload, frozen=True):
    merged_at: Time | None = None


class Issue(UserText, frozen=True, kw_only=True):
    """An issue, or a pull request in either of the forms that a forge has for one."""

    number: Number
    title: Body = ""
    state: str = "open"
    labels: tuple[Label | str | None, ...] = ()
    assignees: tuple[User | None, ...] | None = None
    comments: int | None = None
    closed_at: Time | None = None
    closed_by: User | None = None
    repository_url: str = ""
    pull_request: _AsPullRequest | None = None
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
        return bool(self.merged or self.merged_at or (self.pull_request and self.pull_request.merged_at))

    def branch_in(self, repository: Repository) -> str | None:
        """A pull request's branch, unless that is in a fork."""
        if self.head is None:
            return None
        return self.head.ref if self.head.is_in(repository) else self.head.deleted_name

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
    """None once the code has changed. The `original_` fields stay as they were."""
    start_line: int | None = None
    side: str | None = None
    start_side: str | None = None
    original_line: int | None = None
    original_start_line: int | None = None
    original_commit_id: str | None = None
    subject_type: str | None = None
    diff_hunk: str | None = None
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
    commit_id: str | None = None
    official: bool = False
    """On Gitea: its author had the right to approve when they wrote it."""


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


class CommitStatus(Payload, frozen=True, kw_only=True):
    id: int
    key: str | None = None
    """Its name in the keys of Triggers, where the forge's id will not do."""
    state: str
    context: str
    description: str | None = None
    target_url: str | None = None
    updated_at: Time | None = None
    creator: User | None = None


class PushPayload(Payload, frozen=True):
    after: Sha
    timestamp: Time


class CommitRef(Payload, frozen=True):
    sha: Sha


class _Author(Payload, frozen=True):
    date: str = ""


class _CommitDetails(Payload, frozen=True):
    author: _Author | None = None


class Commit(CommitRef, frozen=True):
    commit: _CommitDetails | None = None

    @property
    def written_at(self) -> datetime | None:
        """Its author chooses the date, so one that cannot be read must not spoil the whole list."""
        try:
            return (
                datetime.fromisoformat(self.commit.author.date).astimezone(UTC)
                if self.commit and self.commit.author
                else None
            )
        except (ValueError, OverflowError):
            return None


class Access(Payload, frozen=True):
    permission: str


class BranchHead(Payload, frozen=True):
    name: str
    commit: CommitRef
