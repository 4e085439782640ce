"""The calls that an Executor can make. An agent reads their docstrings as tool descriptions."""

from typing import Annotated

import msgspec

from eventlog.untrusted import MAX_NAME_CHARACTERS
from eventlog.vocabulary import ReportStatus

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_CHARACTERS)]


class _Call(msgspec.Struct, frozen=True, kw_only=True, tag_field="tool", forbid_unknown_fields=True):
    pass


class PullRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: Annotated[str, msgspec.Meta(min_length=1)]
    body: str = ""


class Report(_Call, frozen=True, tag="report"):
    """State where the work stands. Only a report moves the Ticket; nothing else that you write does.

    `progress` is recorded and sends nothing. `ready` ends the Ticket, or, with `pull_request` or while one is open,
    publishes your commits when this turn ends. `blocked` and `failed` wait for a person. `dropped` gives the work up.
    `question` asks the people one thing: leave it out to keep the open question, or give null to clear it.
    A title is cut at 256 characters, and any other text at 30,000.
    """

    status: ReportStatus
    summary: str
    question: str | msgspec.UnsetType | None = msgspec.UNSET
    pull_request: PullRequest | None = None


class Answer(_Call, frozen=True, tag="answer"):
    """Reply to the request, or to a message that this Ticket owns, in at most 100 words."""

    trigger: Name
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=4_000)]


class Resolve(_Call, frozen=True, tag="resolve"):
    """Mark the review thread of a comment on this Ticket's pull request as resolved."""

    trigger: Name


class Handback(_Call, frozen=True, tag="handback"):
    """Give up an owned message that asks for something outside this Ticket. The host judges it afresh."""

    trigger: Name


class ThreadFollow(_Call, frozen=True, tag="thread_follow"):
    """Receive another Thread of the same repository, chat or inbox as context. It grants nothing."""

    thread: Name


class ThreadUnrelated(_Call, frozen=True, tag="thread_unrelated"):
    """Leave an attached or followed Thread, and hand back the messages that this Ticket owns there."""

    thread: Name


Call = Report | Answer | Resolve | Handback | ThreadFollow | ThreadUnrelated
