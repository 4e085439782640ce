"""The events of GitHub's webhooks."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

import msgspec

from eventlog.arrivals import Arrival, rename_of
from sources.forge.payloads import BranchHead, CommitStatus, Issue, Payload, Repository, User
from sources.forge.threads import REPOSITORY, ThreadKey
from sources.forge.translation import Translator, mark_as_fork, moved
from sources.forge.webhooks import Actions, EditedFields, WebhookEvent, conversation_arrivals
from sources.github.check_runs import Check, failed, is_started_by_outsider

ACTIONS: Final[Actions] = {
    "issues": ("opened", "edited", "closed", "assigned", "labeled", "transferred", "deleted"),
    "pull_request": ("opened", "edited", "closed", "assigned", "labeled"),
    "issue_comment": ("created", "edited", "deleted"),
    "pull_request_review_comment": ("created", "edited", "deleted"),
    "pull_request_review": ("submitted", "edited"),
    "check_run": ("completed",),
    "check_suite": ("completed",),
    "workflow_run": ("completed",),
    "status": (None,),
    "repository": ("renamed", "transferred"),
}


class _FormerName(Payload, frozen=True):
    name: dict[str, str] = msgspec.field(default_factory=dict)


class _FormerOwner(Payload, frozen=True):
    accounts: dict[str, User | None] = msgspec.field(name="from", default_factory=dict)


class _Transfer(EditedFields, frozen=True):
    repository: _FormerName | None = None
    owner: _FormerOwner | None = None
    old_issue: Issue | None = None
    old_repository: Repository | None = None
    new_issue: Issue | None = None
    new_repository: Repository | None = None


class GitHubEvent(WebhookEvent, frozen=True, kw_only=True):
    changes: _Transfer | None = None
    check_run: Check | None = None
    check_suite: Check | None = None
    workflow_run: Check | None = None
    branches: tuple[BranchHead, ...] = ()

    @property
    def name(self) -> str | None:
        """The name of the event that has a payload like this one."""
        if self.comment:
            inline = self.comment.path is not None
            if inline and self.pull_request:
                return "pull_request_review_comment"
            return "issue_comment" if self.issue and not inline else None
        subjects = {
            "repository": self.changes and (self.changes.repository or self.changes.owner),
            "pull_request_review": self.review and self.pull_request,
            "check_run": self.check_run,
            "check_suite": self.check_suite,
            "workflow_run": self.workflow_run,
        }
        return next((name for name, subject in subjects.items() if subject), super().name)


def arrivals_of(event: GitHubEvent, translator: Translator, heads: Mapping[str, int]) -> Sequence[Arrival]:
    if notice := _transfer(translator.source, event):
        return [notice]
    if event.name == "repository":
        return _renames(event, translator)
    issue = event.issue or event.pull_request
    return conversation_arrivals(event, issue, translator) if issue else _failures(event, translator, heads)


def _renames(event: GitHubEvent, translator: Translator) -> list[Arrival]:
    changes, new = event.changes or _Transfer(), event.repository.full_name
    owner, _, name = new.partition("/")
    owner = next((each.login for each in (changes.owner or _FormerOwner()).accounts.values() if each), owner)
    old = f"{owner}/{(changes.repository or _FormerName()).name.get('from', name)}"
    is_ours = re.fullmatch(REPOSITORY, old) and any(map(translator.settings.covers, (old, new)))
    source, id = translator.source, str(event.repository.id)
    return [rename_of(f"{source}:{old}", f"{source}:{new}", id)] if is_ours else []


def _transfer(source: str, event: GitHubEvent) -> Arrival | None:
    """The `moved` notice, if this is one of the two webhooks that a transfer causes."""
    if not (event.issue and (changes := event.changes)):
        return None
    here = ThreadKey(source, event.repository.full_name, event.issue.number), event.repository
    issue, repository = changes.new_issue or changes.old_issue, changes.new_repository or changes.old_repository
    if not (issue and repository):
        return None
    there = ThreadKey(source, repository.full_name, issue.number), repository
    old, new = (here, there) if changes.new_issue else (there, here)
    return moved(*old, *new, event.sender)


def _failures(event: GitHubEvent, translator: Translator, heads: Mapping[str, int]) -> list[Arrival]:
    repository = event.repository
    result: Check | CommitStatus
    numbers: set[int | None] = set()
    forks: set[int | None] = set()
    if check := event.check_run or event.check_suite or event.workflow_run:
        if is_started_by_outsider(translator, check):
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
    if (failure := failed(result)) is None:
        return []
    found = {number: translator.failure(failure, commit, number) for number in sorted(numbers, key=lambda n: n or 0)}
    return [mark_as_fork(arrival) if number in forks else arrival for number, arrival in found.items()]
