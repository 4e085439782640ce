"""The log, or one Ticket's part of it, as JSON Lines; and the check of such a file, which needs no home."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Final

import msgspec
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from eventlog import codec
from eventlog.chain import GENESIS, link
from eventlog.database import connect
from eventlog.events import Event, TextsRedacted
from eventlog.instants import Instant
from eventlog.store import PAGE, Log, StoredEvent, chunks, recorded
from mandated.audit.verify.chain_check import (
    Broken,
    Chain,
    VerifyResult,
    altered_text,
    missing_text,
    readable,
    text_digest,
)
from mandated.audit.verify.rejudging import Rejudging, rejudging
from mandated.audit.verify.signatures import Checkpoint, Seal, sign, signature_problem
from mandated.audit.why.trails import ticket_trail
from mandated.queries.progress import Progress, unseen
from mandated.queries.shapes import Json, event_json

MAX_LINE_BYTES: Final = 256 * 1024**2
_ROWS_WITH_TEXTS: Final = 50


class _ExportedText(msgspec.Struct, forbid_unknown_fields=True):
    id: int
    salt: str | None
    text: str | None


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    position: int
    type: str
    version: int
    at: str
    data: dict[str, Any]
    hash: str
    previous: str | None = None
    texts: list[_ExportedText] | None = None

    @property
    def row(self) -> StoredEvent:
        """Encoding `data` again gives the stored bytes, however the file was spaced or escaped on its way."""
        return self.position, self.type, self.version, self.at, codec.encode(self.data), self.hash, ""


_decode_line: Final = msgspec.json.Decoder(_Line).decode


def export_log(log: Log, *, with_texts: bool) -> Iterator[Json]:
    for page in log.pages():
        yield from _with_texts(log, page) if with_texts else map(event_json, page)


def export_ticket(log: Log, ticket: str, key: Ed25519PrivateKey, now: Instant) -> Iterator[Seal | Json]:
    """The seal comes first. Each event brings the hash before it, since its neighbours in the log stay behind."""
    rows, head = [log.row(each.position) for each in ticket_trail(log, ticket)], log.head()
    contents = _digest(row[5] for row in rows)
    yield sign(Seal(ticket=ticket, contents=contents, position=head.position, hash=head.hash, at=now), key)
    for line in _with_texts(log, rows):
        yield line | {"previous": log.row(line["position"] - 1)[5] if line["position"] > 1 else GENESIS}


def _with_texts(log: Log, rows: Sequence[StoredEvent]) -> Iterator[Json]:
    for some in chunks(rows, _ROWS_WITH_TEXTS):
        named = [dict.fromkeys(text.id for text in codec.texts_in(recorded(row).event)) for row in some]
        stored = log.salted_texts(chain.from_iterable(named))
        for row, ids in zip(some, named, strict=True):
            yield event_json(row) | {"texts": [_exported(id, stored.get(id)) for id in ids]}


def _exported(id: int, stored: tuple[bytes, bytes] | None) -> _ExportedText:
    if stored is None:
        return _ExportedText(id, None, None)
    return _ExportedText(id, (stored[0] or b"").hex(), stored[1].decode(errors="replace"))


def _digest(hashes: Iterable[str]) -> str:
    return sha256("".join(f"{hash}\n" for hash in hashes).encode()).hexdigest()


def verify_export(
    file: IO[bytes],
    *,
    decisions: bool = False,
    checkpoint: Sequence[Checkpoint] = (),
    trusted_key: str | None = None,
    progress: Progress = unseen,
) -> VerifyResult:
    verdict, lines = VerifyResult(checked="export"), _numbered(file)
    try:
        if (first := next(lines, None)) is None:
            raise Broken(1, "the file holds no events")
        try:
            seal = msgspec.json.decode(first[1], type=Seal)
        except (msgspec.DecodeError, UnicodeDecodeError):
            with ExitStack() as stack:
                rejudge = stack.enter_context(_rejudging_apart(verdict)) if decisions else None
                _check_whole(chain([first], lines), Chain(verdict, checkpoint), rejudge, verdict, progress)
        else:
            _check_ticket(seal, lines, trusted_key, verdict)
    except Broken as broken:
        verdict.fail(broken)
    return verdict


def _numbered(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise Broken(None, f"line {number} is longer than {MAX_LINE_BYTES // 1024**2} MB")
        if text := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield number, text


def _parsed(number: int, text: bytes, position: int | None) -> tuple[_Line, StoredEvent]:
    try:
        line = _decode_line(text)
        return line, line.row
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Broken(position, f"line {number} is not an event in UTF-8 JSON: {error}") from None


@contextmanager
def _rejudging_apart(verdict: VerifyResult) -> Iterator[Rejudging]:
    with TemporaryDirectory() as folder:
        engine = connect(sa.URL.create("sqlite", database=str(Path(folder) / "scratch.db")))
        try:
            with engine.connect() as connection, rejudging(connection, verdict) as rejudge:
                yield rejudge
        finally:
            engine.dispose()


def _check_whole(
    lines: Iterable[tuple[int, bytes]],
    links: Chain,
    rejudge: Rejudging | None,
    verdict: VerifyResult,
    progress: Progress,
) -> None:
    texts, page = _CarriedTexts(verdict), []
    try:
        for number, text in lines:
            line, row = _parsed(number, text, verdict.events + 1)
            good: list[Event] = []
            links.follow((row,), good, subjects=False)
            texts.check(line, good[0])
            page.append(row)
            if len(page) == PAGE:
                full, page = page, []
                if rejudge:
                    rejudge.take(full)
                progress(verdict.events, None)
    finally:
        # Also after a break, since a Decision that does not follow would be the earlier finding.
        if rejudge:
            rejudge.take(page)
    links.end()
    texts.end()
    if rejudge:
        rejudge.end()


def _check_ticket(
    seal: Seal, lines: Iterable[tuple[int, bytes]], trusted_key: str | None, verdict: VerifyResult
) -> None:
    verdict.checked, verdict.ticket, verdict.texts = "ticket", seal.ticket, 0
    if problem := signature_problem(seal, trusted_key):
        raise Broken(None, f"the export's first line {problem}")
    texts, hashes = _CarriedTexts(verdict), []
    for number, text in lines:
        line, (position, type, version, at, data, hash, _) = _parsed(number, text, None)
        if hash != link(line.previous or "", position, type, version, at, data):
            raise Broken(position, "the event does not fit its hash: it was altered")
        texts.check(line, readable(position, type, version, data))
        hashes.append(hash)
    if _digest(hashes) != seal.contents:
        raise Broken(None, "these are not the events that were signed: one was removed, added, moved or replaced")
    texts.end()
    verdict.events, verdict.head, verdict.signed_by = len(hashes), seal.hash, seal.public_key
    if trusted_key is None:
        raise Broken(
            None,
            f"it fits its signature, but anyone could have made the key {seal.public_key};"
            " name the installation's key with --key, or give one of its checkpoints with --checkpoint",
        )


class _CarriedTexts:
    """Either every line brings its texts, or none does."""

    def __init__(self, verdict: VerifyResult) -> None:
        self._verdict = verdict
        self._newest = 0
        self._erased: set[int] = set()
        self._unexcused: dict[int, int] = {}

    def check(self, line: _Line, event: Event) -> None:
        verdict = self._verdict
        if line.position == 1 and line.texts is not None:
            verdict.texts = 0
        if verdict.texts is None:
            if line.texts is not None:
                raise Broken(line.position, "it brings texts, and the first event does not")
            return
        carried, wanted = {each.id: each for each in line.texts or ()}, codec.texts_in(event)
        if len(carried) != len(line.texts or ()) or carried.keys() - {text.id for text in wanted}:
            raise Broken(line.position, "it brings a text that the event does not refer to")
        for text in sorted(wanted, key=lambda text: text.id):
            found, new = carried.get(text.id), text.id > self._newest
            self._newest = max(self._newest, text.id)
            if found is None or found.text is None:
                verdict.redacted += new
                if text.id not in self._erased:
                    self._unexcused.setdefault(text.id, line.position)
            elif text.digest == text_digest(_from_hex(found.salt), found.text.encode()):
                verdict.texts += new
            else:
                raise altered_text(line.position, text.id)
        if isinstance(event, TextsRedacted):
            self._erased.update(event.texts)
            for id in event.texts:
                self._unexcused.pop(id, None)

    def end(self) -> None:
        for id, position in self._unexcused.items():
            raise missing_text(position, id)


def _from_hex(salt: str | None) -> bytes | None:
    try:
        return bytes.fromhex(salt or "")
    except ValueError:
        return None
