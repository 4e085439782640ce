"""A forge's repositories and teams."""

import msgspec

from eventlog.instants import Instant
from projections.records.base import Record


class KnownPlace(Record):
    key: str
    """The Source and the forge's id for the repository, which a rename does not change."""
    name: str
    since: Instant
    """When the log first knows it under this name, by the forge's clock."""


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
