"""The JSON schema for a model's answer, and the parsing of what the model sent."""

import re
from collections.abc import Container
from functools import cache
from typing import Any, Final

import msgspec

from eventlog.untrusted import parse
from mandated.assessment.routes import Route

# A model writes properties in the schema's order, so this makes it give its reasons before its verdicts.
_WRITTEN_LAST: Final = ("matched", "direction_settled", "action", "ticket", "note")
_MODELS_OWN_WORDS: Final = re.compile(r"(?<=^Invalid enum value).*(?= - at `)", re.DOTALL)
_FENCE: Final = re.compile(r"(?P<fence>`{3,}|~{3,}) *(json)?", re.IGNORECASE)


class _RequestedAnswer(msgspec.Struct):
    routes: list[Route]
    load_skills: list[str]


class _LooseAnswer(msgspec.Struct):
    routes: list[Any]
    load_skills: list[str] | None = None


_DECODER: Final = msgspec.json.Decoder(_LooseAnswer)


class ModelAnswer(msgspec.Struct, frozen=True):
    routes: tuple[Route, ...]
    malformed: dict[str, str]
    load_skills: list[str]
    """Empty when the answer has routes."""


@cache
def answer_schema() -> dict[str, Any]:
    """JSON Schema in the subset that strict endpoints take: all required, nothing additional, no defaults."""
    (root,), definitions = msgspec.json.schema_components([_RequestedAnswer], ref_template="{name}")
    return _strict(root, definitions)


def read_answer(content: str, candidates: Container[str]) -> ModelAnswer:
    """Decode the routes one by one, so that a bad one does not affect the rest. Raises BadInput for any other JSON."""
    received = parse(_unfenced(content.strip()).encode(), _DECODER)
    routes: list[Route] = []
    malformed: dict[str, str] = {}
    for route in received.routes:
        try:
            routes.append(msgspec.convert(route, Route))
        except msgspec.ValidationError as error:
            trigger = route.get("trigger") if isinstance(route, dict) else None
            if isinstance(trigger, str) and trigger in candidates:
                malformed.setdefault(trigger, _MODELS_OWN_WORDS.sub("", str(error)))
    return ModelAnswer(tuple(routes), malformed, [] if received.routes else received.load_skills or [])


def _unfenced(content: str) -> str:
    """Some endpoints put the JSON in a code block. Only a block that is the whole answer counts."""
    opening = _FENCE.match(content)
    return content[opening.end() :].removesuffix(opening["fence"]) if opening else content


def _strict(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    match node:
        case {"$ref": name}:
            return _strict(definitions[name], definitions)
        case {"anyOf": choices}:
            return {"anyOf": [_strict(choice, definitions) for choice in choices]}
        case {"enum": words}:
            return {"type": "string", "enum": words}
        case {"items": item}:
            return {"type": "array", "items": _strict(item, definitions)}
        case {"properties": fields}:
            names = sorted(fields, key=lambda name: name in _WRITTEN_LAST)
            properties = {name: _strict(fields[name], definitions) for name in names}
            return {"type": "object", "properties": properties, "required": names, "additionalProperties": False}
        case _:
            return {"type": node["type"]}
