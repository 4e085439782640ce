"""Exporting the log, or one Ticket's events, as JSON Lines, and checking such a file without a home."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from hashlib import sha256
from itertools import chain
from typing import IO, Any, Final

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from eventlog import codec
from eventlog.batches import batches
from eventlog.chain import GENESIS, link
from eventlog.events import Event, TextsRedacted
from eventlog.instants import Instant
from eventlog.store import PAGE, Log, StoredEvent, recorded
from mandated.audit.verify.chain_check import (
    ChainCheck,
    VerifyFailure,
    VerifyResult,
    altered_text,
    decode_or_fail,
    missing_text,
    text_digest,
)
from mandated.audit.verify.decisions import DecisionCheck, check_decisions
from mandated.audit.verify.signatures import Checkpoint, TicketExportHeader, sign, signature_problem, unknown_signer
from mandated.audit.why.story_events import ticket_story, with_records
from mandated.queries.answers import Json
from mandated.queries.events import event_view
from mandated.queries.progress import Progress, unseen

MAX_LINE_BYTES: Final = 256 * 1024**2
_ROWS_WITH_TEXTS: Final = 50


class _ExportedText(msgspec.Struct, forbid_unknown_fields=True):
    id: int
    salt: str | None
    text: str | None


class _ExportLine(msgspec.Struct, forbid_unknown_fields=True):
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
        """Encoding `data` again gives the stored bytes, even if a tool has changed the file's spacing or escapes."""
        return self.position, self.type, self.version, self.at, codec.encode(self.data), self.hash, ""


_decode_line: Final = msgspec.json.Decoder(_ExportLine).decode


def export_log(log: Log, *, with_texts: bool, progress: Progress = unseen) -> Iterator[Json]:
    total = log.head().position
    for page in log.pages():
        progress(page[0][0], total)
        yield from _with_texts(log, page) if with_texts else map(msgspec.structs.asdict, map(event_view, page))


def export_ticket(log: Log, ticket: str, key: Ed25519PrivateKey, now: Instant) -> Iterator[TicketExportHeader | Json]:
    """The signed header comes first. Each event has the previous hash, since its neighbours are not exported."""
    rows, head = [log.row(each.position) for each in with_records(log, ticket_story(log, ticket))], log.head()
    contents = _digest(row[5] for row in rows)
    header = TicketExportHeader(ticket=ticket, contents=contents, position=head.position, hash=head.hash, at=now)
    yield sign(header, key)
    for line in _with_texts(log, rows):
        yield line | {"previous": log.row(line["position"] - 1)[5] if line["position"] > 1 else GENESIS}


def _with_texts(log: Log, rows: Sequence[StoredEvent]) -> Iterator[Json]:
    for some in batches(rows, _ROWS_WITH_TEXTS):
        named = [dict.fromkeys(text.id for text in codec.texts_in(recorded(row).event)) for row in some]
        stored = log.salted_texts(chain.from_iterable(named))
        for row, ids in zip(some, named, strict=True):
            yield msgspec.structs.asdict(event_view(row)) | {"texts": [_exported(id, stored.get(id)) for id in ids]}


def _exported(id: int, stored: tuple[bytes, bytes] | None) -> _ExportedText:
    if stored is None:
        return _ExportedText(id, None, None)
    return _ExportedText(id, (stored[0] or b"").hex(), stored[1].decode(errors="replace"))


def _digest(hashes: Iterable[str]) -> str:
    return sha256("".join(f"{hash}\n" for hash in hashes).encode()).hexdigest()


def verify_export(
    file: IO[bytes], *, decisions: bool, checkpoints: Sequence[Checkpoint], trusted_key: str | None, progress: Progress
) -> VerifyResult:
    result, lines = VerifyResult(checked="export"), _numbered(file)
    try:
        if (first := next(lines, None)) is None:
            raise VerifyFailure(1, "the file holds no events")
        if first[1].startswith(b"PK"):
            raise VerifyFailure(None, "this is a zip file, which cannot be read from a pipe; give the file's name")
        try:
            header = msgspec.json.decode(first[1], type=TicketExportHeader)
        except (msgspec.DecodeError, UnicodeDecodeError):
            with check_decisions(result) if decisions else nullcontext() as decision_check:
                _check_whole(chain([first], lines), ChainCheck(result, checkpoints), decision_check, result, progress)
        else:
            _check_ticket(header, lines, trusted_key, result)
    except VerifyFailure as failure:
        result.fail(failure)
    return result


