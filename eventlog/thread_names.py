"""The keys of a repository's Threads, such as `gh:acme/shop#12`.

A key in the log never changes its meaning. So if a second repository takes a name, its keys also have its id, as in
`gh:acme/shop~41#12`.
"""

import re
from typing import Final, NamedTuple

_KEY: Final = re.compile(r"([^#@~]+/[^#@~]+)(?:~([^#@~]+))?([#@][^#@]+)")


class ThreadName(NamedTuple):
    place: str
    place_id: str | None
    rest: str
    """The number or the commit, with its `#` or `@`."""

    @property
    def plain(self) -> str:
        """As the forge writes it."""
        return self.place + self.rest


def split_thread(key: str) -> ThreadName | None:
    """None if it does not look like a Thread of a repository."""
    match = _KEY.fullmatch(key) if "/" in key else None
    return ThreadName(*match.groups()) if match else None


def plain_thread(key: str) -> str:
    name = split_thread(key)
    return name.plain if name else key


def repository_of(key: str) -> str:
    """For an issue or a pull request, its repository's name with the Source."""
    return plain_thread(key).rpartition("#")[0]
