"""Which submodules a Ticket may read."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from enum import IntEnum, auto

import msgspec

from eventlog.arrivals import source_of
from executors.port import ExecutorError, Refusal, Repository, Submodule
from mandated.home.config import Config
from mandated.home.hosted_places import hosted_place, is_place_name
from sources.port import Forge, Later, Remote, Request, Source, SourceError


class _Privacy(IntEnum):
    """Who can read a repository. Each is more private than the one before."""

    PUBLIC = auto()
    ACCOUNTS = auto()
    MEMBERS = auto()
    PRIVATE = auto()


class Submodules(msgspec.Struct, frozen=True):
    config: Config
    sources: Callable[[], Mapping[str, Source]]

    async def access(self, parent_url: str, url: str) -> Submodule:
        """An Executor's SubmoduleAccess. The address that it gives is the Source's, and never `url` itself."""
        parent = self._place_at(parent_url)
        # The parent's own Source goes first, since another one on the same host may be allowed more.
        name = self.config.sources[source_of(parent)].repository_at(url) if parent else None
        place = f"{source_of(parent)}:{name}" if parent and name else self._place_at(url)
        if not (place and (forge := self.sources()[source_of(place)].forge)):
            raise Refusal("no Source hosts them")
        try:
            if (found := await _look_up(forge, place)) is None:
                raise Refusal("the Source may not read them")
            privacy, remote = found
            is_public = privacy == _Privacy.PUBLIC
            if not (is_public or (parent and name and await self._is_as_private(forge, parent, privacy, remote))):
                raise Refusal("they may be more private than the repository")
        except (SourceError, Later) as error:
            raise ExecutorError(str(error)) from None
        # What another server calls public may be open only to its own users, or only inside a company's network.
        is_open = is_public and name is not None
        return Submodule(Repository(url=remote.url, authorization=remote.authorization, branch=""), is_open)

    def _place_at(self, url: str) -> str | None:
        return None if is_place_name(self.config, url) else hosted_place(self.config, url)

    async def _is_as_private(self, forge: Forge, parent: str, privacy: _Privacy, submodule: Remote) -> bool:
        source, _, parent_name = parent.partition(":")
        settings = self.config.sources[source]
        # From the Source's address, because the repository may have moved to another owner.
        name = settings.repository_at(submodule.url) or ""
        if privacy > _Privacy.ACCOUNTS and _owner(name) != _owner(parent_name):
            # Another owner has other members, so its repository counts as private, and only if the operator listed it.
            if not settings.covers(name):
                return False
            privacy = _Privacy.PRIVATE
        found = await _look_up(forge, parent)
        return found is not None and found[0] >= privacy


async def _look_up(forge: Forge, place: str) -> tuple[_Privacy, Remote] | None:
    if (is_public := await forge.is_public(place)) is None:
        return None
    remote = await forge.remote(place, None, Request(sent_at=datetime.now(UTC)))
    if remote.is_internal:
        return _Privacy.ACCOUNTS if is_public else _Privacy.MEMBERS, remote
    return _Privacy.PUBLIC if is_public else _Privacy.PRIVATE, remote


def _owner(name: str) -> str:
    return name.lower().partition("/")[0]
