"""What a forge reported about its repositories and teams."""

from typing import ClassVar

from msgspec import field

from eventlog.events.base import Actor, Event
from eventlog.instants import Instant


class PlaceEvent(Event, frozen=True, kw_only=True):
    place: str
    place_id: str


class PlaceSeen(PlaceEvent, frozen=True, kw_only=True):
    """A forge listed a repository under this name, so a message under another one will show a rename."""

    type: ClassVar = "place.seen"

    source_time: Instant


class PlaceRenamed(PlaceEvent, frozen=True, kw_only=True):
    """A repository was renamed or transferred. It keeps its old name's settings until a policy is applied."""

    type: ClassVar = "place.renamed"

    to: str


class PlaceReplaced(PlaceEvent, frozen=True, kw_only=True):
    """This name, which another repository had, now belongs to the repository with this id."""

    type: ClassVar = "place.replaced"

    source_time: Instant
    had_threads: bool
    """The log has Threads under the name. They stay the first repository's, and this one's keys have its id."""


class RenamesAccepted(Event, frozen=True, kw_only=True):
    """The policy in force was applied again, so each renamed repository has the settings of its new name."""

    type: ClassVar = "place.renames_accepted"

    by: Actor
    approved_by: Actor | None = None


class TeamEvent(Event, frozen=True, kw_only=True):
    source: str
    team: str
    """As the policy has it: `@org/team`."""

    @property
    def subject(self) -> str:
        return team_subject(self.source, self.team)


def team_subject(source: str, team: str) -> str:
    """No Source's name holds a `~`, so this is never the key of a Trigger."""
    return f"{source}~team:{team}"


class TeamChanged(TeamEvent, frozen=True, kw_only=True):
    """The team was read for the first time, with other members, or again after a failure."""

    type: ClassVar = "team.changed"

    joined: dict[str, str] = field(default_factory=dict)
    """By account id, the login. A member whose login has changed is here again."""
    left: dict[str, str] = field(default_factory=dict)


class TeamUnreadable(TeamEvent, frozen=True, kw_only=True):
    """The first of a run of failed reads. The last known members still count."""

    type: ClassVar = "team.unreadable"

    cause: str
    since: Instant | None = None
    """When the first read failed, if a restore copied this event."""


class TeamExpired(TeamEvent, frozen=True, kw_only=True):
    """It has been unreadable for a day. Until it is read again it admits and approves nobody."""

    type: ClassVar = "team.expired"
