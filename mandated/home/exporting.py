"""Exporting a home's log, for the command line and the API alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from mandated.audit.verify.exports import export_log, export_ticket
from mandated.engine.commands import ticket_named
from mandated.home.clock import wall_clock
from mandated.home.folder import Home
from mandated.home.signing import signing_key
from mandated.queries.progress import Progress, unseen


@contextmanager
def open_export(
    home: Home, ticket: str | None, *, with_texts: bool, progress: Progress = unseen
) -> Iterator[tuple[str, Iterator[object]]]:
    """The export's name and its lines. A Ticket's export is signed, and always has its texts."""
    if ticket is None:
        with home.log() as log:
            yield "log", export_log(log, with_texts=with_texts, progress=progress)
    else:
        with home.snapshot() as state:
            id = ticket_named(state, ticket).id
            yield id, export_ticket(state.log, id, signing_key(home), wall_clock())
