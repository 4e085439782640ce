"""Tells the log what each repository is called, so that a renamed one cannot slip out from under its table."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime

from eventlog.arrivals import Arrival, rename_of, sighting_of
from sources.forge.payloads import Repository

Receive = Callable[[Sequence[Arrival]], Awaitable[object]]


class RepositoryNames:
    def __init__(self, source: str) -> None:
        self._source = source
        self._renames: dict[str, str] = {}
        self._sightings: dict[int, str] = {}
        self._configured: set[int] = set()
        self._followed: set[str] = set()

    def is_followed(self, name: str) -> bool:
        """Whether it is a name of a repository that is configured by name, perhaps by an old one."""
        return name.lower() in self._followed

    def follow(self, repository: Repository) -> None:
        self._configured.add(repository.id)
        self.notice(repository)

    def notice(self, repository: Repository) -> None:
        """A webhook may bring a new name before the next lookup does."""
        if repository.id in self._configured:
            self._followed.add(repository.full_name.lower())

    async def report_rename(self, receive: Receive, name: str, repository: Repository) -> None:
        """The forge gave `repository` for `name`. The policy has to know before any message has the new name."""
        new = repository.full_name
        if self._renames.get(name, name).lower() != new.lower():
            await receive([rename_of(f"{self._source}:{name}", f"{self._source}:{new}")])
            self._renames[name] = new

    async def report(self, receive: Receive, repositories: Iterable[Repository], at: datetime) -> None:
        names = {each.id: each.full_name for each in repositories if self._sightings.get(each.id) != each.full_name}
        if names:
            # The oldest first, since a new repository may have taken the name that another gave up.
            await receive([sighting_of(f"{self._source}:{name}", str(id), at) for id, name in sorted(names.items())])
            self._sightings |= names
