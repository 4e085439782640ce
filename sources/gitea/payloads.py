"""Reads Gitea's objects. Most are like GitHub's, so they are rewritten into the form of `sources.forge.payloads`."""

from datetime import datetime
from hashlib import sha256
from typing import Any, Final, TypeVar, get_origin

import msgspec

from eventlog.untrusted import BadInput, parse
from sources.forge.payloads import MAX_BODY_CHARACTERS, Comment, CommitStatus, Label, Payload, Repository, Time, User

T = TypeVar("T")

_OPENING_POST: Final = "0"
"""What the edit history calls the body of an issue."""
_ACTIONS_USER: Final = -2
_VERDICTS: Final = {"APPROVED": "approved", "REQUEST_CHANGES": "changes_requested", "COMMENT": "commented"}


class TimelineEntry(Payload, frozen=True):
    id: int
    type: str
    created_at: Time
    user: User | None = None
    body: str = ""
    label: Label | None = None
    assignee: User | None = None
    removed_assignee: bool = False
    old_title: str = ""
    review_id: int = 0
    updated_at: Time | None = None
    html_url: str | None = None
    node_id: str = ""


class ReviewEntry(Payload, frozen=True):
    """Editing a review changes only its copy in the timeline, so `body` is what the reviewer submitted."""

    id: int
    state: str
    updated_at: Time
    user: User | None = None
    body: str = ""
    html_url: str | None = None
    dismissed: bool = False
    comments_count: int = 0
    commit_id: str = ""
    official: bool = False

    @property
    def verdict(self) -> str | None:
        """None for a draft, and for a request to review."""
        return "dismissed" if self.dismissed else _VERDICTS.get(self.state)


class InlineComment(Comment, frozen=True, kw_only=True):
    position: int = 0
    original_position: int = 0
    """The line, for a comment on a line that was removed."""
    extra_lines_count: int = 0
    """Only on Forgejo: how many more lines the comment covers."""
    changed_only_as_draft: bool = False


class CheckStatus(Payload, frozen=True):
    status: str
    context: str = ""
    description: str = ""
    target_url: str = ""
    updated_at: Time | None = None
    creator: User | None = None

    def on(self, repository: Repository, commit: str) -> CommitStatus:
        """A status has one id in a webhook and another in the API, so its key is made of what both have."""
        name = sha256(f"{commit} {self.context}".encode()).hexdigest()[:20]
        return CommitStatus(
            id=0,
            key=f"status-{repository.id}-{name}-{_second(self.updated_at)}",
            # Actions reports a job that a person or a newer run cancelled as a failure.
            state="cancelled" if self.description == "Has been cancelled" else self.status,
            context=self.context,
            description=self.description,
            target_url=self.target_url,
            updated_at=self.updated_at,
        )


def review_key(user: User | None, at: datetime | None) -> str:
    """The webhook of a review has no id."""
    return f"by-{user.id if user else 0}-{_second(at)}"


def read(data: bytes, expected: type[T]) -> T:
    try:
        value = _rewritten(parse(data, object))
        return msgspec.convert([] if value is None and get_origin(expected) is list else value, expected)
    except msgspec.ValidationError as error:
        raise BadInput(str(error)) from None


def _rewritten(value: Any) -> Any:
    if isinstance(value, str):
        # Gitea takes a text of any length. Refusing one would let its author block the whole list that it is in.
        return value[:MAX_BODY_CHARACTERS]
    if isinstance(value, list):
        # A pull request that the server cannot read is null in its list.
        return [_rewritten(each) for each in value if each is not None]
    if not isinstance(value, dict):
        return value
    # Go writes an empty list as null.
    found = {name: _rewritten(part) for name, part in value.items() if part is not None}
    if "body" in found:
        found["node_id"] = _OPENING_POST if "number" in found else str(found.get("id"))
    if found.get("original_author"):
        # It was imported from another forge, and `user` is whoever ran the import.
        found.pop("user", None)
    if "login" in found and found.get("id") == _ACTIONS_USER:
        found["type"] = "Bot"
    if found.get("internal"):
        found["visibility"] = "internal"
    if found.get("external_tracker"):
        found["has_issues"] = False
    if isinstance(repository := found.get("repository"), dict):
        found["repository_url"] = f"/repos/{repository.get('full_name')}"
    if "repo_id" in found and str(found.get("ref")).startswith("refs/pull/"):
        # It has no branch. Anyone who can read may open such a pull request with `git push`, so it counts as a fork's.
        found.pop("repo", None)
    head, base = found.get("head"), found.get("base")
    if found.get("merged") and isinstance(head, dict) and isinstance(base, dict):
        # Once its branch is deleted, only the label has the name.
        head["deleted_name"] = head.get("label") if head.get("repo_id") == base.get("repo_id") else None
    if "review" in found:
        found["verdict"] = found.pop("review")
    return found


def _second(time: datetime | None) -> int:
    return int(time.timestamp()) if time else 0
