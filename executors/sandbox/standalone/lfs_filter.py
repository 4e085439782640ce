"""Git's filter for Git LFS files in a Ticket's clone. It needs neither git-lfs nor a network.

Usage: lfs_filter.py SUPPLIES. Contents come from that folder, which the host fills, and new ones stay in `.git/lfs`.
git speaks its long-running filter protocol on standard input and output; see gitattributes(5).
"""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Final, NamedTuple

MAX_POINTER_BYTES: Final = 200

_VERSION: Final = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER: Final = re.compile(re.escape(_VERSION) + rb"oid sha256:([0-9a-f]{64})\nsize (0|[1-9][0-9]{0,17})\n")
_PACKET_BYTES: Final = 65_516


class Pointer(NamedTuple):
    """What git stores in place of a file's content."""

    oid: str
    size: int

    @classmethod
    def parse(cls, data: bytes) -> "Pointer | None":
        match = _POINTER.fullmatch(data)
        return cls(match[1].decode(), int(match[2])) if match else None

    @classmethod
    def to(cls, content: bytes) -> "Pointer":
        return cls(hashlib.sha256(content).hexdigest(), len(content))

    def encode(self) -> bytes:
        return _VERSION + f"oid sha256:{self.oid}\nsize {self.size}\n".encode()

    def file_in(self, store: Path) -> Path:
        """Where git-lfs would keep the content."""
        return store / "objects" / self.oid[:2] / self.oid[2:4] / self.oid

    def find(self, *stores: Path) -> Path | None:
        files = map(self.file_in, stores)
        return next((file for file in files if file.is_file() and file.stat().st_size == self.size), None)


def clone_store() -> Path:
    return Path(os.fsdecode(subprocess.check_output(["git", "rev-parse", "--git-common-dir"])[:-1]), "lfs")


def _convert(command: bytes, path: bytes, received: Path, pointer: Pointer, store: Path, supplies: Path) -> IO[bytes]:
    """`pointer` describes the file `received`."""
    if pointer.size <= MAX_POINTER_BYTES and (named := Pointer.parse(received.read_bytes())):
        content = named.find(store, supplies) if command == b"smudge" else None
        return (content or received).open("rb")
    # A file that someone committed without Git LFS must not count as changed until it is.
    committed_whole = store / "whole" / hashlib.sha256(path + pointer.encode()).hexdigest()
    if command == b"smudge":
        committed_whole.parent.mkdir(exist_ok=True)
        committed_whole.touch()
    if committed_whole.exists() or not pointer.size:
        return received.open("rb")
    if not pointer.find(store, supplies):
        pointer.file_in(store).parent.mkdir(parents=True, exist_ok=True)
        received.replace(pointer.file_in(store))
    return BytesIO(pointer.encode())


def _receive() -> Iterator[bytes]:
    """The packets up to the next flush."""
    while size := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(size - 4)


def _send(packets: Iterator[bytes] | list[bytes]) -> None:
    for packet in packets:
        sys.stdout.buffer.write(b"%04x%b" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def _answer(request: dict[bytes, bytes], store: Path, supplies: Path) -> None:
    with NamedTemporaryFile(dir=store, delete=False) as file:
        received, digest = Path(file.name), hashlib.sha256()
        for packet in _receive():
            file.write(packet)
            digest.update(packet)
        pointer = Pointer(digest.hexdigest(), file.tell())
    with _convert(request[b"command"], request[b"pathname"], received, pointer, store, supplies) as result:
        received.unlink(missing_ok=True)
        _send([b"status=success\n"])
        _send(iter(lambda: result.read(_PACKET_BYTES), b""))
        _send([])


def main(supplies: Path) -> None:
    store = clone_store()
    store.mkdir(exist_ok=True)
    for greeting in ([b"git-filter-server\n", b"version=2\n"], [b"capability=clean\n", b"capability=smudge\n"]):
        list(_receive())
        _send(greeting)
    while request := dict(line.removesuffix(b"\n").split(b"=", 1) for line in _receive()):
        _answer(request, store, supplies)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
