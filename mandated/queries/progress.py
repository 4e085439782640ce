"""How a long job says how far it is."""

from collections.abc import Callable

Progress = Callable[[int, int | None], None]
"""Takes how much is done and, if that is known, of how much."""


def unseen(done: int, total: int | None) -> None:
    pass
