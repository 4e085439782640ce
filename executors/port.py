"""The interface between the service and an Executor."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal, Protocol

import msgspec

from eventlog.events import Agent
from eventlog.file_changes import FileChanges
from eventlog.findings import Finding
from eventlog.vocabulary import DEFAULT_EXECUTOR

_WAITING_NOTE_SECONDS: Final = 300


class Briefing(msgspec.Struct, frozen=True, kw_only=True):
    """Everything the agent is told in a turn. The host writes only `prompt`; the other texts are untrusted."""

    ticket: str
    assignment: str
    mandate: dict[str, Any]
    prompt: str
    request: dict[str, Any]
    note: str | None
    history: list[dict[str, Any]]
    history_omitted: int
    """How many older messages did not fit into `history`."""
    inputs: list[dict[str, Any]]
    refused: list[dict[str, Any]]
    reports: list[dict[str, Any]]
    """The Ticket's earlier Reports. With `history`, they let an agent that has no memory take over."""
    answered: list[dict[str, Any]] = []
    """Answers that the agent gave in interrupted turns. They were sent, so it need not repeat them."""
    failing_checks: list[str] = []
    """The keys of the messages in `history` that hold the output of the checks that are red now."""
    images: list[dict[str, Any]] = []
    """The Executor fills this in from the Turn's images, each with its `path` or its `problem`."""


class Image(msgspec.Struct, frozen=True, kw_only=True):
    message: str
    """The key of the message that it is attached to."""
    name: str
    media_type: str = ""
    data: bytes = b""
    problem: str | None = None
    """Why there is no `data`."""


class Repository(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    place: str | None = None
    id: str | None = None
    """If a Source hosts it, the name that it was asked for by, and an id that no other repository ever gets."""
    authorization: str | None = None
    """The value of the HTTP header for git on the host. It is never written to disk or to a command line."""
    base: str | None = None
    """The branch that a pull request targets. None: the default branch."""
    default_branch: str | None = None
    """If the Source knows it."""
    start: str | None = None
    """The ref that a new branch starts from. None: the head of `base`."""
    branch: str
    """The Ticket's own branch. It changes if the Ticket continues after its pull request was merged or closed."""
    borrowed: bool = False
    """`branch` is the requester's own. The host only adds commits to it, and never creates it."""
    published: str | None = None
    """The last commit that the log shows as pushed for the current pull request."""
    closed: bool = False
    """The branch's pull request was merged or closed, so nobody would see further commits."""
    own_issue: tuple[str, ...] = ()
    """The ways to name the only issue that a commit message may close."""


class Submodule(msgspec.Struct, frozen=True):
    repository: Repository
    is_public: bool
    """Public, and on its parent's server."""


SubmoduleAccess = Callable[[str, str], Awaitable[Submodule]]
"""Takes the URLs of a repository and of its submodule. Raises ExecutorError, or Refusal with why it is left out."""


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    number: int
    """Counts the Ticket's turns from 1, across Assignments."""
    briefing: Briefing
    repository: Repository | None
    """Without one, the Ticket's directory starts empty."""
    seconds: float
    """The time limit."""
    executor: str = DEFAULT_EXECUTOR
    """Its name. Another one may have run the Ticket's earlier turns, in the same workspace."""
    images: tuple[Image, ...] = ()


class Refusal(Exception):
    """The host refused what the agent asked for. The message is for the agent."""


class Blocked(Refusal):
    """Only a person can remove the cause. The message is posted on the Thread, so it holds no address or path."""


class Host(Protocol):
    """The operations that one Assignment may use. Each call is durable when it returns, or raises Refusal."""

    async def call(self, call: dict[str, Any]) -> None:
        """Apply one of `eventlog.calls`, exactly as the agent gave it. The host does the checking."""

    async def read(self, thread: str) -> list[dict[str, Any]]:
        """The messages of a subscribed Thread."""

    async def skill(self, name: str) -> str: ...

    async def spent(self, tokens: int, output: int | None) -> None:
        """Count the tokens used since the last call, of which the model wrote `output`. It may cancel the turn."""

    async def identify(self, agent: Agent) -> None:
        """Record what has become known about the turn's agent."""


class TurnResult(msgspec.Struct, frozen=True):
    outcome: Literal["finished", "failed", "timed_out", "not_started", "interrupted"]
    """`interrupted`: the machine that ran the turn was lost, so the Ticket continues under a new Assignment."""
    cause: str | None = None
    """For `failed` it may be posted in public, so it holds no output, path or secret. `not_started` names the fix."""
    is_public: bool = False
    """The cause of `not_started` may be posted too."""


class Pushed(msgspec.Struct, frozen=True, kw_only=True):
    base: str
    commits: tuple[str, ...]
    """The agent's commits on the branch that the host has pushed, oldest first."""
    files: str | None = None
    """What those after `Repository.published` change, as `git diff --numstat` writes it."""
    warning: str | None = None
    """What the requester should know before merging."""
    diff: str | None = None
    """The branch compared with its base."""


class PlannedPush(Protocol):
    """Commits that have passed the Executor's own checks. Each call may raise Refusal."""

    tip: str

    async def changes(self) -> FileChanges: ...

    async def diff(self, paths: Sequence[str], commits: Sequence[str]) -> str:
        """The change as a patch: first these paths, then what these commits do to them, then the other files."""

    async def keep(self) -> None:
        """Save the commits, so that they can be published later whatever the agent does meanwhile."""


class Review(Protocol):
    commit: str | None
    """Publish this commit, which was kept, and not the agent's latest."""

    async def allows(self, push: PlannedPush) -> bool:
        """Takes the place of `wanted` just before each attempt to push."""

    async def starting(self, commits: Sequence[str], files: str | None) -> None:
        """The push follows at once. The arguments are those of the `Pushed` that it will give."""


class ExecutorError(Exception):
    """Something on the host failed, and may work later. The message holds no secret."""


class Executor(Protocol):
    """The service never makes two of these calls for the same Ticket at once."""

    async def run(self, turn: Turn, host: Host) -> TurnResult:
        """Prepare the workspace and run one turn, and write its `recording_path`. Cancelling ends all its processes."""

    async def publish(
        self,
        ticket: str,
        repository: Repository,
        wanted: Callable[[], Awaitable[bool]],
        turn: int,
        review: Review | None = None,
    ) -> Pushed:
        """Check and push what the Ticket's latest `turn` committed. A repeat is harmless.

        `wanted` is asked just before the push. Raises Refusal if the work must not be published, and ExecutorError if a
        retry may succeed.
        """

    async def workspaces(self) -> Sequence[str]:
        """The Tickets that have a workspace on disk."""

    async def discard(self, ticket: str) -> None:
        """Remove a Ticket's workspace and the agent's state."""

    async def check(self) -> list[Finding]: ...

    def secrets(self) -> Sequence[str]:
        """The secrets that this Executor holds on the host, such as the key of the agent's model."""


def images_of(workspace: Path) -> Path:
    """The folder with the images of a running turn."""
    return workspace / "supplies" / "images"


def waiting_folder(home: Path) -> Path:
    return home / "waiting"


def waiting_turns(home: Path) -> dict[str, str]:
    """By Ticket, why no worker has taken its turn yet. A stale note was left by a dead service, and is ignored."""
    causes = {}
    for note in sorted(waiting_folder(home).glob("*")):
        with suppress(FileNotFoundError):
            if time.time() - note.stat().st_mtime < _WAITING_NOTE_SECONDS:
                causes[note.name] = note.read_text("utf-8")
    return causes
