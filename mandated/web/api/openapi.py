"""The OpenAPI document, made from the table of routes and their handlers' types."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Final

import msgspec
from starlette.routing import compile_path

from mandated.queries.answers import Json
from mandated.web.route import HttpRoute

_ERROR: Final = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def document(routes: Sequence[HttpRoute]) -> Json:
    paths: dict[str, Json] = {}
    json_routes = [route for route in routes if route.media_type == "application/json"]
    schemas, components = msgspec.json.schema_components(
        [route.answer for route in json_routes], ref_template="#/components/schemas/{name}"
    )
    answers = dict(zip(json_routes, schemas, strict=True))
    for route in routes:
        _, path, in_path = compile_path(route.path)
        paths.setdefault(path, {})[route.method.lower()] = _operation(route, set(in_path), answers.get(route))
    return {
        "openapi": "3.1.0",
        "info": {"title": "mandated", "version": version("mandated")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }


def _operation(route: HttpRoute, in_path: set[str], answer: Json | None) -> Json:
    summary, _, description = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
    schemas = [msgspec.json.schema(kind)["$defs"][kind.__name__] for kind in route.arguments]
    fields = {name: field for schema in schemas for name, field in schema["properties"].items()}
    required = [name for schema in schemas for name in schema["required"]]
    in_body = {name: field for name, field in fields.items() if route.method == "POST" and name not in in_path}
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": f"{description}\n\nRoles: {', '.join(route.roles)}.".strip(),
        "x-roles": list(route.roles),
        "parameters": [
            {"name": name, "in": "path" if name in in_path else "query", "required": name in required, "schema": field}
            for name, field in fields.items()
            if name not in in_body
        ],
        "responses": {
            "200": {"description": "Done.", "content": {route.media_type: {"schema": answer} if answer else {}}},
            "default": {"description": "Refused or failed.", "content": {"application/json": {"schema": _ERROR}}},
        },
    }
    if in_body:
        needed = [name for name in required if name in in_body]
        body = {"type": "object", "properties": in_body, "required": needed, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(needed), "content": {"application/json": {"schema": body}}}
    return operation
