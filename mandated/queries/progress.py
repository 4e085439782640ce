"""The callback through which a long job reports its progress."""

from collections.abc import Callable

Progress = Callable[[int, int | None], None]
"""Takes the amount done, and the total if it is known."""


def unseen(done: int, total: int | None) -> None:
    pass
