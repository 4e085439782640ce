"""What each repository is called: which names the Source listens to, and what the log has been told."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime

from eventlog.arrivals import Arrival, rename_of, sighting_of
from sources.forge.config import ForgeConfig
from sources.forge.payloads import Repository
from sources.forge.threads import ThreadKey, parse_thread
from sources.port import WatchedThread

Receive = Callable[[Sequence[Arrival]], Awaitable[object]]


class RepositoryNames:
    def __init__(self, source: str, settings: ForgeConfig) -> None:
        self._source, self._settings = source, settings
        self._renames: dict[tuple[str, int], str] = {}
        self._sightings: dict[int, str] = {}
        self._holders: dict[str, int] = {}
        """The id that each name had when it was last listed."""
        self._configured: dict[str, int] = {}
        """The id that each entry of `repositories` leads to."""
        self._followed: dict[str, int] = {}
        self._strays: set[ThreadKey] = set()
        self.changes = 0
        """Grows whenever a repository turns up under a new name."""

    def covers(self, name: str) -> bool:
        """Whether the configuration names this repository, perhaps by an old name that still leads to it."""
        return self._settings.covers(name) or self._followed.get(name.lower()) in self._configured.values()

    def listens(self, thread: ThreadKey) -> bool:
        return self.covers(thread.repository) or thread in self._strays

    def was_anothers(self, repository: Repository) -> bool:
        """Whether its name was last listed as that of another repository."""
        return self._holders.get(repository.full_name.lower(), repository.id) != repository.id

    def has_strays(self, name: str) -> bool:
        return any(each.repository == name for each in self._strays)

    def keep_listening(self, watched: Iterable[WatchedThread]) -> None:
        """A Ticket whose Thread has moved out of the configured repositories must still hear a stop."""
        self._strays = {
            parse_thread(each.thread)
            for each in watched
            if each.live or each.pull_request
            if any(self._settings.covers(place.partition(":")[2]) for place in each.former_places)
        }

    def follow(self, entry: str, repository: Repository) -> None:
        self._configured[entry] = repository.id
        self.notice(repository)

    def notice(self, repository: Repository) -> None:
        """A webhook may bring a new name before the next lookup does."""
        name = repository.full_name.lower()
        if repository.id in self._configured.values():
            self._followed[name] = repository.id
        else:
            self._followed.pop(name, None)

    async def report_rename(self, receive: Receive, name: str, repository: Repository) -> None:
        """`repository` is or was called `name`. The policy has to know before any message has the new name."""
        new, id = repository.full_name, repository.id
        if self._renames.get((name, id), name).lower() != new.lower():
            await receive([rename_of(f"{self._source}:{name}", f"{self._source}:{new}", str(id))])
            self._renames[name, id] = new
            self.changes += 1

    async def report(self, receive: Receive, repositories: Sequence[Repository], at: datetime) -> None:
        self._holders |= {each.full_name.lower(): each.id for each in repositories}
        names = {each.id: each.full_name for each in repositories if self._sightings.get(each.id) != each.full_name}
        if names:
            # The oldest first, since a new repository may have taken the name that another gave up.
            await receive([sighting_of(f"{self._source}:{name}", str(id), at) for id, name in sorted(names.items())])
            self._sightings |= names
            self.changes += 1
