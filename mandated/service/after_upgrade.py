"""What a prepared upgrade leaves for the running service, so that it is no part of the downtime."""

from functools import partial
from pathlib import Path

import anyio.to_thread

from eventlog.recording_file import OLD_TRANSCRIPTS
from mandated.home.failures import log_failure
from mandated.service.recording import Recording, clear_folder, recordings_in
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from projections import prepared
from projections.rebuild import RETIRED


async def finish_upgrade(writer: Writer) -> None:
    """A failure is only logged, and the next call goes on from there."""
    for job in (_store_transcripts, _drop_old_tables):
        try:
            await job(writer)
        except Exception as error:
            log_failure("finishing the upgrade", error)


async def _drop_old_tables(writer: Writer) -> None:
    while await writer.submit(lambda state: prepared.drop_some(state.connection, RETIRED)):
        pass


async def _store_transcripts(writer: Writer) -> None:
    def find(of_ticket: Path, state: Transaction) -> list[Recording]:
        return list(recordings_in(state, of_ticket))

    if not (folder := writer.home.path / OLD_TRANSCRIPTS).exists():
        return
    stored = []
    for of_ticket in sorted(folder.glob("*/")):
        for file in await writer.submit(partial(find, of_ticket)):
            while file.has_more:
                file.stored = await writer.submit(file.append_part)
            stored.append(file)
    await anyio.to_thread.run_sync(clear_folder, folder, stored)
    folder.rmdir()
