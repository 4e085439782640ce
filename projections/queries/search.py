"""Finding the Triggers, Decisions or Tickets whose message has certain words.

Few messages have a rare word, so the index names them all, and their rows are looked up. For a common word, the list is
read in its own order, and the index is asked about one page at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Final, Literal
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from eventlog.batches import batches
from eventlog.database import backend
from eventlog.database.bulk import rows_by_key
from eventlog.database.full_text import BLOCK
from eventlog.search_words import SearchWords
from projections.queries.lists import Window, decisions_on, in_window
from projections.records import number_of
from projections.search_index import indexed_through
from projections.snapshot import Snapshot

Searched = Literal["triggers", "decisions", "tickets"]

_MOST_IF_RARE: Final = 1_000
_ROWS_SEARCHED: Final = 5_000
_FIRST_PAGE: Final = 200
_PAGE: Final = 4_000
_TEXTS_AT_ONCE: Final = 200

_ASKED: Final = WeakKeyDictionary[Snapshot, dict[tuple[str, int], tuple[int, list[int] | None]]]()
"""What the index said, by the words and the log's length. One page counts and lists the same search several times."""


class Search:
    """The index only knows positions, which never change, so it also serves a view of the past."""

    def __init__(self, state: Snapshot, typed: str) -> None:
        self._state, self._words = state, SearchWords(typed)
        asked, key = _ASKED.setdefault(state, {}), (typed, state.log.head().position)
        if key not in asked:
            through = indexed_through(state.connection)
            asked[key] = through, self._all_candidates(through) if self._words.terms else []
        self._indexed, self._candidates = asked[key]

    def stretch(self, searched: Searched, numbers: range) -> int | None:
        """How far back from the end of `numbers` one request may search. None if it may search them all."""
        if self._candidates is not None:
            return None
        order = getattr(self._state.tables, searched).c[0]
        latest = sa.select(order).where(order >= numbers.start, order < numbers.stop).order_by(order.desc())
        first = self._state.connection.scalar(latest.offset(_ROWS_SEARCHED).limit(1))
        return first and numbers.stop - first - 1

    def windows(self, searched: Searched, window: Window) -> Iterator[Window]:
        """Parts of the window that hold only matching rows. The newest come first if it has a limit."""
        if self._candidates is None:
            pages = self._by_page(searched, window)
        else:
            pages = iter([self._rows_of(searched, self._matching(self._candidates))])
        return (window._replace(among=numbers) for numbers in pages if numbers)

    def _all_candidates(self, indexed: int) -> list[int] | None:
        """None if there are too many. It asks about ever longer stretches, so that a common word ends it early."""
        c, found = self._state.tables.triggers.c, list[int]()
        end, length = min(indexed, self._state.through or indexed) + 1, BLOCK
        while end > 1 and len(found) <= _MOST_IF_RARE:
            found += self._ask_index(range(max(0, end - length), end), _MOST_IF_RARE + 1)
            end, length = end - length, length * 4
        later = sa.select(c.position).where(c.position > indexed).limit(_MOST_IF_RARE * 2)
        unindexed = self._state.connection.scalars(later).all()
        return None if len(found) > _MOST_IF_RARE or len(unindexed) == _MOST_IF_RARE * 2 else [*found, *unindexed]

    def _ask_index(self, within: range, limit: int) -> list[int]:
        connection = self._state.connection
        return backend(connection).full_text.find(connection, self._words.terms, within, limit)

    def _matching(self, candidates: Iterable[int]) -> set[int]:
        """Reads the texts about which the index cannot be sure."""
        state, c, found = self._state, self._state.tables.triggers.c, set(candidates)
        unsure = [each for each in found if each > self._indexed or not self._words.terms_suffice]
        found.difference_update(unsure)
        for chunk in batches(unsure, _TEXTS_AT_ONCE):
            rows = state.connection.execute(sa.select(c.position, c.text).where(c.position.in_(chunk))).all()
            texts = state.log.texts(id for _, id in rows)
            found.update(position for position, id in rows if self._words.found_in(texts.get(id, "")))
        return found

    def _rows_of(self, searched: Searched, positions: set[int]) -> Sequence[int]:
        if searched == "triggers" or not positions:
            return list(positions)
        state, table = self._state, self._state.tables.triggers
        stored = rows_by_key(state.connection, table.select, table.c.position, list(positions))
        decisions = decisions_on(state, map(table.decode, stored))
        if searched == "decisions":
            return [each.number for each in decisions]
        requests = {id: each.trigger for each in decisions if each.outcome == "accept" for id in each.tickets}
        state.tickets.prefetch(requests)
        tickets = filter(None, map(state.tickets.get, requests))
        return [number_of(each.id) for each in tickets if each.mandate.trigger == requests[each.id]]

    def _by_page(self, searched: Searched, window: Window) -> Iterator[Sequence[int]]:
        table, triggers = getattr(self._state.tables, searched), self._state.tables.triggers
        order, backwards, size = table.c[0], window.limit is not None, _FIRST_PAGE
        if searched == "triggers":
            position = order.label("message")
        else:
            position = sa.select(triggers.c.position).where(triggers.c.key == table.c.trigger).scalar_subquery()
        query = sa.select(order, position).order_by(order.desc() if backwards else order)
        while rows := self._state.connection.execute(query.where(*in_window(table, window)).limit(size)).all():
            matching = self._matching(self._candidates_among({each for _, each in rows}))
            yield [number for number, each in rows if each in matching]
            window = window._replace(before=rows[-1][0]) if backwards else window._replace(after=rows[-1][0])
            size = min(size * 4, _PAGE)

    def _candidates_among(self, positions: set[int]) -> set[int]:
        """Block by block, since a Decision can be about a message from long before."""
        found = {each for each in positions if each > self._indexed}
        for _, group in groupby(sorted(positions - found), key=lambda each: each // BLOCK):
            block = list(group)
            found.update(self._ask_index(range(block[0], block[-1] + 1), BLOCK))
        return found & positions
