"""Which submodules a Ticket may read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from eventlog.arrivals import source_of
from executors.port import ExecutorError, Refusal, Repository, Submodule
from mandated.home.config import Config
from mandated.home.hosted_places import hosted_place, is_place_name
from sources.port import Forge, Later, Remote, Request, Source, SourceError


@dataclass(frozen=True)
class Submodules:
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
            if (is_public := await forge.is_public(place)) is None:
                raise Refusal("the Source may not read them")
            remote = await _remote(forge, place)
            if not (is_public or (parent and name and await self._is_as_private(forge, parent, remote))):
                raise Refusal("they may be more private than the repository")
        except (SourceError, Later) as error:
            raise ExecutorError(str(error)) from None
        return Submodule(Repository(url=remote.url, authorization=remote.authorization, branch=""), is_public)

    def _place_at(self, url: str) -> str | None:
        return None if is_place_name(self.config, url) else hosted_place(self.config, url)

    async def _is_as_private(self, forge: Forge, parent: str, submodule: Remote) -> bool:
        """Whether `parent` is private too. Another owner's repository counts only if the operator listed it."""
        source, _, parent_name = parent.partition(":")
        settings = self.config.sources[source]
        # From the Source's address, because the repository may have moved to another owner.
        name = settings.repository_at(submodule.url) or ""
        has_same_owner = name.lower().partition("/")[0] == parent_name.lower().partition("/")[0]
        if not (has_same_owner or settings.covers(name)) or await forge.is_public(parent) is not False:
            return False
        return (has_same_owner and submodule.is_internal) or not (await _remote(forge, parent)).is_internal


async def _remote(forge: Forge, place: str) -> Remote:
    return await forge.remote(place, None, Request(sent_at=datetime.now(UTC)))
