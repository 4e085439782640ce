"""A forge's repositories and teams."""

import msgspec

from eventlog.instants import Instant
from eventlog.policy import fold_place
from projections.records.base import Record


class KnownPlace(Record):
    key: str
    """The Source and the forge's id for the repository, which a rename does not change."""
    names: tuple[str, ...] = ()
    """All that it has had, the present one last."""
    since: Instant = ""
    """When the log first saw it under `seen_as`, by the forge's clock."""
    seen_as: str = ""
    """The present name, unless nothing has come from the repository since it was renamed."""

    @property
    def name(self) -> str:
        return self.names[-1]

    def has_had(self, name: str) -> bool:
        return fold_place(name) in map(fold_place, self.names)


class PlaceName(Record):
    """The ids of the repositories that a name stands for. They differ only if a second repository took the name."""

    name: str
    """In lower case."""
    owner: str
    """The one whose Threads have no id in their keys."""
    holder: str
    """The one that has the name, or had it last."""
    since: Instant = ""
    """When the holder was first seen with it, by the forge's clock."""

    def spell(self, place: str, place_id: str | None = None) -> str:
        """How the keys of that repository's Threads begin. Without an id, the holder's."""
        place_id = place_id or self.holder
        return place if place_id == self.owner else f"{place}~{place_id}"


def place_key(source: str, place_id: str) -> str:
    return f"{source}:{place_id}"


class ForgeTeam(Record):
    members: dict[str, str] = msgspec.field(default_factory=dict)
    """By account id, the login."""
    unreadable_since: Instant | None = None
    cause: str | None = None
    expired: bool = False


class SourceTeams(Record):
    """The forge teams that the policy names for one Source, as far as the service has tried to read them."""

    source: str
    teams: dict[str, ForgeTeam] = msgspec.field(default_factory=dict)
    of_account: dict[str, list[str]] = msgspec.field(default_factory=dict)
    """The same memberships by account id, so that judging a message does not go through every team."""
