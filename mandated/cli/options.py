"""Parameters that many commands share, and the options that come from a query's filter."""

import inspect
import os
import pwd
from collections.abc import Callable
from typing import Annotated, Any, Final, TypeVar

import msgspec
from cyclopts import Parameter, validators

from mandated.engine.state import Person
from mandated.home import folder
from mandated.queries.filters import Filter, FilterField, fields_of

T = TypeVar("T")

_MOST_CHOICES_SHOWN: Final = 10


Home = Annotated[folder.Home, Parameter(parse=False)]
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON: one object, or one a line for a list.")]
JsonLogs = Annotated[bool, Parameter(name="--json", help="Log JSON Lines to standard error.")]
Reason = Annotated[str | None, Parameter(help="Why you are doing this. It goes into the log.")]
At = Annotated[str | None, Parameter(help="Show the past: a position in the log, or a time.")]
Limit = Annotated[
    int | None,
    Parameter(name=("--limit", "-n"), help="Show only the latest N.", validator=validators.Number(gt=0, lte=10**9)),
]
Everything = Annotated[bool, Parameter(name="--all", help="Show every row of a table, not only the latest 50.")]
TicketId = Annotated[str, Parameter(help="Such as T-1.")]
AlwaysJson = Annotated[bool, Parameter(name="--json", show=False)]
"""For commands that print nothing but JSON."""
SourceName = Annotated[str | None, Parameter(help="A Source's name.")]


def filter_options(kind: type[Filter]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Gives a command one option for each field of the filter, and passes it the filter as `wanted`."""
    fields = list(fields_of(kind))

    def decorate(command: Callable[..., T]) -> Callable[..., T]:
        def with_options(*arguments: Any, **options: Any) -> T:
            given = {field.attribute: options.pop(field.attribute, field.default) for field in fields}
            return command(*arguments, wanted=kind(**given), **options)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            parameters += map(_option, fields) if parameter.name == "wanted" else [parameter]
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        with_options.__doc__ = command.__doc__
        return with_options

    return decorate


def _option(field: FilterField) -> inspect.Parameter:
    def check(_: object, value: Any) -> None:
        if field.name == "thread" and value is not None and ":" not in value:
            raise ValueError("A Thread's name starts with its Source's, as in inbox:12.")
        if isinstance(value, int):
            msgspec.convert(value, field.type)

    opposite = (field.meta.extra or {}).get("opposite")
    option = Parameter(
        name="--" + field.name.replace("_", "-"),
        help=field.meta.description,
        negative=f"--{opposite}" if opposite else (),
        show_choices=len(field.choices) <= _MOST_CHOICES_SHOWN,
        validator=check,
    )
    annotation = Annotated[field.type, option]  # type: ignore[name-defined]
    return inspect.Parameter(
        field.attribute, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )


def person(reason: str | None) -> Person:
    """The system user, looked up by uid because anyone can set $USER. $SUDO_USER is only recorded beside it."""
    try:
        actor = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        actor = f"uid {os.getuid()}"
    return Person(actor, _valid_text(reason), kind="user", sudo_user=_valid_text(os.environ.get("SUDO_USER")))


def _valid_text(text: str | None) -> str | None:
    return text.encode(errors="replace").decode() if text else None
