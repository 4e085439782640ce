"""The interface between the service and a Source."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO, ClassVar, Final, Literal, NamedTuple, Protocol

import msgspec

from eventlog.arrivals import Arrival, Receipt
from eventlog.findings import Finding
from eventlog.untrusted import BadInput
from eventlog.user_files.opening import as_utf8, is_table
from eventlog.user_files.options import FileOptions
from eventlog.vocabulary import ReplyPurpose
from sources.files import at_position, split_records
from sources.watch_port import Watch

CHANGED: Final = "changed"
"""A request with this fact starts no turn: what its sender saw has changed, and cannot be recovered."""
MAX_IMAGE_BYTES: Final = 5 * 1024**2


class SourceError(Exception):
    """The outside system failed or refused. The message is shown to operators, so it holds no secret."""


class Undeliverable(SourceError):
    """The outside system will never accept the reply. It is recorded as withdrawn, with this cause."""


class Changed(SourceError):
    """Like the fact CHANGED, for a change that is discovered only when the work is about to start."""


class Later(Exception):
    """Try again after `seconds`, for example because of a rate limit. It does not count as a failure."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"try again in {seconds:.0f} s")
        self.seconds = seconds


class Unauthorized(Exception):
    """A webhook failed authentication, or this Source accepts no webhooks."""


class Delivery(msgspec.Struct, frozen=True):
    """The messages in one webhook. No arrivals means that it was dropped."""

    arrivals: Sequence[Arrival] = ()
    answer: dict[str, str] | None = None
    """The JSON body of the response, if the sender's protocol requires one."""
    rejected: Sequence[str] = ()
    """For a webhook with many messages, what was wrong with each bad one."""


class WatchedThread(msgspec.Struct, frozen=True, kw_only=True):
    thread: str
    place_id: str | None = None
    """That of its repository, if the log has it. Another repository may have taken the name that is in `thread`."""
    former_places: tuple[str, ...] = ()
    """Where it was before it moved, or its repository was renamed."""
    moves: int = 0
    since: datetime
    """When the Thread's first Trigger or Subscription was logged, by the host's clock."""
    first_sent: datetime | None = None
    """When the Trigger that made it watched was sent, by the Source's clock. For live Threads and `candidates`."""
    live: bool = True
    """A live Ticket subscribes to it, so it is read ahead of any backlog."""
    pull_request: bool = False
    """It is a Ticket's current pull request."""
    head: str | None = None
    """The commit last published to it."""


Standing = Literal["listed", "admitted", "ignored"]
"""`admitted`: the sender is on no list, but the policy lets this message start, steer or approve work."""


class Intake(Protocol):
    """The operations that the service offers to one Source."""

    async def receive(self, arrivals: Sequence[Arrival], cursor: str | None = None) -> Receipt:
        """Commit the arrivals and, if given, the new cursor together. Returns once they are durable."""

    async def cursor(self) -> str | None: ...

    async def last_received(self) -> datetime | None:
        """When the last Trigger that did not come from a file was sent. A Source without a cursor resumes there."""

    async def first_received(self) -> datetime | None:
        """When the first Trigger that did not come from a file was logged, by the host's clock."""

    async def watched(self, candidates: Sequence[str] = (), place_id: str | None = None) -> Sequence[WatchedThread]:
        """Threads with a waiting Trigger, a live Ticket, or a Ticket that ended in the last two weeks.

        It also returns those of `candidates` that have ever had a Ticket. `place_id` is that of their repository.
        """

    async def standing(self, arrivals: Sequence[Arrival]) -> Sequence[Standing]:
        """How the policy would treat each one now, so that a Source can skip work on ignored ones. Stores nothing."""

    async def caught_up(self) -> None:
        """Report that everything up to now has been read. Health measures lag from the last such call."""

    async def failed(self, cause: str) -> None:
        """Report that reading failed and will be retried. Health shows it until the Source has caught up."""


