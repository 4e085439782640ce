"""The fold for each kind of event."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from eventlog.events import Event
from eventlog.instants import Instant
from projections.folds.reach import SHARED
from projections.records import SharedEvent
from projections.working_set import WorkingSet

E = TypeVar("E", bound=Event)
Fold = Callable[[WorkingSet, E, int, Instant], None]

FOLDS: Final[dict[type[Event], Fold[Any]]] = {}


def folds(kind: type[E]) -> Callable[[Fold[E]], Fold[E]]:
    def register(fold: Fold[E]) -> Fold[E]:
        FOLDS[kind] = _listing(fold) if kind in SHARED else fold
        return fold

    return register


def _listing(fold: Fold[E]) -> Fold[E]:
    def list_and_fold(state: WorkingSet, event: E, position: int, at: Instant) -> None:
        state.shared_events.put(position, SharedEvent(position, event.type))
        fold(state, event, position, at)

    return list_and_fold


def changes_nothing(*kinds: type[Event]) -> None:
    """These events are read from the log itself. One that is not listed anywhere stops the fold."""
    for kind in kinds:
        FOLDS[kind] = lambda *_: None
