"""The OpenAPI document, read off the table of routes."""

import inspect
from collections.abc import Iterable
from importlib.metadata import version
from typing import Final

import msgspec
from starlette.routing import compile_path

from mandated.queries.shapes import Json
from mandated.web.route import Route

_ERROR: Final = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def document(routes: Iterable[Route]) -> Json:
    paths: dict[str, Json] = {}
    for route in routes:
        _, path, in_path = compile_path(route.path)
        paths.setdefault(path, {})[route.method.lower()] = _operation(route, set(in_path))
    return {
        "openapi": "3.1.0",
        "info": {"title": "mandated", "version": version("mandated")},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }


def _operation(route: Route, in_path: set[str]) -> Json:
    summary, _, description = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
    schema = msgspec.json.schema(route.arguments)["$defs"][route.arguments.__name__]
    fields, required = schema["properties"], schema["required"]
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
            "200": {"description": "Done.", "content": {route.media_type: {}}},
            "default": {"description": "Refused or failed.", "content": {"application/json": {"schema": _ERROR}}},
        },
    }
    if in_body:
        needed = [name for name in required if name in in_body]
        body = {"type": "object", "properties": in_body, "required": needed, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(needed), "content": {"application/json": {"schema": body}}}
    return operation
