"""Checks a webhook's signature, and translates its event."""

import hmac
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Final

import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput, parse
from sources.github.payloads import (
    Body,
    BranchHead,
    Check,
    Comment,
    CommitStatus,
    Issue,
    Label,
    Payload,
    Repository,
    Review,
    Sha,
    Time,
    User,
    UserText,
)
from sources.github.threads import ThreadKey
from sources.github.translation import Translator, mark_as_fork, moved
from sources.port import Unauthorized

_ACTIONS: Final[dict[str, tuple[str | None, ...]]] = {
    "issues": ("opened", "edited", "closed", "assigned", "labeled", "transferred", "deleted"),
    "pull_request": ("opened", "edited", "closed", "assigned", "labeled"),
    "issue_comment": ("created", "edited", "deleted"),
    "pull_request_review_comment": ("created", "edited", "deleted"),
    "pull_request_review": ("submitted", "edited"),
    "check_run": ("completed",),
    "check_suite": ("completed",),
    "workflow_run": ("completed",),
    "status": (None,),
}


class _Before(Payload, frozen=True):
    text: Body | None = msgspec.field(name="from", default=None)


class _Changes(Payload, frozen=True):
    body: _Before | None = None
    title: _Before | None = None
    old_issue: Issue | None = None
    old_repository: Repository | None = None
    new_issue: Issue | None = None
    new_repository: Repository | None = None


class _Action(Payload, frozen=True):
    action: str | None = None


class WebhookEvent(_Action, frozen=True, kw_only=True):
    repository: Repository
    sender: User | None = None
    changes: _Changes | None = None
    issue: Issue | None = None
    pull_request: Issue | None = None
    comment: Comment | None = None
    review: Review | None = None
    assignee: User | None = None
    label: Label | None = None
    check_run: Check | None = None
    check_suite: Check | None = None
    workflow_run: Check | None = None
    # A `status` event has its subject at the top level.
    id: int = 0
    sha: Sha | None = None
    state: str = ""
    context: str = ""
    target_url: str | None = None
    updated_at: Time | None = None
    branches: tuple[BranchHead, ...] = ()

    @property
    def characters(self) -> int:
        """The length of the Markdown that may be searched for a mention."""
        changes, written = self.changes or _Changes(), self.comment or self.review or self.issue or self.pull_request
        texts = [written and written.body, *(before and before.text for before in (changes.body, changes.title))]
        return sum(len(text) for text in texts if isinstance(text, str))

    @property
    def name(self) -> str | None:
        """The name of the event that has a payload like this one."""
        if self.comment:
            inline = self.comment.path is not None
            if inline and self.pull_request:
                return "pull_request_review_comment"
            return "issue_comment" if self.issue and not inline else None
        subjects = {
            "pull_request_review": self.review and self.pull_request,
            "issues": self.issue,
            "pull_request": self.pull_request,
            "check_run": self.check_run,
            "check_suite": self.check_suite,
            "workflow_run": self.workflow_run,
            "status": self.sha,
        }
        return next((name for name, subject in subjects.items() if subject), None)


def verify(secret: str, headers: Mapping[str, str], body: bytes) -> None:
    if not secret:
        raise Unauthorized("this Source has no webhook secret, so it takes no webhooks")
    expected = "sha256=" + hmac.digest(secret.encode(errors="surrogateescape"), body, "sha256").hex()
    given = headers.get("x-hub-signature-256", "")
    if not (given.isascii() and hmac.compare_digest(given, expected)):
        raise Unauthorized("the signature in X-Hub-Signature-256 is missing or wrong")


def decode(name: str, body: bytes) -> WebhookEvent | None:
    """None for an event or action that this Source ignores."""
    try:
        event = parse(body, WebhookEvent)
    except BadInput:
        # An event that we ignore may have any format.
        if parse(body, _Action).action in _ACTIONS.get(name, ()):
            raise
        return None
    if event.action not in _ACTIONS.get(name, ()):
        return None
    # The event's name is not signed. Replayed under another name, a comment's edit could pass as its issue's.
    if event.name != name:
        raise BadInput(f"the payload is not that of the event {name!r}")
    return event


def _transfer(source: str, event: WebhookEvent) -> Arrival | None:
    """The `moved` notice, if this is one of the two webhooks that a transfer causes."""
    if not (event.issue and (changes := event.changes)):
        return None
    here = ThreadKey(source, event.repository.full_name, event.issue.number)
    issue, repository = changes.new_issue or changes.old_issue, changes.new_repository or changes.old_repository
    if not (issue and repository):
        return None
    there = ThreadKey(source, repository.full_name, issue.number)
    old, new = (here, there) if changes.new_issue else (there, here)
    return moved(old, new, event.sender, public=event.repository.is_public or repository.is_public)


