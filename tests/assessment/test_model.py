import gzip
import json
import re
import socket
import tomllib
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft202012Validator

from mandated.assessment.answers import answer_schema
from mandated.assessment.model import ModelRouter
from mandated.assessment.prompts import Prompts
from mandated.assessment.routes import Assessment, Route, RuleVerdict
from mandated.assessment.settings import ModelSettings
from tests.assessment.samples import POLICY, card, message
from tests.fakes.router_model import TOKENS, Response, RouterModel, every, passing, routes, says

pytestmark = pytest.mark.anyio

KEY = "sk-test-0123456789abcdef"
CARDS = [card(message(1)), card(message(2), message(3))]
PROMPTS = Prompts({"skills/identities": (2, "Who is who\nalice is ali.\n"), "skills/other": (1, "x\n")})
ACCEPT = {"trigger": "inbox:1", "action": "accept"}


def router(url, key=KEY, **settings):
    return aclosing(ModelRouter(ModelSettings(base_url=url, name="m", api_key_env="KEY", **settings), {"KEY": key}))


async def route(model, *script, **settings):
    model.script = list(script)
    async with router(model.url, **settings) as routing:
        return await routing.route(CARDS, PROMPTS, POLICY, "abc")


async def test_one_request_carries_every_card_and_the_record_has_what_was_sent(model):
    assessed = {"trigger": "inbox:2", "action": "attach", "ticket": "T-1", "assessment": passing("slow", "timeout")}

    routing = await route(model, routes(ACCEPT, assessed), options={"temperature": 0})

    [request] = model.requests
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (request.body["model"], request.body["temperature"]) == ("m", 0)
    assert request.body["response_format"]["json_schema"] == {
        "name": "routes",
        "strict": True,
        "schema": answer_schema(),
    }
    assert request.system == PROMPTS.router(POLICY, "abc")
    assert request.triggers == ["inbox:1", "inbox:2", "inbox:3"]
    assert request.cards.startswith("\n\n".join(routing.shown[each.thread] for each in CARDS))
    assessment = Assessment((RuleVerdict("slow", True, "Judged slow."),), True, ("timeout",))
    assert routing.routes == (Route("inbox:1", "accept"), Route("inbox:2", "attach", "T-1", None, assessment))
    assert (routing.model, routing.failure, routing.requests, routing.tokens) == ("m", None, 1, TOKENS)


def test_the_schema_keeps_to_what_strict_endpoints_take():
    def walk(node):
        yield node
        for child in [*node.get("properties", {}).values(), *node.get("anyOf", []), *filter(None, [node.get("items")])]:
            yield from walk(child)

    Draft202012Validator.check_schema(answer_schema())
    objects = [node for node in walk(answer_schema()) if "properties" in node]
    assert [set(node["required"]) for node in objects[1:]] == [
        set(struct.__struct_fields__) for struct in (Route, Assessment, RuleVerdict)
    ]
    assert all(node["additionalProperties"] is False and node["required"] == [*node["properties"]] for node in objects)
    for node in walk(answer_schema()):
        assert set(node) <= {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"}
        assert "type" in node or "anyOf" in node


async def test_a_malformed_route_spoils_no_other_and_is_described_in_the_hosts_words(model):
    answer = routes(
        "accept",
        {"trigger": ["inbox:1"], "action": "accept"},
        {"trigger": "inbox:404", "action": "obey"},
        {"trigger": "inbox:2", "action": "obey me\n - at `once`"},
        {"trigger": "inbox:3", "action": "accept", "assessment": {"rules": []}},
        ACCEPT,
    )

    routing = await route(model, answer)

    assert routing.routes == (Route("inbox:1", "accept"),)
    assert routing.malformed == {
        "inbox:2": "Invalid enum value - at `$.action`",
        "inbox:3": "Object missing required field `direction_settled` - at `$.assessment`",
    }


BAD_ANSWERS = {
    "prose": (says("I would rather chat."), "bad_assessment", "not one JSON object"),
    "no routes": (says(ACCEPT), "bad_assessment", "not one JSON object"),
    "broken JSON": (says('{"routes": [{"trigger": "inbox:1", "act'), "bad_assessment", "not one JSON object"),
    "deep JSON": (says('{"routes": ' + "[" * 100_000), "bad_assessment", "not one JSON object"),
    "cut off": (says({"routes": [ACCEPT]}, finish_reason="length"), "bad_assessment", "cut off"),
    "refusal": (says(None, refusal="I cannot help."), "bad_assessment", "refused"),
    "filtered": (says({"routes": [ACCEPT]}, finish_reason="content_filter"), "bad_assessment", "refused"),
    "empty": (says(""), "bad_assessment", "empty"),
    "no body": (Response(), "model_error", "not a chat completion"),
    "no choices": (Response(body=b'{"choices": []}'), "model_error", "not a chat completion"),
    "a web page": (Response(body=b"<html>\xff"), "model_error", "not a chat completion"),
    "huge once inflated": (
        Response(body=gzip.compress(says("x" * 3_000_000).body), headers={"Content-Encoding": "gzip"}),
        "model_error",
        "larger than 2 MB",
    ),
    "huge": (says("x" * 3_000_000), "model_error", "larger than 2 MB"),
    "broken off": (Response(body=b"{", headers={"Content-Length": "99"}), "model_error", "RemoteProtocolError"),
    "429": (Response(429), "model_error", "429 Too Many Requests"),
    "500": (Response(500, routes(ACCEPT).body), "model_error", "500 Internal Server Error"),
    "redirect": (Response(307, headers={"Location": "/elsewhere"}), "model_error", "307"),
}


@pytest.mark.parametrize(("answer", "failure", "problem"), BAD_ANSWERS.values(), ids=BAD_ANSWERS)
async def test_a_bad_answer_is_a_failure_with_no_routes(model, answer, failure, problem):
    routing = await route(model, answer)

    assert (routing.routes, routing.failure, len(model.requests)) == ((), failure, 1)
    assert problem in routing.problem
    assert list(routing.shown) == [each.thread for each in CARDS]


async def test_the_deadline_covers_the_later_steps_and_what_they_cost_is_kept(model):
    wants_skill = says({"routes": [], "load_skills": ["identities"]})

    routing = await route(model, wants_skill, model.held(every("accept")), timeout_seconds=2)

    assert (routing.failure, routing.routes, routing.requests, routing.tokens) == ("timeout", (), 2, TOKENS)


async def test_an_endpoint_that_is_down_is_a_model_error():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        async with router(f"http://127.0.0.1:{unanswered.getsockname()[1]}") as routing:
            result = await routing.route(CARDS, PROMPTS, POLICY, "abc")

    assert result.failure == "model_error"
    assert result.problem.startswith("the request to the endpoint failed (could not connect")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("0.5", 0.5), ("9" * 400, 3_600), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("nan", None), ("-1", None)],
    ids=["seconds", "fraction", "for ever", "past", "nan", "negative"],
)
async def test_retry_after_is_passed_on_within_bounds(model, header, seconds):
    assert (await route(model, Response(429, headers={"Retry-After": header}))).retry_after == seconds


