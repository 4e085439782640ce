"""`upgrade` migrates the log to this release. It uses what `upgrade --prepare` has done, and does the rest itself."""

from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Final

import sqlalchemy as sa

import migrations
from eventlog.events import LogUpgraded
from eventlog.recording_file import OLD_TRANSCRIPTS
from eventlog.store import Log
from mandated.commands import tokens
from mandated.engine.state import Person, actor_for
from mandated.home.folder import Home
from mandated.home.lock import locked
from mandated.home.recorded_config import release
from mandated.maintenance.offline import fold_log, transaction_on
from mandated.maintenance.preparation import Needs, Preparer, Steps
from mandated.queries.answers import Json
from mandated.queries.progress import Progress
from mandated.service.recording import Recording, clear_folder, left_recordings
from mandated.service.transaction import Transaction
from projections import prepared
from projections.prepared import PREPARED
from projections.rebuild import RETIRED, Rebuild
from projections.search_index import index_all

_FEW_EVENTS: Final = 5_000
_FEW_FILES: Final = 50
_FEW_BYTES: Final = 1024**2


def upgrade(home: Home, person: Person, progress: Progress) -> Json:
    """One transaction switches to this release. Until that commits, the older release still works."""
    with locked(home) as connection:
        steps = Steps(connection, beside_service=False)
        needs = steps.run(Needs.of)
        result = {"from": needs.revision, "to": migrations.REVISIONS[-1], "rebuilt": needs.rebuild}
        if needs.nothing:
            return result | {"prepared": False, "backup": None} | _finish(home, steps, quickly=True)
        preparer, tables = Preparer(home, steps, progress), None
        is_prepared = bool(preparer.record.position if needs.rebuild else preparer.record.backup)
        result |= {"prepared": is_prepared, "backup": str(preparer.back_up())}
        # If this is interrupted, the next run extends that backup, and erases from it what was redacted meanwhile.
        preparer.save()
        if needs.rebuild:
            tables = preparer.fill_tables() if is_prepared else _fill_new_tables(home, steps, progress)
        steps.run(partial(_switch, home, needs.revision, tables, person))
        return result | _finish(home, steps, quickly=is_prepared)


def _fill_new_tables(home: Home, steps: Steps, progress: Progress) -> Rebuild:
    steps.run(partial(prepared.drop_all, prefix=PREPARED))
    tables = steps.run(Rebuild)
    fold_log(tables, steps.run, home.database, progress)
    return tables


def _switch(home: Home, revision: str, tables: Rebuild | None, person: Person, connection: sa.Connection) -> None:
    unrecorded = tokens.unrecorded_in_release_0_1(connection) if revision == "0001" else []
    migrations.upgrade(connection)
    while tables and not tables.step():
        pass
    prepared.drop_preparation(connection)
    state = transaction_on(connection, home)
    if revision == "0001":
        _record_tokens(state, unrecorded, person)
    by, latest = actor_for(state, person), migrations.REVISIONS[-1]
    state.append(LogUpgraded(release=release(), from_revision=revision, to_revision=latest, by=by))
    state.flush()


def _record_tokens(state: Transaction, unrecorded: list[tokens.Token], person: Person) -> None:
    """Appends nothing unless a restore made the table of tokens disagree with the log."""
    why = person.because("An earlier restore had not recorded this.")
    tokens.keep_only(state, [*tokens.working(state.connection), *unrecorded], why)


def _finish(home: Home, steps: Steps, *, quickly: bool) -> Json:
    """With `quickly`, whatever takes more than a moment is left to the service. So is the rest, if this is killed."""
    if not quickly or steps.run(lambda connection: Log(connection).head().position) <= _FEW_EVENTS:
        steps.run(partial(prepared.drop_all, prefix=RETIRED))
        steps.run(index_all)
    folder, aside = home.path / "transcripts", home.path / OLD_TRANSCRIPTS
    if quickly and _holds_much(folder) and not (aside.exists() or folder.is_symlink()):
        # The service would store them before it answers, if they stayed there. A mount point cannot be renamed.
        with suppress(OSError):
            folder.rename(aside)
    files = steps.run(partial(_store_transcripts, home, folder))
    kept = clear_folder(folder, files)
    return {"transcripts": len(files), "transcript_files": kept and str(kept), "transcripts_waiting": aside.exists()}


def _holds_much(folder: Path) -> bool:
    files = list(islice(folder.glob("*/*.log"), _FEW_FILES + 1))
    return len(files) > _FEW_FILES or sum(file.stat().st_size for file in files if file.is_file()) > _FEW_BYTES


def _store_transcripts(home: Home, folder: Path, connection: sa.Connection) -> list[Recording]:
    state = transaction_on(connection, home)
    files = left_recordings(state, folder)
    for file in files:
        while file.has_more:
            file.stored = file.append_part(state)
            state.flush()
    return files
