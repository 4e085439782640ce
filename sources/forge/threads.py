"""The names of Threads: `gh:owner/name#12` for an issue or pull request, `gh:owner/name@<sha>` for a commit."""

import re
from functools import lru_cache
from typing import Final, NamedTuple

from sources.port import SourceError

# These go into request paths, and an agent can name a Thread, so `..` must not be accepted as a repository.
REPOSITORY: Final = r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,99}/(?!\.\.?(?:[#@~]|$))[A-Za-z0-9_.-]{1,100}"
COMMIT: Final = r"[0-9a-f]{40,64}"

# The id after a `~` tells the log's Threads apart. A request to the forge has no place for it.
_THREAD: Final = re.compile(rf"([^:]+):({REPOSITORY})(?:~[0-9]+)?(?:#([1-9][0-9]{{0,17}})|@({COMMIT}))")
_PLACE: Final = re.compile(rf"[^:]+:({REPOSITORY})")


class ThreadKey(NamedTuple):
    source: str
    repository: str
    number: int | None = None
    commit: str | None = None

    def __str__(self) -> str:
        return f"{self.place}@{self.commit}" if self.commit else f"{self.place}#{self.number}"

    @property
    def place(self) -> str:
        return f"{self.source}:{self.repository}"


# Storing and judging one message asks for its Thread's place several times.
@lru_cache(maxsize=256)
def find_thread(key: str) -> ThreadKey | None:
    if match := _THREAD.fullmatch(key):
        return ThreadKey(match[1], match[2], int(match[3]) if match[3] else None, match[4])
    return None


def parse_thread(key: str) -> ThreadKey:
    if thread := find_thread(key):
        return thread
    raise SourceError(f"{key!r} is not a Thread of a forge")


def repository_at(place: str) -> str:
    if match := _PLACE.fullmatch(place):
        return match[1]
    raise SourceError(f"{place!r} is not a repository of a forge; write it as SOURCE:owner/name")