def _numbered(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise VerifyFailure(None, f"line {number} is longer than {MAX_LINE_BYTES // 1024**2} MB")
        if text := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield number, text


def _parsed(number: int, text: bytes, position: int | None) -> tuple[_ExportLine, StoredEvent]:
    try:
        line = _decode_line(text)
        return line, line.row
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise VerifyFailure(position, f"line {number} is not an event in UTF-8 JSON: {error}") from None


def _check_whole(
    lines: Iterable[tuple[int, bytes]],
    chain_check: ChainCheck,
    decision_check: DecisionCheck | None,
    result: VerifyResult,
    progress: Progress,
) -> None:
    texts, page = _ExportedTexts(result), []
    try:
        for number, text in lines:
            line, row = _parsed(number, text, result.events + 1)
            good: list[Event] = []
            chain_check.follow((row,), good, subjects=False)
            texts.check(line, good[0])
            page.append(row)
            if len(page) == PAGE:
                full, page = page, []
                if decision_check:
                    decision_check.check(full)
                progress(result.events, None)
    finally:
        # Even after a failure: a wrong Decision would be at an earlier position, and is reported instead.
        if decision_check:
            decision_check.check(page)
    chain_check.end()
    texts.end()
    if decision_check:
        decision_check.end()


def _check_ticket(
    header: TicketExportHeader, lines: Iterable[tuple[int, bytes]], trusted_key: str | None, result: VerifyResult
) -> None:
    result.checked, result.ticket, result.texts = "ticket", header.ticket, 0
    if problem := signature_problem(header, trusted_key):
        raise VerifyFailure(None, f"the export's first line {problem}")
    texts, hashes = _ExportedTexts(result), []
    for number, text in lines:
        line, (position, type, version, at, data, hash, _) = _parsed(number, text, None)
        if hash != link(line.previous or "", position, type, version, at, data):
            raise VerifyFailure(position, "the event does not match its hash: it was altered")
        texts.check(line, decode_or_fail(position, type, version, data))
        hashes.append(hash)
    if _digest(hashes) != header.contents:
        raise VerifyFailure(
            None, "these are not the events that were signed: one was removed, added, moved or replaced"
        )
    texts.end()
    result.events, result.head, result.signed_by = len(hashes), header.hash, header.public_key
    if trusted_key is None:
        raise VerifyFailure(None, unknown_signer(header))


class _ExportedTexts:
    """Checks the texts in an export. Either every line has its texts, or none does."""

    def __init__(self, result: VerifyResult) -> None:
        self._result = result
        self._newest = 0
        self._erased: set[int] = set()
        self._missing: dict[int, int] = {}

    def check(self, line: _ExportLine, event: Event) -> None:
        result = self._result
        if line.position == 1 and line.texts is not None:
            result.texts = 0
        if result.texts is None:
            if line.texts is not None:
                raise VerifyFailure(line.position, "the line has texts, but the export's first line does not")
            return
        exported, wanted = {each.id: each for each in line.texts or ()}, codec.texts_in(event)
        if len(exported) != len(line.texts or ()) or exported.keys() - {text.id for text in wanted}:
            raise VerifyFailure(line.position, "the line has a text that its event does not refer to")
        for text in sorted(wanted, key=lambda text: text.id):
            found, new = exported.get(text.id), text.id > self._newest
            self._newest = max(self._newest, text.id)
            if found is None or found.text is None:
                result.redacted += new
                if text.id not in self._erased:
                    self._missing.setdefault(text.id, line.position)
            elif text.digest == text_digest(_from_hex(found.salt), found.text.encode()):
                result.texts += new
            else:
                raise altered_text(line.position, text.id)
        if isinstance(event, TextsRedacted):
            self._erased.update(event.texts)
            for id in event.texts:
                self._missing.pop(id, None)

    def end(self) -> None:
        for id, position in self._missing.items():
            raise missing_text(position, id)


def _from_hex(salt: str | None) -> bytes | None:
    try:
        return bytes.fromhex(salt or "")
    except ValueError:
        return None
