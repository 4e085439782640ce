"""Writes a pack, in one pass over the log."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import IO, Final, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from eventlog.instants import Instant
from eventlog.store import Log
from mandated.audit.evidence.contents import PackContents
from mandated.audit.evidence.manifest import EVENTS, FORMAT, MANIFEST, FileDigest, Manifest
from mandated.audit.verify.chain_check import ChainCheck, VerifyResult
from mandated.audit.verify.signatures import public_key_of, sign
from mandated.queries.events import event_view
from mandated.queries.filters import Filter
from mandated.queries.progress import Progress
from projections.snapshot import Snapshot

_FASTEST: Final = 1
_encode_lines: Final = msgspec.json.Encoder().encode_lines


class WrittenPack(NamedTuple):
    manifest: Manifest
    changes: int
    flagged: int


def write_pack(
    file: IO[bytes],
    state: Snapshot,
    period: Filter,
    *,
    key: Ed25519PrivateKey,
    at: Instant,
    release: str,
    progress: Progress,
) -> WrittenPack:
    """Raises VerifyFailure rather than sign a broken log."""
    position, hash = state.log.head()
    manifest = Manifest(
        format=FORMAT,
        release=release,
        since=period.since,
        until=period.until,
        position=position,
        hash=hash,
        at=at,
        files={},
        public_key=public_key_of(key),
    )
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=_FASTEST) as archive:
        files = {EVENTS: _add(archive, EVENTS, _event_lines(state.log, position, progress))}
        contents = PackContents(state, manifest)
        files |= {name: _add(archive, name, pieces) for name, pieces in contents.files()}
        manifest = sign(replace(manifest, files=files), key)
        _add(archive, MANIFEST, [msgspec.json.format(msgspec.json.encode(manifest)), b"\n"])
    return WrittenPack(manifest, contents.changes, contents.flagged)


def _event_lines(log: Log, total: int, progress: Progress) -> Iterator[bytes]:
    """All of them, whatever the period: only the whole chain shows that no merge is missing."""
    chain = ChainCheck(VerifyResult(), ())
    for page in log.pages():
        chain.follow(page, [], subjects=True)
        progress(page[-1][0], total)
        yield _encode_lines(map(event_view, page))


def _add(archive: ZipFile, name: str, pieces: Iterable[bytes]) -> FileDigest:
    digest, size = sha256(), 0
    with archive.open(name, "w", force_zip64=True) as member:
        for piece in pieces:
            digest.update(piece)
            size += member.write(piece)
    return FileDigest(digest.hexdigest(), size)
