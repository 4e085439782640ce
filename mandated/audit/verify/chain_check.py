"""What makes a run of events intact, wherever it is read from."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from eventlog import codec
from eventlog.chain import GENESIS, link
from eventlog.events import Event
from eventlog.store import StoredEvent
from eventlog.texts import SALT_BYTES, digest_of
from mandated.audit.verify.signatures import Checkpoint


class Broken(Exception):
    """The record is wrong at this position. None: it is wrong as a whole."""

    def __init__(self, position: int | None, problem: str) -> None:
        super().__init__(problem)
        self.position = position
        self.problem = problem


class VerifyResult(msgspec.Struct, kw_only=True):
    """The counts say how far the check came."""

    ok: bool = True
    checked: Literal["log", "export", "ticket"] = "log"
    events: int = 0
    head: str = GENESIS
    """The hash of the last event that was found to be in the chain."""
    position: int | None = None
    problem: str | None = None
    texts: int | None = None
    """None: an export without texts."""
    redacted: int = 0
    decisions: int | None = None
    """None: they were not judged again."""
    checkpoint: int | None = None
    ticket: str | None = None
    signed_by: str | None = None

    def fail(self, broken: Broken) -> None:
        self.ok, self.position, self.problem = False, broken.position, broken.problem


class Chain:
    """Follows a log from its first event, and notes in the VerifyResult how far it holds."""

    def __init__(self, verdict: VerifyResult, checkpoint: Checkpoint | Sequence[Checkpoint] | None) -> None:
        self._verdict = verdict
        self._checkpoints = [checkpoint] if isinstance(checkpoint, Checkpoint) else checkpoint or []
        self._pinned: dict[int, set[str]] = {}
        for each in self._checkpoints:
            self._pinned.setdefault(each.position, set()).add(each.hash)

    def follow(self, rows: Iterable[StoredEvent], good: list[Event], *, subjects: bool) -> None:
        """Append each row's event to `good`, up to the first that raises Broken."""
        last, previous, readers, keep = self._verdict.events, self._verdict.head, codec.READERS, good.append
        pinned = self._pinned
        try:
            for position, type, version, at, data, hash, subject in rows:
                if position != last + 1:
                    raise Broken(last + 1, f"the event is missing: position {position} stands in its place")
                try:
                    if hash != link(previous, position, type, version, at, data):
                        raise Broken(position, "the event does not fit its hash: it was altered, moved or put in")
                    event = readers[type, version](data)
                except (KeyError, TypeError, ValueError, msgspec.DecodeError):
                    event = readable(position, type, version, data)
                if subjects and subject != event.subject:
                    raise Broken(position, "the event is filed under a wrong subject, which hides it from `why`")
                if position in pinned and pinned[position] != {hash}:
                    raise Broken(position, "the hash is not the checkpoint's: the log was rewritten here or earlier")
                keep(event)
                last, previous = position, hash
        finally:
            self._verdict.events, self._verdict.head = last, previous

    def end(self) -> None:
        if not self._checkpoints:
            return
        checkpoint, last = max(self._checkpoints, key=lambda each: each.position), self._verdict.events
        if checkpoint.position > last:
            raise Broken(last + 1, f"the end was cut off: the checkpoint has {checkpoint.position:,} events")
        self._verdict.checkpoint, self._verdict.signed_by = checkpoint.position, checkpoint.public_key


def readable(position: int, type: str, version: int, data: bytes) -> Event:
    try:
        return codec.decode(position, type, version, data)
    except (codec.UnreadableEvent, TypeError) as error:
        raise Broken(position, str(error)) from None


def text_digest(salt: bytes | None, body: bytes) -> str | None:
    # With a longer salt, a text's first words could be moved into it and the digest would stay the same.
    return digest_of(salt, body) if salt and len(salt) == SALT_BYTES else None


def altered_text(position: int, id: int) -> Broken:
    return Broken(position, f"its text {id} does not fit its digest: the text was altered")


def missing_text(position: int, id: int) -> Broken:
    return Broken(position, f"its text {id} is missing, and no redaction accounts for that")
