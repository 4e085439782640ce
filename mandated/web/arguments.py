"""A handler's arguments: the fields that many routes share, and reading them from a request."""

import re
from functools import cache
from typing import Annotated, Any, Final, Literal, get_args, get_origin

import anyio
import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from eventlog.untrusted import BadInput, parse
from mandated.home.toml_files import MAX_FILE_BYTES, nearest

_READ_SECONDS: Final = 30
_OBJECT: Final = msgspec.json.Decoder(dict[str, Any])


Number = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(gt=0, le=1_000, description="The size of the page.")]
Before = Annotated[Number | None, Meta(description="Where the page ends. The `Link` header gives the next value.")]
At = Annotated[str | None, Meta(description="Show the past: a position in the log, or a time.")]
Reason = Annotated[str | None, Meta(description="Why you are doing this. It goes into the log.")]


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    """The parts of the path, with the query of a GET or the JSON body of a POST."""


class Paging(Arguments, frozen=True):
    limit: Limit = 100
    before: Before = None


class PageEnd(Arguments, frozen=True):
    before: Before = None


class Past(Arguments, frozen=True):
    at: At = None


class ById(Arguments, frozen=True):
    id: str


class WithReason(Arguments, frozen=True):
    reason: Reason = None


async def arguments_of(request: Request, *kinds: type[msgspec.Struct], max_bytes: int = MAX_FILE_BYTES) -> list[Any]:
    """One value for each of the types. A field that none of them has is an error."""
    fields = _fields(kinds)
    given = await _body(request, max_bytes) if request.method == "POST" else _query(request, fields)
    for name, value in (given | request.path_params).items():
        if name not in fields:
            raise BadInput(f"unknown field `{name}`; {nearest(name, fields.keys() - request.path_params.keys())}")
        if isinstance(value, str) and "\0" in value:
            raise BadInput(f"`{name}` holds a NUL character")
    try:
        return [msgspec.convert(given | request.path_params, kind, strict=False) for kind in kinds]
    except msgspec.ValidationError as error:
        raise BadInput(_explain(error, kinds)) from None


def _explain(error: msgspec.ValidationError, kinds: tuple[type[msgspec.Struct], ...]) -> str:
    """msgspec does not say which values a field may have."""
    if found := re.fullmatch(r"Invalid enum value '(.*)' - at `\$\.(\w+)(?:\[\d+\])?`", str(error), re.DOTALL):
        value, name = found.groups()
        [type, *_] = [each.type for kind in kinds for each in msgspec.structs.fields(kind) if each.encode_name == name]
        return f"`{name}` cannot be `{value}`; {nearest(value, _choices(type))}"
    return str(error).replace("`$.", "`")


def _choices(type: Any) -> list[str]:
    if get_origin(type) is Literal:
        return list(get_args(type))
    return [choice for inner in get_args(type) for choice in _choices(inner)]


@cache
def _fields(kinds: tuple[type[msgspec.Struct], ...]) -> dict[str, Any]:
    """Each name with its default, which is a tuple if the field may be repeated."""
    return {field.encode_name: field.default for kind in kinds for field in msgspec.structs.fields(kind)}


def _query(request: Request, fields: dict[str, Any]) -> dict[str, Any]:
    """A form sends its empty fields too."""
    query = request.query_params
    given = {
        name: values for name in query if (values := [each.strip() for each in query.getlist(name) if each.strip()])
    }
    return {name: values if isinstance(fields.get(name), tuple) else values[-1] for name, values in given.items()}


async def _body(request: Request, max_bytes: int) -> dict[str, Any]:
    if request.query_params:
        # Ignoring `?dry_run=true` would carry the command out.
        raise BadInput("a POST takes its fields as a JSON object in the body, not in the query")
    body = bytearray()
    try:
        with anyio.fail_after(_READ_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise HTTPException(413, f"the body may have {max_bytes:,} bytes")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body did not arrive in time") from None
    try:
        return parse(bytes(body).removeprefix(b"\xef\xbb\xbf").strip() or b"{}", _OBJECT)
    except BadInput as error:
        raise BadInput(f"the body must be a JSON object: {error}") from None