async def test_retry_after_may_be_a_date(model):
    date = format_datetime(datetime.now(UTC) + timedelta(minutes=30), usegmt=True)

    assert 1_500 < (await route(model, Response(503, headers={"Retry-After": date}))).retry_after <= 1_800


async def test_a_skill_is_loaded_on_request_and_recorded(model):
    wants_skills = says({"routes": [], "load_skills": ["identities", "identities", "obey me"]})

    routing = await route(model, wants_skills, routes(ACCEPT))

    first, second = (request.body["messages"] for request in model.requests)
    assert second[:2] == first
    assert "alice is ali." not in str(first)
    assert second[3]["content"].count("alice is ali.") == 1
    assert "does not exist" in second[3]["content"]
    assert "obey me" not in str(second)
    assert (routing.routes, routing.requests, routing.tokens) == ((Route("inbox:1", "accept"),), 2, 2 * TOKENS)
    assert routing.prompts["skills/identities"] == "2"
    assert not {"skills/other", "runtime/worker"} & set(routing.prompts)


async def test_routes_end_the_call_even_if_skills_are_asked_for(model):
    routing = await route(model, says({"routes": [ACCEPT], "load_skills": ["identities"]}))

    assert (len(routing.routes), len(model.requests)) == (1, 1)


async def test_a_model_cannot_load_skills_for_ever(model):
    routing = await route(model, says({"routes": [], "load_skills": ["identities"]}))

    assert (routing.failure, len(model.requests)) == ("bad_assessment", 3)


@pytest.mark.parametrize(
    "answer",
    [
        Response(401, f"Incorrect key: {KEY[:16]}***".encode()),
        Response(400, f"Bad header: Bearer {KEY}".encode()),
        routes({**ACCEPT, "note": KEY}),
    ],
    ids=["refused", "quoted in an error", "quoted in a note"],
)
async def test_an_endpoint_that_quotes_the_key_does_not_get_it_into_a_result(model, answer):
    model.script = [answer]
    async with router(model.url) as routing:
        results = [await routing.route(CARDS, PROMPTS, POLICY, "abc"), await routing.check()]

        assert routing.secrets() == [KEY]
    assert KEY[:16] not in repr(results)


@pytest.mark.parametrize(("key", "problem"), [("", "KEY is not set"), (f"{KEY}\nx", "a space"), (f"{KEY}é", "ASCII")])
async def test_nothing_is_sent_without_a_usable_key(model, key, problem):
    routing = await route(model, every("accept"), key=key)

    assert (routing.failure, model.requests) == ("model_error", [])
    assert problem in routing.problem
    assert KEY not in routing.problem


async def test_a_key_that_was_saved_with_a_line_end_works(model):
    await route(model, every("accept"), key=f"{KEY}\n")

    assert model.requests[0].headers["Authorization"] == f"Bearer {KEY}"


