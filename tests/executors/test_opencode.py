"""The real OpenCode, in the sandbox, with a scripted model."""

import base64
import tomllib

import msgspec
import pytest

from executors.kinds import AgentOptions
from executors.port import Image, Repository
from executors.settings import ExecutorSettings
from executors.trial import TrialExecutor
from mandated.home.init import first_files
from sources.kinds import SourceOptions
from tests.executors.rig import MODEL_KEY, PATH, Remote, Rig, installed, opencode
from tests.fakes.agent_model import TOKENS_PER_ANSWER, AgentModel, tool
from tests.fakes.router_model import Response, RouterModel

pytestmark = pytest.mark.anyio

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


async def test_opencode_makes_our_calls_as_tools_and_its_tokens_are_counted(tmp_path):
    repository = Repository(url=Remote(tmp_path).url, branch="mandated/T-1")
    with AgentModel(MODEL_KEY) as model:
        rig = Rig(tmp_path, **opencode(model))
        model.script(
            tool("mandated_read", thread="inbox:12"),
            tool("mandated_skill", name="identities"),
            tool("mandated_handback", trigger="inbox:9"),
            tool("bash", command="git branch --show-current; env", description="Look around"),
            tool("mandated_report", status="progress", summary="asks", question="Which login?"),
            tool("mandated_report", status="progress", summary="keeps"),
            tool("mandated_report", status="progress", summary="clears", question=None),
            "That is all for now.",
        )
        transcript = await rig.output(repository=repository)

    assert rig.host.calls == [
        {"tool": "report", "status": "progress", "summary": "asks", "question": "Which login?"},
        {"tool": "report", "status": "progress", "summary": "keeps"},
        {"tool": "report", "status": "progress", "summary": "clears", "question": None},
    ]
    thread, skill, refusal, shell, *_ = model.said_by("tool")
    assert "an older message" in thread
    assert skill == "the skill identities"
    assert "this Ticket does not own that message" in refusal
    assert shell.startswith("mandated/T-1\n")
    assert MODEL_KEY not in shell
    assert rig.host.tokens == model.answers * TOKENS_PER_ANSWER
    assert "git branch --show-current" in transcript
    assert "[agent] That is all for now." in transcript


def shipped(url, model="scripted", **choices):
    """The `[executor]` table that `init` writes."""
    config = first_files(SourceOptions(), AgentOptions(agent="opencode", model_url=url, model=model, **choices)).config
    return tomllib.loads(config)["executor"] | {"command": [installed("opencode"), "acp"]}


async def trial(table, home):
    installed("bwrap")
    settings = msgspec.convert(table, ExecutorSettings)
    [finding] = await TrialExecutor(settings, home, {"PATH": PATH, "AGENT_MODEL_KEY": MODEL_KEY}, list).check()
    assert list(home.iterdir()) == []
    return finding


async def test_as_init_sets_it_up_the_model_sees_images_and_a_subagent_does_not_hang_the_turn(tmp_path):
    image = Image(message="inbox:1", name="shot", media_type="image/png", data=base64.b64decode(PIXEL))
    with AgentModel(MODEL_KEY) as model:
        model.script(
            tool("task", description="Look outside", prompt="Read the file.", subagent_type="general"),
            tool("read", filePath="/etc/passwd"),
            "The subagent read it.",
            "Done.",
        )
        await Rig(tmp_path, **shipped(model.base_url, "claude-sonnet-4-5")).output(images=(image,))
    assert f"data:image/png;base64,{PIXEL}" in str(model.requests[0]["messages"])
    assert "root:" in str(model.requests[2]["messages"])
    assert "The subagent read it." in model.said_by("tool")[0]
    # This tool waits for a person too.
    assert "question" not in [each["function"]["name"] for each in model.requests[0]["tools"]]


async def test_the_trial_turn_passes_on_a_small_model_and_names_a_limit_that_is_too_high(tmp_path):
    with AgentModel(MODEL_KEY) as model:
        model.refusal = lambda request: request["max_tokens"] > 4096 and (400, "max_tokens is too large")
        good = await trial(shipped(model.base_url), tmp_path)
        bad = await trial(shipped(model.base_url, output_tokens=16_000), tmp_path)
    assert (good.level, bad.level) == ("ok", "problem")
    assert "max_tokens is too large" in bad.message
    assert '"limit" under [executor.env]' in bad.message


async def test_a_reasoning_model_gets_no_max_tokens_and_a_failing_endpoint_ends_the_trial(tmp_path):
    with RouterModel(Response(429, b'{"error": {"message": "No credit"}}')) as model:
        finding = await trial(shipped(model.url, "gpt-5-mini"), tmp_path)
    assert {(each.path, "max_tokens" in each.body) for each in model.requests} == {("/v1/responses", False)}
    assert finding.level == "problem"
    assert "keeps failing (the model answered 429" in finding.message
