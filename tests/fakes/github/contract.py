"""Holds requests and the fake's answers against GitHub's own description of its REST API."""

import json
import re
from functools import cache

from jsonschema.exceptions import best_match
from openapi_schema_validator import OAS30Validator


class Contract:
    def __init__(self, file):
        description = json.loads(file.read_text())
        self._components = description["components"]
        # `/issues/comments` must win over `/issues/{issue_number}`.
        templates = sorted(description["paths"], key=lambda template: template.count("{"))
        self._paths = [(_pattern(template), template) for template in templates]
        self._operations = description["paths"]
        self.violations = cache(self._violations)

    def _violations(self, method, path, query, body, status, answer):
        """None for an operation that the description leaves out."""
        template = next((template for pattern, template in self._paths if pattern.fullmatch(path)), None)
        if (operation := self._operations.get(template, {}).get(method.lower())) is None:
            return None
        parameters = {p["name"]: p for p in map(self._resolve, operation.get("parameters", ())) if p["in"] == "query"}
        found = []
        for name, value in query:
            if name in parameters:
                typed = {"true": True, "false": False}.get(value, int(value) if name.endswith("page") else value)
                found += self._errors(f"parameter {name}", typed, parameters[name]["schema"])
            else:
                found.append(f"unknown parameter {name}")
        if body:
            found += self._errors("request", json.loads(body), _schema(operation["requestBody"]))
        if status < 300:
            described = self._resolve(operation["responses"][str(status)])
            found += self._errors("answer", json.loads(answer), _schema(described))
        return [f"{method} {template}: {problem}" for problem in found]

    def _resolve(self, node):
        if "$ref" not in node:
            return node
        kind, name = node["$ref"].split("/")[-2:]
        return self._components[kind][name]

    def _errors(self, what, value, schema):
        error = best_match(OAS30Validator({**schema, "components": self._components}).iter_errors(value))
        return [f"{what} at {error.json_path}: {error.message[:200]}"] if error else []


def _pattern(template):
    for placeholder, value in ((r"\{branch\}", ".+"), (r"\{\w+_(id|number)\}", "[0-9]+"), (r"\{\w+\}", "[^/]+")):
        template = re.sub(placeholder, value, template)
    return re.compile(template)


def _schema(message):
    return message["content"]["application/json"]["schema"]


load = cache(Contract)
