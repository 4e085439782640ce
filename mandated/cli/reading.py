"""Opening the projections and printing lists, for the commands that read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Final

from mandated.cli.terminal import Column, print_json_lines, progress_bar, say, show, show_table, styled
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


class Listing:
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
        found = list(rows)
        if not found:
            say(nothing)
            return
        shown = found[-_TABLE_ROWS:] if self._capped else found
        show_table(columns, shown)
        total = count() if count and len(found) == self.limit else RowCount(len(found), len(found) != self.limit)
        if total.exact and total.rows == len(shown):
            show(styled(f"{len(shown):,} in all.", "dim"))
        else:
            of = f"{'' if total.exact else 'at least '}{max(total.rows, len(found)):,}"
            show(styled(f"These are the latest {len(shown):,} of {of}. --limit N or --all shows more.", "dim"))
