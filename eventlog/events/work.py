"""Turns, what Executors said in them, and the publishing of their work."""

from typing import ClassVar

from eventlog.events.agents import Agent
from eventlog.events.tickets import TicketEvent
from eventlog.texts import Text
from eventlog.vocabulary import Budget, ReportStatus, TurnOutcome


class TurnStarted(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "turn.started"

    assignment: str
    turn: int
    inputs: tuple[int, ...] = ()
    attended: bool = False
    """A person caused it. The loop guard counts the others."""
    prompts: dict[str, str] | None = None
    configuration: str | None = None
    executor: str | None = None
    agent: Agent | None = None
    """What the configuration says. `agent.identified` adds the rest."""


class TurnEnded(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "turn.ended"

    turn: int
    outcome: TurnOutcome
    cause: Text | None = None
    redeliver: bool = False
    """The turn's Inputs count as undelivered again."""


class BudgetReached(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "budget.reached"

    budget: Budget
    limit: float


class ReportFiled(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "report.filed"

    assignment: str
    status: ReportStatus
    summary: Text
    by_host: bool = False


class QuestionAsked(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "question.asked"

    question: Text
    reply: int


class QuestionCleared(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "question.cleared"


class CallRefused(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "call.refused"

    assignment: str
    call: Text
    cause: Text


class PublishingRequested(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "publishing.requested"

    summary: Text
    title: Text | None = None
    body: Text | None = None
    commit: str | None = None
    """Set if the host repeats the Executor's request, for the commit that it had held."""


class PublishingRefused(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "publishing.refused"

    cause: Text


class PublishingWithdrawn(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "publishing.withdrawn"


class PushStarted(TicketEvent, frozen=True, kw_only=True):
    """It comes before the push, so that the commits are known as the host's even after a crash."""

    type: ClassVar = "push.started"

    branch: str
    commits: tuple[str, ...]
    place: str | None = None
    turn: int
    files: Text | None = None


class CommitsPushed(TicketEvent, frozen=True, kw_only=True):
    """Separate from the pull request: pushed commits must be traceable even if none is ever opened."""

    type: ClassVar = "commits.pushed"

    branch: str
    commits: tuple[str, ...]
    place: str | None = None
    """The repository, if a Source hosts it."""
    turn: int | None = None
    """The latest turn whose work it can have. Release 0.1 recorded neither this nor the next two."""
    inputs: tuple[int, ...] | None = None
    """Those that the agent had read since the last push."""
    files: Text | None = None
    """A line for each changed file: the lines added, the lines removed and the path, as `git diff --numstat` has it."""


class PullRequestPublished(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "pull_request.published"

    thread: str
    url: str | None = None
    checkpoint: int | None = None
    """The position of the signed checkpoint that was written into its body."""


class PullRequestClosed(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "pull_request.closed"

    thread: str
    trigger: str
    merged: bool = False
    merge_commit: str | None = None


class ResolveRequested(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "resolve.requested"

    trigger: str


class ResolveEnded(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "resolve.ended"

    trigger: str
    withdrawn: bool = False
