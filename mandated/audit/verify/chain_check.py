"""Checking the hash chain, for a database and for an export alike."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from eventlog import codec
from eventlog.chain import GENESIS, link
from eventlog.events import Event
from eventlog.instants import Instant
from eventlog.store import StoredEvent
from eventlog.texts import SALT_BYTES, digest_of
from mandated.audit.verify.signatures import Checkpoint


class VerifyFailure(Exception):
    """The log or export is wrong at this position, or as a whole if that is None."""

    def __init__(self, position: int | None, problem: str) -> None:
        super().__init__(problem)
        self.position = position


class VerifyResult(msgspec.Struct, kw_only=True):
    """What `verify` found. After a failure, the counts say how far it got."""

    ok: bool = True
    checked: Literal["log", "export", "ticket", "pack"] = "log"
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

    def fail(self, failure: VerifyFailure) -> None:
        self.ok, self.position, self.problem = False, failure.position, str(failure)


class PackResult(VerifyResult, kw_only=True):
    changes: int | None = None
    flagged: int | None = None
    since: Instant | None = None
    until: Instant | None = None
    """The end of the period, or the time when the pack was made if that is earlier."""
    made_at: Instant | None = None


class ChainCheck:
    """Follows a log from its first event, and records in the result how far the chain is intact."""

    def __init__(self, result: VerifyResult, checkpoints: Sequence[Checkpoint]) -> None:
        self._result = result
        self._checkpoints = checkpoints
        self._checkpoint_hashes: dict[int, set[str]] = {}
        for each in self._checkpoints:
            self._checkpoint_hashes.setdefault(each.position, set()).add(each.hash)

    def follow(self, rows: Iterable[StoredEvent], good: list[Event], *, subjects: bool) -> None:
        """Append each row's event to `good`, up to the first that raises VerifyFailure."""
        last, previous, readers, keep = self._result.events, self._result.head, codec.READERS, good.append
        checkpoints = self._checkpoint_hashes
        try:
            for position, type, version, at, data, hash, subject in rows:
                if position != last + 1:
                    raise VerifyFailure(last + 1, f"the event is missing: the next one has position {position}")
                try:
                    if hash != link(previous, position, type, version, at, data):
                        raise VerifyFailure(
                            position, "the event does not match its hash: it was altered, moved or inserted"
                        )
                    event = readers[type, version](data)
                except (KeyError, TypeError, ValueError, msgspec.DecodeError):
                    event = decode_or_fail(position, type, version, data)
                if subjects and subject != event.subject:
                    raise VerifyFailure(position, "the event is filed under a wrong subject, which hides it from `why`")
                if position in checkpoints and checkpoints[position] != {hash}:
                    raise VerifyFailure(
                        position, "the hash differs from the checkpoint: the log was rewritten here or earlier"
                    )
                keep(event)
                last, previous = position, hash
        finally:
            self._result.events, self._result.head = last, previous

    def end(self) -> None:
        if not self._checkpoints:
            return
        checkpoint, last = max(self._checkpoints, key=lambda each: each.position), self._result.events
        if checkpoint.position > last:
            raise VerifyFailure(last + 1, f"the end was cut off: the checkpoint has {checkpoint.position:,} events")
        self._result.checkpoint, self._result.signed_by = checkpoint.position, checkpoint.public_key


def decode_or_fail(position: int, type: str, version: int, data: bytes) -> Event:
    try:
        return codec.decode(position, type, version, data)
    except (codec.UnreadableEvent, TypeError) as error:
        raise VerifyFailure(position, str(error)) from None


def text_digest(salt: bytes | None, body: bytes) -> str | None:
    # With a longer salt, a text's first words could be moved into it and the digest would stay the same.
    return digest_of(salt, body) if salt and len(salt) == SALT_BYTES else None


def altered_text(position: int, id: int) -> VerifyFailure:
    return VerifyFailure(position, f"its text {id} does not match its digest: the text was altered")


def missing_text(position: int, id: int) -> VerifyFailure:
    return VerifyFailure(position, f"its text {id} is missing, and no redaction erased it")
