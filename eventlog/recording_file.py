"""The file that holds a running turn's record until it is in the log, so that a crash loses nothing.

It is the transcript, with a marked line for each tool call and host. Masking removes control characters from an agent's
output, so the agent cannot write a mark.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

TOOL_CALL_MARK: Final = b"\x01"
HOST_MARK: Final = b"\x02"
SUFFIX: Final = ".recording"
TAIL_BYTES: Final = 256 * 1024
OLD_TRANSCRIPTS: Final = "transcripts-0.1"
"""The folder of the home in which a prepared upgrade leaves release 0.1's transcripts, for the service to store."""

_FILE_NAME: Final = re.compile(rf"([0-9]{{1,9}})(?:\.log|{re.escape(SUFFIX)})")
_MARKED: Final = re.compile(r"([\x01\x02])([^\n\x01\x02]*)\n?")


class Recorded(NamedTuple):
    lines: str
    tool_calls: Sequence[str] = ()
    hosts: Sequence[str] = ()


def transcripts_of(home: Path, ticket: str) -> Path:
    """The folder with the Ticket's recordings. Release 0.1 kept its transcripts there for good."""
    return home / "transcripts" / ticket


def recording_path(home: Path, ticket: str, turn: int) -> Path:
    return transcripts_of(home, ticket) / f"{turn:04}{SUFFIX}"


def turn_of(file: Path) -> int | None:
    """None unless it is named like a recording, or like a transcript of release 0.1."""
    return int(name[1]) if (name := _FILE_NAME.fullmatch(file.name)) else None


def tail_path(recording: Path) -> Path:
    """Holds the latest output of a turn that has written more than the recording takes."""
    return recording.with_suffix(".tail")


def add_left_tail(recording: Path) -> None:
    """After a crash, give the recording the end that the turn would have added."""
    if (tail := tail_path(recording)).exists():
        end = (
            b"[mandated] the service was interrupted; earlier lines may be left out\n" + tail.read_bytes()[-TAIL_BYTES:]
        )
        if not recording.read_bytes().endswith(end):
            with recording.open("ab") as file:
                file.write(end)
        tail.unlink()


def split_recording(data: bytes) -> Recorded:
    pieces = _MARKED.split(data.decode(errors="replace"))
    marked: dict[bytes, list[str]] = {TOOL_CALL_MARK: [], HOST_MARK: []}
    for mark, line in zip(pieces[1::3], pieces[2::3], strict=True):
        marked[mark.encode()].append(line)
    return Recorded("".join(pieces[::3]), marked[TOOL_CALL_MARK], marked[HOST_MARK])