class Outgoing(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    """Unique, unguessable and the same on every attempt: letters, digits and hyphens, 40 at most."""
    ticket: str | None
    thread: str
    purpose: ReplyPurpose
    text: str
    """Partly written by an agent. Secrets are already masked; the Channel must escape mentions and markup."""
    queued_at: datetime
    in_reply_to: Mapping[str, str] = {}
    """The `facts` of the Trigger that this replies to, if that Trigger is on this Thread."""
    maybe_sent: bool = False
    """An earlier attempt, perhaps by a process that died, may have succeeded. Check before sending again."""


class Channel(ABC):
    """Sends replies to a Source's Threads. A call that raises SourceError or Later is retried."""

    batch: ClassVar[int] = 1
    """The most replies that `send` takes at once."""

    @abstractmethod
    async def send(self, replies: Sequence[Outgoing]) -> None:
        """Write each reply exactly once, in order."""

    async def resolve(self, thread: str, facts: Mapping[str, str]) -> None:  # noqa: B027
        """Resolve the review thread of the Trigger with these facts. Most Channels have no such thing."""


class Remote(msgspec.Struct, frozen=True, kw_only=True):
    """How the host reaches a repository with git."""

    url: str
    place_id: str | None = None
    authorization: str | None = None
    """The value of the HTTP header. It stays on the host."""
    base: str | None = None
    """The branch that a pull request targets. None: the default branch."""
    default_branch: str | None = None
    start: str | None = None
    """The commit or ref that work starts from, such as `refs/pull/7/head`. None: the head of `base`."""
    branch: str | None = None
    """The branch that takes the commits. None: the one that the host names for the Ticket."""
    borrowed: bool = False
    """`branch` belongs to the requester's own pull request, so the Ticket opens none."""
    closed: bool = False
    """The Ticket's current pull request has been merged or closed."""
    is_internal: bool = False
    """A whole organization can read it or, if it counts as public, only those who have an account."""


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """The message that a Ticket was accepted on."""

    sent_at: datetime
    facts: Mapping[str, str] = {}
    current: str | None = None
    """The Thread of the Ticket's open pull request."""
    closed: str | None = None
    """If it has none, the Thread of its last one, which was merged or closed. It may have been reopened since."""
    listed_sender: str | None = None
    """The sender's account id, if a listed person asked for the work."""


class Proposal(msgspec.Struct, frozen=True, kw_only=True):
    """A pushed branch that needs a pull request."""

    ticket: str
    place: str
    branch: str
    base: str
    title: str | None
    """None, like `body`, keeps what the current pull request has."""
    body: str | None
    request: str
    """The URL of the request or, without one, its key."""
    policy: str
    current: str | None
    """The Thread of the Ticket's open pull request."""
    own_issue: tuple[str, ...] = ()
    """The ways to name the only issue that the title and body may close."""
    checkpoint: str | None = None
    """The log's head, signed, as one line. It goes into the body whenever that is written."""


class Opened(msgspec.Struct, frozen=True):
    thread: str
    url: str | None = None
    has_checkpoint: bool = False
    """The body holds the Proposal's checkpoint."""
    place_id: str | None = None


class Forge(Protocol):
    """The part of a Source that hosts repositories. Its calls raise SourceError or Later."""

    async def remote(self, place: str, thread: str | None, request: Request) -> Remote:
        """`thread` is where the request was made, if that is in this place. May raise Changed."""

    async def propose(self, proposal: Proposal) -> Opened:
        """Open or update the pull request. A repeat finds the one that exists. Undeliverable holds the Ticket."""

    async def is_public(self, place: str) -> bool | None:
        """Whether it is public right now. None for a repository that the Source neither listens to nor can see."""

    async def public_places(self) -> list[str]:
        """The public ones among the repositories that the Source listens to."""


class ReadMessage(NamedTuple):
    """A message that an agent may read."""

    key: str
    thread: str
    text: str
    """Without its hidden parts."""
    url: str | None
    until: datetime
    """What was attached to it after this time is not part of it."""


class Attachment(NamedTuple):
    name: str
    """Its address or id, as the message has it."""
    fetch: Callable[[], Awaitable[bytes]] | str
    """Raises SourceError or Later, and may give up after MAX_IMAGE_BYTES. A text says why it is not fetched."""


class Source(ABC):
    """Reads one outside system. Building one does no I/O and needs no credentials."""

    channel: Channel | None = None
    """Without one, replies wait in the queue."""
    forge: Forge | None = None
    watch: Watch | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def read(self, record: bytes) -> Sequence[Arrival]:
        """Read one line of a file. Raises BadInput; no arrivals means that it was dropped."""

    @abstractmethod
    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        """Authenticate and read one webhook, whose header names are lower case. Raises Unauthorized or BadInput.

        SourceError and Later ask the sender to try again.
        """

    @abstractmethod
    def place(self, thread: str) -> str | None:
        """The repository, chat or inbox of a Thread. None if the key cannot be one of this Source's Threads."""

    @abstractmethod
    def listens(self, thread: str) -> bool:
        """Whether the configuration still covers the Thread's place."""

    def read_file(self, file: BinaryIO) -> Iterator[Sequence[Arrival] | BadInput]:
        """Yield each record's arrivals, or what is wrong with it and where. A bad record does not stop the rest."""
        return (at_position(position, self.read, record) for position, record in split_records(file))

    def read_user_file(self, file: BinaryIO, options: FileOptions) -> Iterator[Sequence[Arrival] | BadInput]:
        """Like `read_file`, for `ingest` and `backfill`, which take more formats than a webhook does."""
        table, file = is_table(as_utf8(file, options.encoding), options.name)
        if table:
            return self.read_table(file, options)
        if options.columns:
            raise BadInput("--column is for CSV, and this is not")
        read = partial(self.read_saved, options)
        return (at_position(position, read, record) for position, record in split_records(file))

    def read_table(self, file: BinaryIO, options: FileOptions) -> Iterator[Sequence[Arrival] | BadInput]:
        raise BadInput(f"the Source {self.name} reads only JSON; for CSV, name an inbox with --source")

    def read_saved(self, options: FileOptions, record: bytes) -> Sequence[Arrival]:
        """Like `read`, and also for what the outside system's own tools save."""
        return self.read(record)

    async def listen(self, intake: Intake) -> None:  # noqa: B027
        """Poll or stay connected until cancelled, despite failures. Returns at once if there is nothing to do."""

    async def confirm_place(self, thread: str, place_id: str) -> None:  # noqa: B027
        """Raise SourceError or Later unless the Thread's name still leads to the repository with this id.

        The service asks before it reads or writes there, if the Source gave it that id.
        """

    async def backstory(self, thread: str) -> Sequence[Arrival]:
        """The Thread's messages in the outside system, oldest first, for an agent to read. They are never judged."""
        return ()

    async def images(self, message: ReadMessage) -> Sequence[Attachment]:
        """Fetch them only from the outside system's own hosts, never from an address that the author chose."""
        return ()

    def past(self, since: datetime, cursor: str | None) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
        """Pages of history for `backfill`, each with the cursor from which to resume after it."""
        raise BadInput(f"the Source {self.name!r} keeps no history; give `backfill` a file")

    async def team_members(self, team: str) -> Mapping[str, str]:
        """The login of each member of the forge's team `org/team`, by the account id that `sender_id` has.

        `team` is in lower case. Raises SourceError or Later unless it can return the whole team.
        """
        raise SourceError(f"the Source {self.name} cannot read teams")

    async def check(self) -> list[Finding]:
        return []

    def secrets(self) -> Sequence[str]:
        """Every secret held right now, so that the host can keep them out of what it stores and publishes."""
        return ()

    async def aclose(self) -> None:  # noqa: B027
        """Release connections."""


class Link(msgspec.Struct, frozen=True, kw_only=True):
    """What a pasted URL points to, spelled as in the `url` of Triggers."""

    page: str
    anchor: str
    """Empty for the page as a whole."""
    opening_post: bool = False
    commit: str | None = None
    """Its id, or the first digits."""


class SourceSettings(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    """One `[sources.NAME]` table. Keep its module quick to import: every command reads the configuration."""

    scopes: ClassVar[tuple[str, ...] | None] = None
    """The scopes that a policy may name. None: any."""

    hosts_repositories: ClassVar[bool] = False
    """Its places are repositories, reached through its Forge once it has credentials."""

    repository: str | None = None
    """Where this Source's Tickets do their work: a git URL or path, or a place such as `gh:owner/name`."""

    public_may_read: bool = False
    """Tickets that answer in a public place may work in `repository` even if that is private."""

    @property
    def keeps_status(self) -> bool:
        """Whether the Source keeps the commit status on its pull requests."""
        return False

    def open(self, name: str, home: Path, environ: Mapping[str, str]) -> Source:
        raise TypeError(f"{type(self).__name__} must override `open`")

    def key_files(self, home: Path) -> list[Path]:
        """The secret files that these settings name. No turn starts if its sandbox could read one."""
        return []

    @classmethod
    def read_link(cls, link: Link) -> Link:
        """Undo the other spellings that the outside system has for one address. Return any other link as it is."""
        return link

    def hears_unaddressed(self, scope: str) -> bool:
        """Whether the Source passes on messages in this scope that do not mention the bot, so a rule can match them."""
        return True

    def is_bot(self, login: str) -> bool:
        """Whether this name from a policy's lists is the Source's own bot account."""
        return False

    def repository_at(self, url: str) -> str | None:
        """The name of the repository with this git URL, if it is on this Source's host."""
        return None

    def covers(self, repository: str) -> bool:
        """Whether the Source listens to the repository of this name."""
        return False

    def listened_places(self) -> Sequence[str] | None:
        """The names, or prefixes that end in `*`, of the places that it listens to. None: messages may name any."""
        # Every forge has the key `repositories`.
        return getattr(self, "repositories", None)

    def overlap(self, other: "SourceSettings") -> str | None:
        """Something that both Sources listen to, so that one message would reach both."""
        return None
