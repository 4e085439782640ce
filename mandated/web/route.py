"""What a route is, and what its handler is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Final, Literal, get_args, get_origin, get_type_hints

import msgspec
from starlette.requests import Request

from mandated.commands.requests import Context
from mandated.commands.tokens import Holder, Role
from mandated.engine.state import Person
from mandated.home.folder import NotReady
from mandated.home.installation import Installation
from mandated.home.memory import giving_memory_back
from mandated.queries.filters import parse_moment
from mandated.service.passes import Service
from mandated.web.holders import Holders
from mandated.web.hooks import Hooks

READERS: Final[tuple[Role, ...]] = ("auditor", "analyst", "operator")
LABELLERS: Final[tuple[Role, ...]] = ("analyst", "operator")
OPERATORS: Final[tuple[Role, ...]] = ("operator",)
ANY_ROLE: Final[tuple[Role, ...]] = (*READERS, "metrics")


class AppState:
    """What all requests of one process share. Without a Service, commands and webhooks get status 503."""

    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.home = installation.home
        self.holders = Holders(installation)
        self.service: Service | None = None
        self.hooks: Hooks | None = None

    def set_service(self, service: Service | None) -> None:
        self.service, self.hooks = service, Hooks(service) if service else None

    @property
    def context(self) -> Context:
        if self.service is None:
            raise NotReady("this service only reads at the moment; send commands to the active one")
        return Context(self.service.writer, self.installation)


@dataclass(frozen=True)
class HttpCall:
    http: Request
    app: AppState
    holder: Holder
    origin: Literal["api", "panel"]

    def person(self, reason: str | None) -> Person:
        return self.holder.person.because(reason or None)


@dataclass(frozen=True)
class HttpRoute:
    """The handler's parameters say what it needs, in this order: the `call`, a `state` to read, and Structs that
    share out the request's fields. If one of those fields is `at`, the state is that of the past.

    It returns an answer, a Response, or a command to be carried out. For the last two, `Annotated[Response, T]` tells
    OpenAPI the answer's type. Unless the route is urgent, the handler runs in a worker thread.
    """

    method: Literal["GET", "POST"]
    path: str
    roles: tuple[Role, ...]
    handler: Callable[..., Any]
    slow: bool = False
    """It may read the whole log, so it runs in a separate, smaller pool of threads."""
    urgent: bool = False
    """It only builds a command, and waits neither for other requests nor for the database."""
    one_ticket: bool = False
    """It shows only the Ticket that the path names, so the past of that Ticket is enough."""
    media_type: str = "application/json"

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return {name: kind for name, kind in get_type_hints(self.handler).items() if name != "return"}

    @cached_property
    def arguments(self) -> tuple[type[msgspec.Struct], ...]:
        return tuple(kind for name, kind in self._parameters.items() if name not in ("call", "state"))

    @cached_property
    def answer(self) -> Any:
        returned = get_type_hints(self.handler, include_extras=True)["return"]
        return get_args(returned)[1] if get_origin(returned) is Annotated else returned

    @giving_memory_back()
    def run(self, call: HttpCall, arguments: list[Any]) -> Any:
        first = [call] if "call" in self._parameters else []
        if "state" not in self._parameters:
            return self.handler(*first, *arguments)
        at = past_moment(arguments)
        ticket = call.http.path_params["id"] if self.one_ticket else None
        with call.app.home.snapshot(None if at is None else parse_moment(at), ticket=ticket) as state:
            return self.handler(*first, state, *arguments)


def past_moment(arguments: list[Any]) -> str | None:
    return next((each.at for each in arguments if hasattr(each, "at")), None)
