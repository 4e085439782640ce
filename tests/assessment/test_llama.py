"""Shows that a real server takes the request and the schema. It says nothing about how well a model judges."""

import json
import os
from contextlib import aclosing

import pytest
from jsonschema import validate

from mandated.assessment.answers import answer_schema
from mandated.assessment.endpoint import ChatEndpoint
from mandated.assessment.model import ModelRouter
from mandated.assessment.prompts import Prompts
from mandated.assessment.settings import ModelSettings
from tests.assessment.samples import POLICY, card, message

pytestmark = [pytest.mark.anyio, pytest.mark.llama]


@pytest.fixture
def llama():
    # Without a penalty, so small a model repeats the items of a list until its tokens run out.
    options = {"temperature": 0, "repeat_penalty": 1.3, "repeat_last_n": 256, "max_tokens": 600}
    return ModelSettings(base_url=os.environ["MANDATED_LLAMA_URL"], name="local", timeout_seconds=170, options=options)


async def test_a_llama_cpp_server_answers_the_routers_request_with_routes(llama):
    cards = [card(message(1, "The login page takes nine seconds. Please make it faster."), strength="inferred")]

    async with aclosing(ModelRouter(llama, {})) as router:
        routing = await router.route(cards, Prompts({}), POLICY, "abc")

    assert (routing.problem, routing.malformed) == (None, {})
    assert routing.routes
    assert routing.tokens > 0


async def test_the_schema_alone_shapes_the_answer(llama):
    # The router's prompt has an example that a model can copy, so here nothing but the schema asks for JSON.
    async with aclosing(ChatEndpoint(llama, {})) as endpoint:
        completion = await endpoint.complete([{"role": "user", "content": "Say hello."}], answer_schema())

    validate(json.loads(completion.content), answer_schema())
