"""How the installation is run: its configuration, and maintenance of the log."""

from typing import Any, ClassVar

import msgspec

from eventlog.events.base import Actor, Event
from eventlog.instants import Instant


class ConfigurationChanged(Event, frozen=True, kw_only=True):
    type: ClassVar = "configuration.changed"

    hash: str
    """The version that turns name. It covers `release` and `settings`."""
    previous: str | None = None
    release: str
    settings: dict[str, Any]
    """`mandated.toml` with its defaults filled in, and without secrets."""


class LogRestored(Event, frozen=True, kw_only=True):
    type: ClassVar = "log.restored"

    position: int
    """Where the backup ended."""
    replaced_head: int | None = None
    """Where the log ended that it replaced. None if there was none to read."""
    complete: bool = False
    """The replaced log had every event since the backup."""
    first_recorded: dict[int, Instant] = msgspec.field(default_factory=dict)
    """By position, when each change of policy, configuration or access that the restore copied had been made."""
    by: Actor


class LogUpgraded(Event, frozen=True, kw_only=True):
    type: ClassVar = "log.upgraded"

    release: str
    from_revision: str
    to_revision: str
    by: Actor


class LogMoved(Event, frozen=True, kw_only=True):
    """Only the copy has this event. The database that it came from is not changed."""

    type: ClassVar = "log.moved"

    from_database: str
    to_database: str
    by: Actor
