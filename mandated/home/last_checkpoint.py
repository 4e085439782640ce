"""Which checkpoint the service sent last."""

from contextlib import suppress
from hashlib import sha256
from typing import Final

import msgspec
import sqlalchemy as sa

from mandated.home.checkpoint_settings import CheckpointSettings
from projections.queries.source_progress import cursor_of, replace_cursor

_ROW: Final = "~checkpoint"
"""The cursor that holds the `LastCheckpoint`. An event would make the log grow every hour. No Source has this name."""


class LastCheckpoint(msgspec.Struct, frozen=True):
    destination: str
    """A digest, since the URL may hold a secret."""
    hour: str = ""
    hash: str = ""
    failure: str | None = None
    """Why the next one could not be sent."""


def last_checkpoint(connection: sa.Connection, settings: CheckpointSettings) -> LastCheckpoint:
    """What was sent to another destination does not count."""
    nothing = LastCheckpoint(sha256(settings.to.encode()).hexdigest())
    with suppress(msgspec.DecodeError):
        saved = msgspec.json.decode(cursor_of(connection, _ROW) or "", type=LastCheckpoint)
        if saved.destination == nothing.destination:
            return saved
    return nothing


def save_last_checkpoint(connection: sa.Connection, last: LastCheckpoint) -> None:
    replace_cursor(connection, _ROW, msgspec.json.encode(last).decode())
