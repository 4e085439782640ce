"""Opening the projections and printing lists, for the commands that read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Final

from mandated.cli.table import Column, show_table
from mandated.cli.terminal import print_json_lines, progress_bar, say
from mandated.home.folder import Home
from mandated.queries.filters import RowCount, parse_moment
from projections.snapshot import Snapshot

_TABLE_ROWS: Final = 50


@contextmanager
def snapshot(home: Home, at: str | None = None, *, ticket: str | None = None) -> Iterator[Snapshot]:
    with ExitStack() as stack:
        if at is None:
            yield stack.enter_context(home.snapshot())
            return
        with progress_bar("Replaying") as advance:
            state = stack.enter_context(home.snapshot(parse_moment(at), lambda done: advance(done, None), ticket))
        yield state


class ListPrinter:
    """A table of the latest rows for people, and all of them for programs."""

    def __init__(self, *, as_json: bool, limit: int | None = None, everything: bool = True) -> None:
        self._as_json = as_json
        self._capped = not (as_json or limit or everything)
        self.limit = _TABLE_ROWS + 1 if self._capped else limit

    def print(
        self,
        rows: Iterable[object],
        columns: Sequence[Column],
        nothing: str,
        count: Callable[[], RowCount] | None = None,
    ) -> None:
        """`count` gives the number of all rows. It is called only if the table may not have them all."""
        if self._as_json:
            print_json_lines(rows)
            return
        if self._capped:
            latest = list(rows)
            found, shown = len(latest), show_table(columns, latest[-_TABLE_ROWS:])
        else:
            found = shown = show_table(columns, rows)
        if not found:
            say(nothing)
            return
        total = count() if count and found == self.limit else RowCount(found, found != self.limit)
        if total.exact and total.rows == shown:
            say(f"{shown:,} in all.", "dim")
        else:
            of = f"{'' if total.exact else 'at least '}{max(total.rows, found):,}"
            say(f"These are the latest {shown:,} of {of}. --limit N or --all shows more.", "dim")
