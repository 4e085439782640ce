"""What a route is, and what its handler is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal, get_type_hints

import msgspec
from starlette.requests import Request

from mandated.commands.tokens import Holder, Role
from mandated.engine.state import Person
from mandated.queries.times import parse_moment
from mandated.web.node import Node
from projections.snapshot import Snapshot

READERS: Final[tuple[Role, ...]] = ("auditor", "analyst", "operator")
LABELLERS: Final[tuple[Role, ...]] = ("analyst", "operator")
OPERATORS: Final[tuple[Role, ...]] = ("operator",)


class Arguments(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The parts of the path, with the query of a GET or the JSON body of a POST."""


@dataclass(frozen=True)
class Call:
    http: Request
    node: Node
    holder: Holder
    origin: Literal["api", "panel"]

    def snapshot(self, at: str | None = None) -> AbstractContextManager[Snapshot]:
        return self.node.home.snapshot(None if at is None else parse_moment(at))

    def person(self, reason: str | None) -> Person:
        return Person(self.holder.name, reason or None)


@dataclass(frozen=True)
class Route:
    """A plain handler runs in a worker thread. It returns a Response, JSON, or a command to be carried out."""

    method: Literal["GET", "POST"]
    path: str
    roles: tuple[Role, ...]
    handler: Callable[[Call, Any], Any]
    slow: bool = False
    """It may read the whole log, so it waits in a lane of its own."""
    urgent: bool = False
    """It only builds a command, and waits neither for other requests nor for the database."""
    media_type: str = "application/json"

    @cached_property
    def arguments(self) -> type[Arguments]:
        kind: type[Arguments] = list(get_type_hints(self.handler).values())[1]
        return kind