def arrivals_of(event: WebhookEvent, translator: Translator, heads: Mapping[str, int]) -> Sequence[Arrival]:
    """`heads` maps commits to the numbers of the Tickets' pull requests that end in them."""
    if notice := _transfer(translator.source, event):
        return [notice]
    issue = event.issue or event.pull_request
    if issue and event.action == "deleted":
        written = event.comment or issue
        message, edited = translator.message(issue, written), written.updated_at != written.created_at
        return translator.recalls(message, event.sender, edited=edited) if message else []
    found = [_conversation(event, issue, translator)] if issue else _failures(event, translator, heads)
    if issue and (seen := translator.fork_facts(issue)):
        found = [each and replace(each, facts=seen | each.facts) for each in found]
    return [arrival for arrival in found if arrival]


def _conversation(event: WebhookEvent, issue: Issue, translator: Translator) -> Arrival | None:
    written = event.comment or event.review or issue
    match event.action:
        case "created" if event.pull_request:
            # An inline comment is dated when drafted, but appears when its review is submitted.
            message = translator.message(issue, written)
            return message and replace(message, sent_at=_latest(written.created_at, issue.updated_at))
        case "opened" | "created" | "submitted":
            return translator.message(issue, written)
        case "edited":
            return _added_mention(event, issue, written, translator)
        case "closed":
            return translator.closing(issue, event.sender)
        case "assigned" if translator.is_our_bot(event.assignee):
            return translator.handover(issue, "assigned", event.sender, issue.updated_at, "hook")
        case "labeled" if event.label and translator.is_our_label(event.label.name):
            return translator.handover(issue, "labeled", event.sender, issue.updated_at, "hook")
    return None


def _added_mention(event: WebhookEvent, issue: Issue, written: UserText, translator: Translator) -> Arrival | None:
    """An edit counts only if the author made it, and it adds the mention."""
    author, editor, changes = written.user, event.sender, event.changes
    if not (author and editor and changes) or (editor.id, editor.login) != (author.id, author.login):
        return None
    earlier = replace(written, body=changes.body.text) if changes.body else written
    if isinstance(earlier, Issue):
        earlier = replace(earlier, title=changes.title.text or "") if changes.title else earlier
    before = translator.message(earlier if isinstance(earlier, Issue) else issue, earlier)
    after = translator.message(issue, written)
    if after is None or not after.addressed or (before and before.addressed):
        return None
    # A review has no time of change, but its pull request has.
    return replace(after, sent_at=_latest(after.sent_at, written.updated_at or issue.updated_at))


def _latest(*times: datetime | None) -> datetime | None:
    return max(filter(None, times), default=None)


def _failures(event: WebhookEvent, translator: Translator, heads: Mapping[str, int]) -> list[Arrival | None]:
    repository = event.repository
    result: Check | CommitStatus
    numbers: set[int | None] = set()
    forks: set[int | None] = set()
    if check := event.check_run or event.check_suite or event.workflow_run:
        if translator.is_started_by_outsider(check):
            return []
        result, commit = check, check.head_sha
        branch = check.head_branch or (check.check_suite and check.check_suite.head_branch)
        on_default = bool(branch) and branch == repository.default_branch and not check.is_from_fork_of(repository)
        # The list also names pull requests that have moved on, and those that forks opened from our branches.
        links = [link for link in check.pull_requests or () if link and link.head.sha == commit]
        forks.update(link.number for link in links if not link.head.is_in(repository))
        numbers.update(
            link.number
            for link in links
            # Whoever owns a fork chooses the names of its checks.
            if link.base.is_in(repository) and (link.head.is_in(repository) or not repository.is_public)
        )
    else:
        result, commit = msgspec.convert(event, CommitStatus, from_attributes=True), event.sha or ""
        on_default = any(
            head.name == repository.default_branch and head.commit.sha == commit for head in event.branches
        )
    if commit in heads:
        numbers.add(heads[commit])
    if on_default:
        numbers.add(None)
    found = {number: translator.failure(result, commit, number) for number in sorted(numbers, key=lambda n: n or 0)}
    return [mark_as_fork(failure) if failure and number in forks else failure for number, failure in found.items()]
