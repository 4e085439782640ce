"""GitHub's check runs, check suites and workflow runs."""

from typing import Final

from sources.forge.payloads import Branch, CommitStatus, Identified, Number, Payload, Repository, Sha, Time, User
from sources.forge.translation import FailedCheck, Translator

FAILED_CONCLUSIONS: Final = ("failure", "timed_out", "startup_failure")
_PUBLIC_EVENTS: Final = (
    *("issues", "issue_comment", "discussion", "discussion_comment", "commit_comment", "fork", "watch", "gollum"),
    *("pull_request_target", "pull_request_review", "pull_request_review_comment"),
)
"""The events through which someone without write access can start a workflow in a public repository."""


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


def failed(result: Check | CommitStatus) -> FailedCheck | None:
    if isinstance(result, CommitStatus):
        return FailedCheck.of(result)
    if result.conclusion not in FAILED_CONCLUSIONS:
        return None
    sender, at = (result.app and result.app.slug) or "github-actions", result.completed_at or result.updated_at
    # The run, the suite, the workflow and each job of a matrix all report a failure. They share one key.
    return FailedCheck(f"checks-{result.suite}", result.name or sender, sender, result.conclusion, result.html_url, at)


def is_started_by_outsider(translator: Translator, run: Check) -> bool:
    """Whether an outsider may have started this workflow run, and so controls its names and logs."""
    by_anyone = run.event in _PUBLIC_EVENTS and not translator.is_our_bot(run.actor)
    return translator.repository.is_public and (by_anyone or run.is_from_fork_of(translator.repository))
