"""The command line, the API, the panel and OpenAPI all come from the same types."""

import re

import pytest
from jsonschema import Draft202012Validator

from mandated.queries.decisions import DecisionFilter
from mandated.queries.filters import Filter, fields_of
from mandated.queries.tickets import TicketFilter
from mandated.web.routes import API
from tests.web.shop import POLICY

# These answer with a file, a sample or the forge's own list, so their rows are not compared.
COMMANDS = {
    **{"/api/changes.csv": "changes", "/api/changes/reconcile": "changes", "/api/evidence": "evidence"},
    **{"/api/decisions.csv": "decisions", "/api/decisions/sample": "decisions"},
}
FILTERED = [(route, kind) for route in API for kind in route.arguments if issubclass(kind, Filter)]
TEXTS = {
    **{"sent_since": "4d", "sent_until": "yesterday", "search": "login", "place": "inbox"},
    **{"since": "4d", "until": "1d", "thread": "inbox:47", "source": "inbox", "sender": "alice", "rule": "slow-pages"},
    **{"policy": "0", "ticket": "T-2", "subject": "T-1", "type": "mandate", "from": "5", "to": "9", "limit": "3"},
}


def each_filter(keep):
    cases = [case for case in FILTERED if keep(case[0])]
    return pytest.mark.parametrize(("route", "kind"), cases, ids=[route.path for route, _ in cases])


def command_of(route):
    return COMMANDS.get(route.path, route.path.rpartition("/")[2])


@each_filter(lambda route: route in API)
def test_every_filter_is_an_option_and_a_field_of_the_api(shop, route, kind):
    operation = shop["auditor"].get("/api/openapi.json").json()["paths"][route.path][route.method.lower()]
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    names = {field.name for field in fields_of(kind)}
    options = re.findall(r"--([a-z-]+)", shop.mandated(command_of(route), "--help").out)

    assert names <= {each["name"] for each in operation["parameters"]} | set(body.get("properties", ()))
    assert names <= {option.replace("-", "_") for option in options}


@each_filter(lambda route: route in API and route.method == "GET" and route.path not in COMMANDS)
def test_every_filter_selects_the_same_in_both(shop, route, kind):
    for field in fields_of(kind):
        value = field.choices[0] if field.choices else TEXTS.get(field.name)
        option = ["--" + field.name.replace("_", "-"), *filter(None, [value])]
        answer = shop["auditor"].get(route.path, params={field.name: value or "true"}).json()

        assert (answer if isinstance(answer, list) else [answer]) == shop.mandated.rows(command_of(route), *option)[
            -100:
        ], option


@pytest.mark.parametrize(("path", "kind"), [("/tickets", TicketFilter), ("/decisions", DecisionFilter)])
def test_every_filter_is_an_input_or_a_tab_of_the_panel(shop, path, kind):
    page = shop["auditor"].get(path).text

    assert [it.name for it in fields_of(kind) if f'name="{it.name}"' not in page and f"?{it.name}=" not in page] == []


def test_a_bulk_reevaluation_reaches_other_decisions_only_when_asked_to(shop):
    def chosen(**fields):
        answer = shop["operator"].post("/api/decisions/reevaluate", json={"dry_run": True, **fields})
        return answer.json()["decisions"]

    assert chosen(outcome="ignore") == []
    ignored = shop.mandated.rows("reevaluate", "--outcome", "ignore", "--dry-run")
    assert chosen(outcome="ignore", unavailable=False) == ignored != []


def test_real_answers_have_exactly_the_fields_that_openapi_describes(own_shop):
    client = own_shop["operator"]
    document, policy = client.get("/api/openapi.json").json(), client.get("/api/policy").json()["hash"]
    for schema in document["components"]["schemas"].values():
        if "properties" in schema:
            schema["additionalProperties"] = False
    reply = client.get("/api/replies").json()[0]["id"]
    given = {
        "GET /api/policy/explain": {"place": "inbox", "name": "alice"},
        "GET /api/why": {"subject": "T-1"},
        "GET /api/policy/diff": {"old": policy},
        "GET /api/prompts/render": {"role": "router"},
        "GET /api/prompts/{name}": {"name": "team/delivery"},
        "POST /api/policy/simulate": {"toml": POLICY.replace("alice", "zoe")},
        "POST /api/decisions/{id}/label": {"id": "D-1", "label": "right"},
        "POST /api/decisions/label": {"csv": "id,label\nD-2,right"},
        "POST /api/tickets/{id}/stop": {"id": "T-1"},
        "POST /api/tickets/{id}/retry": {"id": "T-2"},
        "POST /api/tickets/stop": {"ids": ["T-1", "T-9"]},
        "POST /api/tickets/retry": {"ids": ["T-3"]},
        "POST /api/replies/{id}/withdraw": {"id": reply},
        "POST /api/decisions/{id}/reevaluate": {"id": "D-9"},
        "POST /api/decisions/{id}/dismiss": {"id": "D-10"},
        "POST /api/policy/apply": {"toml": POLICY.replace("alice", "zoe"), "base": policy},
        "POST /api/prompts/{name}": {"name": "team/delivery", "text": "Be brief.", "base": 0},
        "POST /api/redact": {"sender": "mallory"},
    }
    refused = []
    for route in (route for route in API if route.media_type == "application/json"):
        path = route.path.replace(":path", "")
        fields = given.get(f"{route.method} {path}", {"id": "T-2"} if "{id}" in path else {})
        rest = {name: value for name, value in fields.items() if f"{{{name}}}" not in path}
        response = client.request(
            route.method, path.format(**fields), **{"params" if route.method == "GET" else "json": rest}
        )
        if response.status_code != 200:
            refused.append(path)
            continue
        described = document["paths"][path][route.method.lower()]["responses"]["200"]["content"]["application/json"]
        Draft202012Validator(described["schema"] | {"components": document["components"]}).validate(response.json())

    # No commit is held or pushed, there is no forge, and no reply or proposal waits.
    assert set(refused) == {
        *("/api/tickets/{id}/diff", "/api/tickets/{id}/pushed", "/api/changes/reconcile"),
        *("/api/replies/{id}/withdraw", "/api/policy/approve", "/api/policy/withdraw"),
    }
