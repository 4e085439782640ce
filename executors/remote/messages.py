"""What a worker asks of the service during a turn, and what it gets."""

import re
from typing import ClassVar, Final, Generic, TypeVar
from uuid import uuid4

import msgspec

from executors.git.commits import Commits
from executors.git.mirror import Heads
from executors.port import Turn, TurnResult
from executors.remote.rpc import Lane
from executors.settings import CommitSettings

T = TypeVar("T")

# The names of the Activities. Only a frame holds more than a Ticket's id and a number, and it is sealed.
OFFER: Final = "offer"
ROLL_CALL: Final = "roll-call"
FRAME: Final = "frame"

# What comes of an offer.
DONE: Final = b"done"
FULL: Final = b"full"
STRANGER: Final = b"stranger"


def new_line(queue: str, ticket: str) -> str:
    """The task queue on which the service answers for one turn."""
    return f"{queue}/{ticket}/{uuid4().hex}"


def ticket_in(payload: bytes) -> str | None:
    """The Ticket that a line's name or a roll call is about. Neither is sealed, and the id names a folder."""
    found = re.fullmatch(rb"(?:[\w.-]+/)?(T-[0-9]{1,18})(?:/[0-9a-f]{32})?", payload)
    return found[1].decode() if found else None


class Request(msgspec.Struct, frozen=True, tag=True):
    lane: ClassVar[Lane] = "calls"


class Answer(msgspec.Struct, Generic[T], frozen=True):
    value: T


class Declined(msgspec.Struct, frozen=True):
    """Why there is no value: a Refusal on the lane of calls, and otherwise an ExecutorError."""

    cause: str | None = None


class Claim(Request, frozen=True):
    worker: str
    held: int
    """The Ticket's last turn in this worker's workspace, or 0."""


class Job(msgspec.Struct, frozen=True, kw_only=True):
    turn: Turn
    """Its repository has neither an address nor a credential."""
    kind: str
    commit_settings: CommitSettings
    restore: Commits | None
    """Newer than what the worker holds."""


class Beat(Request, frozen=True):
    """Answered with whether to end the turn: at once when that becomes so, and otherwise after a pause."""

    lane: ClassVar[Lane] = "beats"
    offset: int
    transcript: bytes


class Call(Request, frozen=True):
    call: bytes
    """As JSON, which unlike MessagePack can hold any number that an agent writes."""


class Read(Request, frozen=True):
    thread: str


class Skill(Request, frozen=True):
    name: str


class Spent(Request, frozen=True):
    tokens: int


class Fetch(Request, frozen=True):
    lane: ClassVar[Lane] = "files"
    known: list[bytes]


class Origin(msgspec.Struct, frozen=True):
    heads: Heads
    refs: dict[bytes, bytes]
    pack_bytes: int


class Piece(Request, frozen=True):
    """Of the pack that the last Fetch made."""

    lane: ClassVar[Lane] = "files"
    offset: int


class Save(Request, frozen=True):
    lane: ClassVar[Lane] = "files"
    commits: Commits


class End(Request, frozen=True):
    lane: ClassVar[Lane] = "files"
    result: TurnResult
    offset: int
    transcript: bytes
    path: str
    """The worker's copy of the transcript, which the result may point to."""


AnyRequest = Claim | Beat | Call | Read | Skill | Spent | Fetch | Piece | Save | End
