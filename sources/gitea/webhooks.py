"""The events of Gitea's webhooks, and what their payloads say without asking the API."""

from collections.abc import Mapping, Sequence
from typing import Final
from urllib.parse import urljoin

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.forge.payloads import CommitStatus, Issue, Payload, Review
from sources.forge.translation import FailedCheck, Translator
from sources.forge.webhooks import Actions, WebhookEvent, conversation_arrivals
from sources.gitea.payloads import CheckStatus, read, review_key

_REVIEWS: Final = {
    "pull_request_review_approved": ("pull_request_approved", "approved"),
    "pull_request_review_rejected": ("pull_request_rejected", "changes_requested"),
    "pull_request_review_comment": ("pull_request_comment", "commented"),
}
"""The event and the verdict for each type of review."""

ACTIONS: Final[Actions] = {
    "issues": ("opened", "edited", "closed", "assigned", "label_updated", "deleted"),
    "pull_request": ("opened", "edited", "closed", "assigned", "label_updated", "deleted"),
    "issue_comment": ("created", "edited", "deleted"),
    "status": (None,),
    **{event: ("reviewed",) for event, _ in _REVIEWS.values()},
}


class _ReviewPayload(Payload, frozen=True):
    type: str
    content: str = ""


class GiteaEvent(WebhookEvent, frozen=True, kw_only=True):
    verdict: _ReviewPayload | None = None
    description: str = ""

    @property
    def name(self) -> str | None:
        if self.verdict:
            return _REVIEWS[self.verdict.type][0] if self.pull_request and self.verdict.type in _REVIEWS else None
        if self.comment:
            return "issue_comment" if self.issue or self.pull_request else None
        return super().name

    @property
    def status(self) -> CommitStatus:
        status = CheckStatus(self.state, self.context, self.description, self.target_url or "", self.updated_at)
        return status.on(self.repository, self.sha or "")


def read_event(body: bytes) -> GiteaEvent:
    event = read(body, GiteaEvent)
    if (pull := event.pull_request) is None:
        return event
    review = None
    if event.verdict and event.verdict.type in _REVIEWS:
        review = Review(
            id=0,
            key=review_key(event.sender, pull.updated_at),
            user=event.sender,
            body=event.verdict.content,
            html_url=pull.html_url,
            state=_REVIEWS[event.verdict.type][1],
            submitted_at=pull.updated_at,
        )
    # A comment comes with its pull request in both forms. This one says which commit it ends in.
    return replace(event, issue=None, review=review)


def arrivals_of(event: GiteaEvent, translator: Translator, heads: Mapping[str, int]) -> Sequence[Arrival]:
    if (issue := event.issue or event.pull_request) is None:
        commit = event.sha or ""
        failure = failure_of(translator, event.status, commit, heads[commit]) if commit in heads else None
        return [failure] if failure else []
    if event.review:
        event = replace(event, action="submitted")
    elif event.action == "assigned":
        # The payload names all assignees, so only with one is it clear who is new.
        event = replace(event, assignee=issue.assignees[0] if issue.assignees and len(issue.assignees) == 1 else None)
    return conversation_arrivals(event, without_empty_times(issue), translator)


def without_empty_times(issue: Issue) -> Issue:
    """When an issue is opened with an assignee, that webhook is written before the issue has its times."""
    empty = issue.updated_at is not None and issue.updated_at.timestamp() <= 0
    return replace(issue, created_at=None, updated_at=None) if empty else issue


def failure_of(translator: Translator, status: CommitStatus, commit: str, number: int | None) -> Arrival | None:
    if (check := FailedCheck.of(status)) is None:
        return None
    if check.url and check.url.startswith("/") and not check.url.startswith("//"):
        check = check._replace(url=urljoin(translator.repository.clone_url or "", check.url))
    return translator.failure(check, commit, number)
