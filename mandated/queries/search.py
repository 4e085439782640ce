"""`--search`, for any list whose rows each have a message."""

from collections.abc import Iterator
from typing import Annotated, Final, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from eventlog.untrusted import BadInput
from mandated.queries.filters import ListQuery, MessageFilter, Place, Reach
from projections.queries.lists import Window
from projections.queries.search import Search, Searched
from projections.snapshot import Snapshot

_MOST_CHARACTERS: Final = 10_000


class SearchFilter(MessageFilter, frozen=True, kw_only=True):
    search: Annotated[
        str | None, Meta(description="Whose message has all these words, in any order.", examples=["words"])
    ] = None
    place: Place = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search and len(self.search) > _MOST_CHARACTERS:
            raise BadInput(f"a search may have {_MOST_CHARACTERS:,} characters, and this has {len(self.search):,}")
        msgspec.structs.force_setattr(self, "search", (self.search or "").strip() or None)


F = TypeVar("F", bound=SearchFilter)
R = TypeVar("R")


def matching_parts(state: Snapshot, searched: Searched, wanted: SearchFilter, window: Window) -> Iterator[Window]:
    return Search(state, wanted.search).windows(searched, window) if wanted.search else iter([window])


def searchable(searched: Searched, plain: ListQuery[F, R]) -> ListQuery[F, R]:
    """Runs the plain list, with its other filters, on the rows that the search finds."""

    def scan(state: Snapshot, wanted: F, window: Window) -> Iterator[R]:
        for part in matching_parts(state, searched, wanted, window):
            yield from plain.scan(state, wanted, part)
            if wanted.search:
                state.flush()

    def count_in(state: Snapshot, wanted: F, window: Window) -> int:
        return sum(plain.count_in(state, wanted, part) for part in matching_parts(state, searched, wanted, window))

    def reach(state: Snapshot, wanted: F) -> Reach:
        found = plain.reach(state, wanted)
        if not (wanted.search and found.stretch):
            return found
        return found._replace(stretch=Search(state, wanted.search).stretch(searched, found.numbers))

    return replace(plain, scan=scan, count_in=count_in, reach=reach)
