"""GitHub's GraphQL API, for what the REST API lacks."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Final, Generic, TypeVar

import msgspec

from sources.forge.client import Endpoints
from sources.forge.payloads import Payload
from sources.forge.refusals import ForgeRefusal
from sources.port import SourceError

T = TypeVar("T")

_GRAPH_REFUSALS: Final = {"FORBIDDEN": 403, "INSUFFICIENT_SCOPES": 403, "UNPROCESSABLE": 422}


class GraphQLObject(Payload, frozen=True, rename="camel"):
    pass


class PageInfo(GraphQLObject, frozen=True):
    has_next_page: bool = False
    end_cursor: str | None = None


class Connection(GraphQLObject, Generic[T], frozen=True):
    """One page of a GraphQL list."""

    nodes: tuple[T | None, ...] = ()
    page_info: PageInfo = PageInfo()


class _GraphError(Payload, frozen=True):
    type: str = ""
    message: str = ""


class _GraphAnswer(Payload, frozen=True):
    data: dict[str, Any] | None = None
    errors: tuple[_GraphError, ...] = ()


async def graphql(api: Endpoints, query: str, variables: Mapping[str, object], response_type: type[T]) -> T:
    """Only for requests that are safe to repeat. Whatever GitHub cannot find is null."""
    root = api.client.transport.root
    url = root.copy_with(path=root.path.rstrip("/").removesuffix("/v3") + "/graphql")
    request = {"query": query, "variables": variables}
    response = await api.authorized(partial(api.client.transport.repeatable, "POST", url, json=request))
    answer = api.client.transport.content(response, _GraphAnswer)
    for error in answer.errors:
        if error.type.startswith("RATE_LIMIT"):
            raise api.client.transport.rate_limited(response.headers)
        if error.type != "NOT_FOUND":
            message = f"GitHub's GraphQL API answered: {error.message[:500]}"
            status = _GRAPH_REFUSALS.get(error.type)
            raise ForgeRefusal(status, message) if status else SourceError(message)
    try:
        return msgspec.convert(answer.data, response_type)
    except msgspec.ValidationError as error:
        raise SourceError(f"the answer of GitHub's GraphQL API cannot be read: {error}") from None
