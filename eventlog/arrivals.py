"""The messages that a Source passes to the Engine, and the counts that it gets back."""

from datetime import datetime
from typing import Final

import msgspec

from eventlog.events import Merge
from eventlog.vocabulary import Addressed, Notice, SenderKind

UNVERIFIED_AUTHOR: Final = "unverified_author"
"""A fact of a message without a sender: the listed name that it appears under. That person is asked to repeat it."""
NO_EDIT_HISTORY: Final = "no_edit_history"
"""A fact beside that one: no edit was seen, but the Source cannot read the history that would rule one out."""
EXPORTED: Final = "exported"
"""A fact of a message from a file that a forge's tools saved. It may lack the ids of its repository and its sender."""


class Arrival(msgspec.Struct, frozen=True, kw_only=True):
    """A message, CI result or notice that is not yet a Trigger.

    Keys of Triggers and Threads start with the Source's name and a colon.
    """

    key: str
    """Names the content, not the delivery, so that every copy of a message has the same key."""
    same_as: dict[str, datetime | None] = {}
    """Other keys that a copy may have been stored under. With a time, a Trigger sent before it is not a copy."""
    thread: str
    scope: str
    text: str = ""
    sender: str | None = None
    """None if the Source cannot tell who wrote the text. Such a sender is never on a list."""
    sender_id: str | None = None
    sender_kind: SenderKind = "person"
    may_be_bot: bool = False
    """The outside system does not mark programs, so the sender is a bot if the policy lists it under `bots`."""
    addressed: Addressed | None = None
    sent_at: datetime | None = None
    sequence: int | None = None
    """Of two messages of this Source with the same `sent_at`, the one with the higher number was written later."""
    url: str | None = None
    also: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    opening: bool | None = False
    """An opening post is never a stop message. None: the Source has none, so the first message counts."""
    opening_post: "Arrival | None" = None
    """The Thread's opening post as it was when this message was read. The log keeps it, since it can be edited."""
    edited_at: datetime | None = None
    """The latest time at which the text may have changed. None: it is as it was first written."""
    public: bool = False
    """Anyone can write in this place. That includes every repository that is not known to be private."""
    plain: bool = False
    """Readers saw the text as it is, not as Markdown, so markup in it hides nothing."""
    only_if_watched: bool = False
    settle: int = 0
    """Seconds that a turn should wait for the rest of a burst."""
    notice: Notice | None = None
    """One without a sender reaches every Executor, so its text must be the Source's own words."""
    target: str | None = None
    """For `moved`, the Thread's new name. For `recalled`, the key of the Trigger."""
    target_place_id: str | None = None
    """For `moved`, the `place_id` of the target."""
    merge: Merge | None = None
    """For `merged`."""
    facts: dict[str, str] = {}
    """Identifiers that the Channel or an auditor needs later. They go into the log, so no free text."""
    place: str | None = None
    """Its place, with the Source's name, if the Thread's key does not tell. A Thread's later messages cannot differ."""
    place_id: str | None = None
    """The forge's id for the repository. It shows a rename, and tells apart two repositories that had one name."""
    former_place: str | None = None
    """See `rename_of`."""
    is_sighting: bool = False
    """See `sighting_of`."""
    line: str | None = None
    """Where it is in its file, such as `line 3`, in case the Engine rejects it."""


def rename_of(old: str, new: str, place_id: str) -> Arrival:
    """The news that a repository, such as `gh:acme/web`, was renamed or transferred. It may be repeated."""
    return Arrival(key=new, thread=new, scope="", place=new, place_id=place_id, former_place=old)


def sighting_of(place: str, place_id: str, at: datetime) -> Arrival:
    """The news that the repository with this id had this name at that time of the forge. It may be repeated."""
    return Arrival(key=place, thread=place, scope="", place=place, place_id=place_id, sent_at=at, is_sighting=True)


class Receipt(msgspec.Struct):
    stored: int = 0
    duplicates: int = 0
    dropped: int = 0
    rejected: int = 0
    problems: list[str] = []
    """Why the Engine rejected the arrivals of one batch. `add` does not collect them."""

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("stored", "duplicates", "dropped", "rejected")}

    def add(self, other: "Receipt") -> None:
        self.stored += other.stored
        self.duplicates += other.duplicates
        self.dropped += other.dropped
        self.rejected += other.rejected


def source_of(key: str) -> str:
    """The name of the Source that a Trigger's or Thread's key belongs to."""
    return key.partition(":")[0]


def backfill_key(key: str) -> str:
    """No Source's name holds a `~`, so history never takes the key of a live message."""
    return key.replace(":", "~backfill:", 1)


def twin_key(key: str) -> str:
    """The key of a live message's backfilled copy, and the other way round."""
    source, _, id = key.partition(":")
    return f"{source.partition('~')[0]}:{id}" if "~" in source else backfill_key(key)