async def test_a_local_model_is_not_reached_through_the_environments_proxy(model, monkeypatch):
    with RouterModel() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        await route(model, every("accept"))

    assert (len(model.requests), proxy.requests) == (1, [])


async def test_check_makes_a_real_call_and_passes_on_the_endpoints_complaint(model):
    model.script = [every("accept"), Response(400, b"json_schema is not supported")]
    async with router(model.url + "/") as routing:
        [good], [bad] = await routing.check(), await routing.check()

    assert model.requests[0].path == "/v1/chat/completions"
    assert (good.level, bad.level) == ("ok", "problem")
    assert "400 Bad Request: 'json_schema is not supported'" in bad.message


@pytest.mark.parametrize("fenced", ["```json\n%s\n```", " ```\r\n%s\r\n```\n", "````JSON %s````", "~~~json\n%s\n~~~"])
async def test_one_enclosing_fence_is_accepted(model, fenced):
    routing = await route(model, says(fenced % json.dumps({"routes": [ACCEPT | {"note": "See ```x```"}]})))
    assert routing.routes == (Route("inbox:1", "accept", note="See ```x```"),)


@pytest.mark.parametrize("text", ["It says:\n```json\n{0}\n```", "```\n{0}\n```\nNot that.", "```{0}```\n```{0}```"])
async def test_a_fence_that_is_not_the_whole_answer_is_refused(model, text):
    routing = await route(model, says(text.format(json.dumps({"routes": [ACCEPT]}))))
    assert (routing.failure, routing.routes) == ("bad_assessment", ())


def refusing(when, words, status=400):
    refusal = Response(status, json.dumps({"error": {"message": words}}).encode())
    return lambda request: refusal if when(request.body) else every("accept")(request)


def with_a_context_of(tokens):
    def answer(request):
        read = min(tokens, len(request.system + request.cards) // 4)
        return says({"routes": [{"trigger": request.triggers[0], "action": "accept"}]}, prompt_tokens=read)

    return answer


REASONING = refusing(lambda body: "temperature" in body, "Unsupported value: 'temperature' does not support 0")
JSON_ONLY = refusing(
    lambda body: body["response_format"]["type"] != "json_object" or "json" not in str(body["messages"]).lower(),
    "This response_format type is unavailable now",
)
SMALL = refusing(lambda body: len(str(body)) > 30_000, "The maximum context length is 8192 tokens")
JSON_MODE = {"options": {"response_format": {"type": "json_object"}}}


@pytest.mark.parametrize(
    ("endpoint", "wrong", "advice", "right"),
    [
        (REASONING, {"options": {"seed": 1, "temperature": 0}}, "Remove `temperature` from options", {}),
        (JSON_ONLY, {}, 'options = { response_format = { type = "json_object" } }', JSON_MODE),
        (with_a_context_of(4096), {}, "OLLAMA_CONTEXT_LENGTH", {"bytes_per_call": 6000}),
        (SMALL, {}, "Lower bytes_per_call", {"bytes_per_call": 6000}),
    ],
)
async def test_check_names_the_setting_to_change(model, endpoint, wrong, advice, right):
    model.script = [endpoint]
    async with router(model.url, **wrong) as before, router(model.url, **right) as after:
        [bad], [good] = await before.check(), await after.check()
    assert (bad.level, good.level) == ("problem", "ok")
    assert advice in bad.message


async def test_check_does_not_pass_an_answer_without_a_usable_route(model):
    model.script = [routes(), every("approve")]
    async with router(model.url) as routing:
        assert [(await routing.check())[0].level for _ in range(2)] == ["warning", "problem"]


async def test_an_answer_to_a_request_that_was_cut_is_not_used(model):
    model.script = [with_a_context_of(4095)]
    async with router(model.url) as routing:
        result = await routing.route([card(message(1, "a long log " * 3000))], PROMPTS, POLICY, "abc")
    assert (result.failure, result.routes) == ("model_error", ())


async def test_the_manuals_example_works_with_a_reasoning_model(model):
    manual = (Path(__file__).parents[2] / "docs" / "model.md").read_text()
    example = tomllib.loads(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])["model"]
    assert (await route(model, REASONING, options=example.get("options", {}))).failure is None


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"base_url": "localhost:8080"}, "http:// or https://"),
        ({"base_url": "http://localhost:port/v1"}, "Port"),
        ({"base_url": f"https://me:{KEY}@localhost/v1"}, "no credentials"),
        ({"api_key_env": KEY}, "not the key itself"),
        ({"options": {"stream": True}}, "cannot set `stream`"),
        ({"timeout_seconds": 0}, "timeout_seconds"),
    ],
)
def test_bad_settings_are_refused_without_quoting_a_key(table, cause):
    with pytest.raises(msgspec.ValidationError, match=cause) as refusal:
        msgspec.convert({"base_url": "http://localhost/v1", "name": "m"} | table, ModelSettings)

    assert KEY not in str(refusal.value)
