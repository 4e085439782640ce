"""The real OpenCode, in the sandbox, with a scripted model."""

import pytest

from executors.port import Repository
from tests.executors.rig import MODEL_KEY, Remote, Rig, opencode
from tests.fakes.agent_model import TOKENS_PER_ANSWER, AgentModel, tool

pytestmark = pytest.mark.anyio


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
