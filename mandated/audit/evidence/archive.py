"""Reads a zip file that anyone may have made. Nothing in it is ever written to disk under its own name."""

import io
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Final
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from mandated.audit.evidence.manifest import MANIFEST, FileDigest
from mandated.audit.verify.chain_check import VerifyFailure
from mandated.queries.printable import one_line

_MAX_UNPACKED_BYTES: Final = 32 * 1024**3
_MAX_LINE_BYTES: Final = 64 * 1024**2
_MAX_LISTING_BYTES: Final = 256 * 1024
_CHUNK_BYTES: Final = 64 * 1024
_ZIP_ERRORS: Final = (BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError, OSError)
_ADDED_BY_FILE_MANAGERS: Final = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]*)")


class _LimitedFile(io.FileIO):
    """`zipfile` reads the whole list of members at once, however long it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > _MAX_LISTING_BYTES:
            raise VerifyFailure(None, f"its list of files is larger than {_MAX_LISTING_BYTES // 1024} kB")
        return super().read(size)


class PackArchive:
    """A pack that was unzipped and zipped again may have its files in a folder, and a file manager's beside them."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = _members(archive.infolist())
        self.sizes = {name: member.file_size for name, member in self._members.items()}
        self.digests: dict[str, FileDigest] = {}
        """Of the files that were read to their end."""
        if sum(self.sizes.values()) > _MAX_UNPACKED_BYTES:
            raise VerifyFailure(None, f"it would unpack to more than {_MAX_UNPACKED_BYTES // 1024**3} GB")

    def lines(self, name: str) -> Iterator[bytes]:
        """`zipfile` gives no more bytes than `sizes` says, whatever the member holds."""
        digest, size = sha256(), 0
        try:
            with io.BufferedReader(self._archive.open(self._members[name]), _CHUNK_BYTES) as member:  # type: ignore[type-var]
                for number, line in enumerate(iter(lambda: member.readline(_MAX_LINE_BYTES), b""), 1):
                    if len(line) == _MAX_LINE_BYTES:
                        raise VerifyFailure(None, f"{name}, line {number}: longer than {_MAX_LINE_BYTES // 1024**2} MB")
                    digest.update(line)
                    size += len(line)
                    yield line
        except _ZIP_ERRORS as error:
            raise VerifyFailure(None, f"{name} is damaged in the zip file: {error or 'it ends too early'}") from None
        self.digests[name] = FileDigest(digest.hexdigest(), size)


@contextmanager
def open_pack(path: Path) -> Iterator[PackArchive]:
    with _LimitedFile(path) as file:
        try:
            archive = ZipFile(file)
        except _ZIP_ERRORS:
            raise VerifyFailure(None, "the file is cut off, damaged, or not a zip file") from None
        with archive:
            yield PackArchive(archive)


def _members(listed: list[ZipInfo]) -> dict[str, ZipInfo]:
    found: dict[str, ZipInfo] = {}
    for member in listed:
        name = member.orig_filename.replace("\\", "/").removeprefix("./")
        if problem := _problem(name, member):
            raise VerifyFailure(None, f"the file `{one_line(name)}` in it {problem}")
        if name in found:
            raise VerifyFailure(None, f"it has `{one_line(name)}` twice")
        if name and not name.endswith("/") and not _ADDED_BY_FILE_MANAGERS.fullmatch(name):
            found[name] = member
    manifests = [name for name in found if name.rpartition("/")[2] == MANIFEST]
    if not manifests:
        raise VerifyFailure(None, f"it has no {MANIFEST}, so it is not an evidence pack")
    folder = manifests[0].removesuffix(MANIFEST)
    if outside := [name for name in found if not name.startswith(folder)]:
        raise VerifyFailure(None, f"it has `{one_line(outside[0])}`, which is not in the folder of {MANIFEST}")
    return {name.removeprefix(folder): member for name, member in found.items()}


def _problem(name: str, member: ZipInfo) -> str | None:
    if ".." in name.split("/") or re.match(r"/|[A-Za-z]:", name):
        return "has a name that leads outside the pack's folder"
    # Programs differ on which of a member's two names they use.
    if "\0" in name or (member.filename != member.orig_filename and member.orig_filename.isascii()):
        return "has a name that programs would read in different ways"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "is a symbolic link"
    if member.flag_bits & 1:
        return "is encrypted; unzip the pack, and zip it again without a password"
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        return "is not compressed with Deflate; unzip the pack, and zip it again in the usual way"
    return None
