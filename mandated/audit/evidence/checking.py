"""Checks a pack without a home: loads its events into a temporary database, and computes its files again."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, pairwise, tee, zip_longest
from pathlib import Path
from typing import Final

import msgspec

from eventlog import codec
from eventlog.events import Event
from eventlog.store import PAGE, StoredEvent
from eventlog.untrusted import BadInput
from mandated.audit.evidence.archive import PackArchive, open_pack
from mandated.audit.evidence.contents import COMPUTED_FILES, PackContents
from mandated.audit.evidence.manifest import EVENTS, FORMAT, MANIFEST, TEXTS, Manifest
from mandated.audit.evidence.texts import TextLine
from mandated.audit.verify.chain_check import ChainCheck, PackResult, VerifyFailure
from mandated.audit.verify.decisions import DecisionCheck
from mandated.audit.verify.signatures import Checkpoint, signature_problem, unknown_signer
from mandated.queries.events import EventView
from mandated.queries.printable import one_line
from mandated.queries.progress import Progress
from projections.replay import FOLD_ERRORS
from projections.scratch_log import ScratchLog, scratch_log

_MAX_MANIFEST_BYTES: Final = 64 * 1024
_SLACK_BYTES: Final = 1024**2
"""A file that is only a little larger than was signed is read, so that the message can name the line."""
_PAGE_BYTES: Final = 16 * 1024**2
_UNREADABLE: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_decode_event: Final = msgspec.json.Decoder(EventView).decode


class _Versioned(msgspec.Struct):
    format: int


def verify_pack(
    path: Path, *, checkpoints: Sequence[Checkpoint], trusted_key: str | None, progress: Progress
) -> PackResult:
    result = PackResult(checked="pack")
    try:
        with open_pack(path) as pack:
            manifest = _read_manifest(pack, trusted_key)
            _check_listing(pack, manifest)
            chain_check = ChainCheck(result, _made_before(manifest, checkpoints))
            with scratch_log() as state:
                _load_events(pack, state, chain_check, result, lambda done, _: progress(done, manifest.position))
                _check_head(manifest, result)
                _check_files(pack, state, manifest, result)
        result.signed_by, result.made_at = manifest.public_key, manifest.at
        result.since, result.until = manifest.since, manifest.end
    except VerifyFailure as failure:
        result.fail(failure)
    return result


def _read_manifest(pack: PackArchive, trusted_key: str | None) -> Manifest:
    if pack.sizes[MANIFEST] > _MAX_MANIFEST_BYTES:
        raise VerifyFailure(None, f"{MANIFEST} is larger than {_MAX_MANIFEST_BYTES // 1024} kB")
    content = b"".join(pack.lines(MANIFEST))
    try:
        if (format := msgspec.json.decode(content, type=_Versioned).format) != FORMAT:
            raise VerifyFailure(None, f"it has format {format}, which this release does not know; install a newer one")
        manifest = msgspec.json.decode(content, type=Manifest)
    except _UNREADABLE as error:
        raise VerifyFailure(None, f"{MANIFEST} is not that of an evidence pack: {one_line(str(error))}") from None
    if problem := signature_problem(manifest, trusted_key):
        raise VerifyFailure(None, f"{MANIFEST} {problem}")
    if trusted_key is None:
        raise VerifyFailure(None, unknown_signer(manifest))
    return manifest


def _check_listing(pack: PackArchive, manifest: Manifest) -> None:
    names = {EVENTS, *COMPUTED_FILES}
    if missing := names - (pack.sizes.keys() & manifest.files.keys()):
        raise VerifyFailure(None, f"{min(missing)} is missing")
    if extra := (pack.sizes.keys() | manifest.files.keys()) - names - {MANIFEST}:
        raise VerifyFailure(None, f"it has `{one_line(min(extra))}`, which is no part of a pack")
    for name in sorted(names):
        if (size := pack.sizes[name]) > (signed := manifest.files[name].size) + _SLACK_BYTES:
            raise VerifyFailure(None, f"{name} would unpack to {size:,} bytes, and only {signed:,} were signed")


def _made_before(manifest: Manifest, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """The log went on after the pack was made, and so did its file of checkpoints."""
    earlier = [each for each in checkpoints if each.position <= manifest.position or each.at <= manifest.at]
    if checkpoints and not earlier:
        raise VerifyFailure(None, f"every checkpoint is from after it was made, at {manifest.at}; give an earlier one")
    return earlier


def _load_events(
    pack: PackArchive, state: ScratchLog, chain_check: ChainCheck, result: PackResult, progress: Progress
) -> None:
    decisions = DecisionCheck(state, result)
    for page in _pages(pack.lines(EVENTS)):
        # The chain takes each line as it is read, so that the earliest finding is the one reported.
        read, kept = tee(map(_event_row, page, count(result.events + 1)))
        decoded: list[Event] = []
        chain_check.follow(read, decoded, subjects=False)
        rows = [(*row[:6], event.subject) for row, event in zip(kept, decoded, strict=True)]
        decisions.check(rows)
        try:
            state.add_events(rows)
        except FOLD_ERRORS:
            raise VerifyFailure(rows[0][0], "this event, or one soon after it, repeats a message's key") from None
        progress(result.events, None)
    chain_check.end()
    decisions.end()


def _pages(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    page, size = [], 0
    for line in lines:
        page.append(line)
        size += len(line)
        if len(page) == PAGE or size > _PAGE_BYTES:
            yield page
            page, size = [], 0
    yield page


def _event_row(line: bytes, number: int) -> StoredEvent:
    try:
        event = _decode_event(line)
    except _UNREADABLE as error:
        raise VerifyFailure(number, f"{EVENTS}, line {number}: not an event: {one_line(str(error))}") from None
    if codec.encode(event) + b"\n" != line:
        raise VerifyFailure(number, f"{EVENTS}, line {number}: it was reformatted, or has more than its event")
    return event.position, event.type, event.version, event.at, bytes(event.data), event.hash, ""


def _check_head(manifest: Manifest, result: PackResult) -> None:
    if result.events < manifest.position:
        raise VerifyFailure(result.events + 1, f"{EVENTS} was cut off: {manifest.position:,} events were signed")
    if result.events > manifest.position:
        raise VerifyFailure(manifest.position + 1, f"{EVENTS} goes on after the last event that was signed")
    if result.head != manifest.hash:
        raise VerifyFailure(result.events, f"{EVENTS} ends with another hash than was signed: it was rewritten")


def _load_texts(pack: PackArchive, state: ScratchLog) -> None:
    """It takes them on trust. Computing the file again finds a text that is altered, missing or not needed."""
    number = 0
    for page in _pages(pack.lines(TEXTS)):
        rows = {}
        for line in page:
            number += 1
            try:
                text = msgspec.json.decode(line, type=TextLine)
            except _UNREADABLE as error:
                raise VerifyFailure(None, f"{TEXTS}, line {number}: not a text: {one_line(str(error))}") from None
            if text.salt and text.text is not None:
                rows[text.id] = bytes.fromhex(text.salt), text.text.encode()
        state.add_texts(rows)


def _check_files(pack: PackArchive, state: ScratchLog, manifest: Manifest, result: PackResult) -> None:
    _load_texts(pack, state)
    try:
        contents = PackContents(state, manifest)
        for name, pieces in contents.files():
            _compare(name, pack.lines(name), _lines(pieces))
    except (*FOLD_ERRORS, BadInput, RecursionError) as error:
        raise VerifyFailure(None, f"the tables cannot be computed from its events: {one_line(str(error))}") from None
    for name, signed in manifest.files.items():
        if pack.digests[name] != signed:
            raise VerifyFailure(None, f"{name} is not the file that was signed")
    result.changes, result.flagged = contents.changes, contents.flagged
    result.texts, result.redacted = contents.texts, contents.redacted


def _lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Every file ends with a line feed."""
    rest = b""
    for piece in pieces:
        *whole, rest = (rest + piece).split(b"\n")
        yield from (line + b"\n" for line in whole)


def _compare(name: str, found: Iterator[bytes], expected: Iterator[bytes]) -> None:
    pairs = pairwise(chain(zip_longest(found, expected, fillvalue=b""), [(b"", b"")]))
    for number, ((has, right), (has_next, right_next)) in enumerate(pairs, 1):
        if has == right:
            continue
        what = "row" if name.endswith(".csv") else "line"
        if not has or has == right_next:
            problem = f"a {what} was left out: {_excerpt(right, 0)}"
        elif not right or has_next == right:
            problem = f"a {what} was added: {_excerpt(has, 0)}"
        else:
            same = next((index for index, (one, other) in enumerate(zip(has, right, strict=False)) if one != other), 0)
            ours, theirs = (_excerpt(line, max(0, same - 30)) for line in (right, has))
            problem = f"a {what} was changed: it has {theirs}, and the events give {ours}"
        raise VerifyFailure(None, f"{name}, line {number}: {problem}")


def _excerpt(line: bytes, start: int) -> str:
    return f"`{'…' * bool(start)}{one_line(line[start : start + 400].decode(errors='replace'), 80)}`"
