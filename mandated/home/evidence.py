"""An evidence pack of this installation."""

from contextlib import suppress
from pathlib import Path
from typing import IO

from eventlog.events import turn_subject
from eventlog.recording_file import OLD_TRANSCRIPTS, turn_of
from eventlog.untrusted import BadInput
from eventlog.work_records import transcript_parts
from mandated.audit.evidence.writing import WrittenPack, write_pack
from mandated.audit.verify.chain_check import VerifyFailure
from mandated.home.clock import wall_clock
from mandated.home.folder import Home, NotReady
from mandated.home.recorded_config import release
from mandated.home.signing import signing_key
from mandated.queries.filters import Filter
from mandated.queries.progress import Progress, unseen
from projections.snapshot import Snapshot


def write_evidence(home: Home, period: Filter, file: IO[bytes], progress: Progress = unseen) -> WrittenPack:
    # Read before the snapshot, so that the pack has the events of every checkpoint that is older than it.
    now = wall_clock()
    if period.since and period.since >= min(period.until or now, now):
        raise BadInput("the period is empty: `since` must be in the past, and before `until`")
    files = _transcript_files(home)
    with home.snapshot() as state:
        if waiting := next((file for file, size in files.items() if _is_waiting(state, file, size)), None):
            raise NotReady(
                f"the pack would lack transcripts that are not in the log yet, such as {waiting}. "
                "Start the service, or run `mandated run`, and try again. If the service is running and this lasts, "
                "restart it"
            )
        try:
            return write_pack(file, state, period, key=signing_key(home), at=now, release=release(), progress=progress)
        except VerifyFailure as failure:
            raise NotReady(f"the log does not verify at position {failure.position}: {failure}") from None


def _transcript_files(home: Home) -> dict[Path, int]:
    """With their sizes. List them before the snapshot is taken, because a file is removed once the log has it."""
    sizes = {}
    for folder in (OLD_TRANSCRIPTS, "transcripts"):
        with suppress(FileNotFoundError):
            for file in home.path.glob(f"{folder}/*/*"):
                with suppress(FileNotFoundError):
                    sizes[file] = file.stat().st_size
    return sizes


def _is_waiting(state: Snapshot, file: Path, size: int) -> bool:
    """Whether it has more of an ended turn than the log has. An upgrade or a failed write leaves such files."""
    ticket, turn = state.tickets.get(file.parent.name), turn_of(file)
    if ticket is None or not turn or turn > ticket.usage.turns or (ticket.turn and ticket.turn.number == turn):
        return False
    parts = transcript_parts(state.log.about(turn_subject(ticket.id, turn)))
    return size > (parts[-1].end if parts else 0)
