"""Stores transcripts and pushed diffs in the log, and erases transcripts that are too old."""

import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Final

import anyio

from eventlog import events
from eventlog.codec import texts_in
from eventlog.instants import Instant, after
from eventlog.recording_file import SUFFIX, Recorded, add_left_tail, recording_path, split_recording, turn_of
from eventlog.work_records import transcript_parts
from mandated.engine.state import Refused
from mandated.engine.work.turns import is_running
from mandated.home.failures import log_failure
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.transaction import Transaction
from mandated.service.writer import Unwritable, Writer

# A stop waits for the transaction before it, so each one stores little.
_PART_BYTES: Final = 256 * 1024
_EXPIRED_AT_ONCE: Final = 5
_FIRST_PAUSE_SECONDS: Final = 1
_LONGEST_PAUSE_SECONDS: Final = 5


@dataclass
class Recording:
    path: Path
    ticket: str
    turn: int
    stored: int = 0
    """How many of the file's bytes are in the log."""
    written_at: Instant | None = None

    @property
    def is_from_0_1(self) -> bool:
        return self.path.suffix != SUFFIX

    @property
    def has_more(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > self.stored

    def append_part(self, state: Transaction, *, is_closed: bool = True) -> int:
        """Returns the new value of `stored`, which is true only once the transaction is committed."""
        try:
            with self.path.open("rb") as file:
                file.seek(self.stored)
                data = file.read(_PART_BYTES) + file.readline()
        except OSError as error:
            # The writer would take an OSError for a fault of the log.
            raise Refused(f"{self.path} cannot be read: {error.strerror}") from None
        if not (data := data if is_closed else data[: data.rfind(b"\n") + 1]):
            return self.stored
        found = Recorded(data.decode(errors="replace")) if self.is_from_0_1 else split_recording(data)
        tool_calls, hosts = ("".join(f"{line}\n" for line in lines) for lines in (found.tool_calls, found.hosts))
        event = events.TranscriptRecorded(
            ticket=self.ticket,
            turn=self.turn,
            end=self.stored + len(data),
            lines=state.keep(found.lines) if found.lines else None,
            tool_calls=state.keep(tool_calls) if tool_calls else None,
            hosts=state.keep(hosts) if hosts else None,
            imported=self.is_from_0_1,
            written_at=self.written_at,
        )
        state.append(event)
        return event.end

    async def store(self, writer: StopsFirstWriter, *, is_closed: bool = True) -> None:
        while self.has_more:
            before = self.stored
            self.stored = await writer.submit_with_retry(partial(self.append_part, is_closed=is_closed))
            if self.stored == before:
                return


@asynccontextmanager
async def recording(writer: StopsFirstWriter, home: Path, ticket: str, turn: int) -> AsyncIterator[None]:
    """Store the turn's file while the block runs. If that fails or is cancelled, the next start stores the rest."""
    file = Recording(recording_path(home, ticket, turn), ticket, turn)

    async def store(*, is_closed: bool) -> None:
        try:
            await file.store(writer, is_closed=is_closed)
            if is_closed:
                file.path.unlink(missing_ok=True)
                _remove_if_empty(file.path.parent)
        except Exception as error:
            log_failure(f"recording the transcript of {ticket}", error)

    async def keep_storing() -> None:
        pause: float = _FIRST_PAUSE_SECONDS
        while True:
            await anyio.sleep(pause)
            await store(is_closed=False)
            # So that a long turn adds few events.
            pause = min(pause + 0.1, _LONGEST_PAUSE_SECONDS)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_storing)
        yield
        tasks.cancel_scope.cancel()
    await store(is_closed=True)


def left_recordings(state: Transaction, folder: Path) -> list[Recording]:
    """The files that a crash or release 0.1 left, for the turns that the log knows. No turn may be running."""
    return [each for of_ticket in sorted(folder.glob("*/")) for each in recordings_in(state, of_ticket)]


def recordings_in(state: Transaction, folder: Path) -> Iterator[Recording]:
    """`folder` is that of one Ticket."""
    state.flush_log()
    story = state.log.about(folder.name) if state.tickets.get(folder.name) else []
    times = {event.turn: at for _, at, event in story if isinstance(event, events.TurnStarted | events.TurnEnded)}
    files = {turn: path for path in sorted(folder.iterdir()) if (turn := turn_of(path))}
    for turn, path in files.items():
        if turn in times and path.is_file():
            file = Recording(path, folder.name, turn, written_at=times[turn])
            with suppress(OSError):
                add_left_tail(path)
            parts = transcript_parts(state.log.about(events.turn_subject(folder.name, turn)))
            if all(part.imported == file.is_from_0_1 for part in parts):
                file.stored = parts[-1].end if parts else 0
                yield file


def clear_folder(folder: Path, stored: list[Recording]) -> Path | None:
    """Call it once `stored` is committed. What is not a stored recording moves to a new folder among the backups."""
    backups = folder.with_name("backups")
    for each in stored:
        if not each.is_from_0_1:
            each.path.unlink(missing_ok=True)
    for each_ticket in folder.glob("*/"):
        _remove_if_empty(each_ticket)
    if not (rest := list(folder.glob("*"))):
        return None
    backups.mkdir(mode=0o700, exist_ok=True)
    kept = Path(mkdtemp(prefix="transcripts-", dir=backups))
    for path in rest:
        shutil.move(path, kept)
    return kept


async def store_left_recordings(writer: Writer, home: Path) -> None:
    """A failure leaves the files for the next start, and does not keep the service from running."""
    if not any(home.glob("transcripts/*")):
        return
    try:
        files = await writer.submit(lambda state: left_recordings(state, home / "transcripts"))
        for file in files:
            while file.has_more:
                file.stored = await writer.submit(file.append_part)
        clear_folder(home / "transcripts", files)
    except (Refused, Unwritable, OSError) as error:
        log_failure("storing the files in transcripts/", error)


def record_diff(ticket: str, commit: str, diff: str, state: Transaction) -> None:
    state.flush_log()
    if not state.log.about(events.diff_subject(ticket, commit)):
        state.append(events.DiffRecorded(ticket=ticket, commit=commit, diff=state.keep(diff)))


def erase_old_transcripts(days: float, state: Transaction) -> bool:
    """Erases a few of them. Returns whether there were any."""
    table = state.tables.kept_transcripts
    old = table.select.where(table.c.at <= after(state.now, -days * 86_400)).order_by(table.c.at)
    found = state.kept_transcripts.find(old.limit(_EXPIRED_AT_ONCE))
    running = {each.key for each in found if (its := state.tickets.get(each.ticket)) and is_running(its, each.turn)}
    if not (subjects := tuple(each.key for each in found if each.key not in running)):
        return False
    state.flush_log()
    ids = tuple(sorted({text.id for *_, event in state.log.about(*subjects) for text in texts_in(event)}))
    by = events.Actor(actor="keep_transcripts_days")
    state.append(events.TextsRedacted(triggers=(), texts=ids, by=by, transcripts=subjects))
    state.log.erase(ids)
    return True


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
