"""`manifest.json`: the signed part of a pack, which pins everything else in it."""

from typing import Annotated, Final

import msgspec

from mandated.audit.verify.signatures import Hex32, ShortAscii, Signed, Time
from mandated.queries.filters import Filter

FORMAT: Final = 1
"""`verify` computes a pack's files again and compares the bytes. So once a format is released, a change to any of
those bytes needs a new number, and the code that writes the old format has to stay."""

MANIFEST: Final = "manifest.json"
EVENTS: Final = "events.jsonl"
TEXTS: Final = "texts.jsonl"


class FileDigest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sha256: Hex32
    size: Annotated[int, msgspec.Meta(ge=0)]


class Manifest(Signed, frozen=True, kw_only=True):
    format: int
    release: ShortAscii
    since: Time | None
    until: Time | None
    files: dict[ShortAscii, FileDigest]

    @property
    def period(self) -> Filter:
        return Filter(since=self.since, until=self.until)

    @property
    def end(self) -> Time:
        """A pack can say nothing about the time after it was made."""
        return min(self.until or self.at, self.at)

    @property
    def statement(self) -> str:
        lines = ["mandated evidence", self.format, self.release, self.position, self.hash, self.at]
        lines += [self.since or "", self.until or ""]
        lines += [f"{name} {file.size} {file.sha256}" for name, file in sorted(self.files.items())]
        return "".join(f"{line}\n" for line in lines)
