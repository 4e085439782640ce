"""What a route is, and what its handler is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Final, Literal, get_args, get_origin, get_type_hints

import msgspec
from starlette.requests import Request

from mandated.commands.tokens import Holder, Role
from mandated.engine.state import Person
from mandated.queries.filters import parse_moment
from mandated.web.state import AppState
from projections.snapshot import Snapshot

READERS: Final[tuple[Role, ...]] = ("auditor", "analyst", "operator")
LABELLERS: Final[tuple[Role, ...]] = ("analyst", "operator")
OPERATORS: Final[tuple[Role, ...]] = ("operator",)


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    """The parts of the path, with the query of a GET or the JSON body of a POST."""


@dataclass(frozen=True)
class HttpCall:
    http: Request
    app: AppState
    holder: Holder
    origin: Literal["api", "panel"]

    def snapshot(self, at: str | None = None) -> AbstractContextManager[Snapshot]:
        return self.app.home.snapshot(None if at is None else parse_moment(at))

    def person(self, reason: str | None) -> Person:
        return Person(self.holder.name, reason or None)


@dataclass(frozen=True)
class Route:
    """The handler takes the call, then Structs that share out the request's fields among them.

    It returns an answer, a Response, or a command to be carried out. For the last two, `Annotated[Response, T]` tells
    OpenAPI the answer's type. A handler that is not async runs in a worker thread.
    """

    method: Literal["GET", "POST"]
    path: str
    roles: tuple[Role, ...]
    handler: Callable[..., Any]
    slow: bool = False
    """It may read the whole log, so it runs in a separate, smaller pool of threads."""
    urgent: bool = False
    """It only builds a command, and waits neither for other requests nor for the database."""
    media_type: str = "application/json"

    @cached_property
    def arguments(self) -> tuple[type[msgspec.Struct], ...]:
        return tuple(kind for name, kind in get_type_hints(self.handler).items() if name not in ("call", "return"))

    @cached_property
    def answer(self) -> Any:
        returned = get_type_hints(self.handler, include_extras=True)["return"]
        return get_args(returned)[1] if get_origin(returned) is Annotated else returned
