"""The fold for each kind of event."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from eventlog.events import Event
from eventlog.instants import Instant
from projections.working_set import WorkingSet

E = TypeVar("E", bound=Event)
Fold = Callable[[WorkingSet, E, int, Instant], None]

FOLDS: Final[dict[type[Event], Fold[Any]]] = {}


def folds(kind: type[E]) -> Callable[[Fold[E]], Fold[E]]:
    def register(fold: Fold[E]) -> Fold[E]:
        FOLDS[kind] = fold
        return fold

    return register


def changes_nothing(*kinds: type[Event]) -> None:
    """These events are read from the log itself. One that is not listed anywhere stops the fold."""
    for kind in kinds:
        FOLDS[kind] = lambda *_: None
