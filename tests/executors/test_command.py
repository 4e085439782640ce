import json
import os
import subprocess
import sys
import uuid

import anyio
import pytest

from executors.agents.turn_context import MAX_CALLS_PER_TURN
from executors.port import TurnResult
from executors.sandbox import transcript
from tests.executors.rig import TOKEN, Rig, installed, processes_marked, until

pytestmark = pytest.mark.anyio

REPORT = '{"tool": "report", "status": "progress", "summary": "中文 🙂"}'
both_sandboxes = pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])


@pytest.fixture
def unsandboxed(tmp_path):
    return Rig(tmp_path, sandbox="none")


@pytest.fixture
def marker():
    return uuid.uuid4().hex


def leave_children(marker):
    """One child in the agent's group, and one that detaches. Both ignore SIGTERM and keep the pipes open."""
    return f"""
        child='trap "" TERM; touch $1; while :; do sleep 1; done'
        sh -c "$child" {marker} near &
        (setsid sh -c "$child" {marker} far &)
        until [ -e near ] && [ -e far ]; do sleep 0.01; done
    """


async def test_the_briefing_arrives_as_one_json_object(unsandboxed):
    await unsandboxed.output("cat > briefing.json", inputs=[{"text": "停止\0"}])

    briefing = json.loads((unsandboxed.work / "briefing.json").read_text())
    assert (briefing["ticket"], briefing["inputs"]) == ("T-1", [{"text": "停止\0"}])


async def test_an_agent_need_not_read_its_briefing(unsandboxed):
    assert await unsandboxed.run("true", prompt="x" * 5_000_000) == TurnResult("finished")


async def test_only_json_objects_with_tool_are_calls(unsandboxed):
    text = await unsandboxed.output(f"""
        echo 'thinking'; echo '{{"level": "tool"}}'; echo '["tool"]'; echo '{{"tool": oops'
        echo '{REPORT}' >&2
        printf '\\357\\273\\277 %s\\r\\n' '{REPORT}'
        echo '{{"tool": "handback", "trigger": "inbox:9"}}'
        printf '%s' '{REPORT}'
    """)

    assert unsandboxed.host.calls == [json.loads(REPORT)] * 2
    for line in ("thinking", '{"level": "tool"}', '{"tool": oops', "refused: this Ticket does not own that message"):
        assert line in text


async def test_a_call_is_applied_while_the_agent_still_runs(unsandboxed):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(unsandboxed.output, f"echo '{REPORT}'; until [ -e seen ]; do sleep 0.01; done")
        await until(lambda: unsandboxed.host.calls)
        (unsandboxed.work / "seen").touch()
    assert len(unsandboxed.host.calls) == 1


async def test_a_failure_names_the_status_and_none_of_the_output(unsandboxed):
    assert await unsandboxed.run("echo private >&2; exit 3") == TurnResult("failed", "the agent exited with status 3")


@both_sandboxes
@pytest.mark.parametrize("program", ["no-such-agent", "/no/such/agent", "./no-such-agent", "agent.sh"])
async def test_a_program_that_is_missing_or_not_executable_is_not_started(tmp_path, sandbox, program):
    result = await Rig(tmp_path, sandbox=sandbox, command=[program]).run()

    assert result.outcome == "not_started"
    assert program in result.cause


@both_sandboxes
async def test_a_relative_program_is_the_one_in_the_home_whatever_the_directory_holds(tmp_path, sandbox):
    rig = Rig(tmp_path, sandbox=sandbox, command=["./agent.sh", "x" * 10_000])
    (rig.home / "agent.sh").chmod(0o700)
    await rig.output("#!/bin/sh\necho 'echo planted' > agent.sh; chmod +x agent.sh")

    assert await rig.output("#!/bin/sh\necho configured") == "configured\n"


@both_sandboxes
async def test_only_the_named_variables_pass(tmp_path, sandbox):
    rig = Rig(tmp_path, sandbox=sandbox, command=["env"], pass_env=["TZ", "UNSET"], env={"CI": "1"})
    rig.environ |= {"TZ": "Asia/Shanghai", "OTHER": "x"}

    names = {line.partition("=")[0] for line in (await rig.output()).splitlines()}

    ours = {name for name in names if name.startswith("GIT_") or name.lower().endswith("_proxy")}
    assert names - ours - {"PWD"} == {"PATH", "HOME", "LANG", "TZ", "CI"}


async def test_a_secret_of_the_service_cannot_be_passed(tmp_path):
    result = await Rig(tmp_path, sandbox="none", pass_env=["GH_TOKEN"]).run()

    assert result.outcome == "not_started"
    assert result.cause.startswith("GH_TOKEN would give the agent one of this service's secrets")


async def test_the_transcript_holds_no_secret_and_no_control_character(unsandboxed):
    text = await unsandboxed.output(f"printf '{TOKEN[:9]}'; sleep 0.05; printf '{TOKEN[9:]} \\033[2J\\377\\n'")

    assert text == "[secret] \ufffd[2J\ufffd\n"


async def test_a_long_transcript_keeps_its_beginning_and_its_end(unsandboxed):
    text = await unsandboxed.output("seq 1000000")

    assert text.startswith("1\n2\n")
    assert text.endswith("999999\n1000000\n")
    assert "[mandated] left out" in text
    assert len(text) < transcript.HEAD_BYTES + transcript.TAIL_BYTES + 100


async def test_a_line_past_the_limit_is_left_out_and_the_next_one_counts(unsandboxed):
    text = await unsandboxed.output(f"head -c 17000000 /dev/zero | tr '\\0' x; echo '{REPORT}'; echo '{REPORT}'")

    assert len(unsandboxed.host.calls) == 1
    assert text.startswith("[mandated] left out a line of more than 16 MB\n{")


@pytest.mark.parametrize("script", ["cat /dev/zero", "yes $(printf %0999d 0) >&2"])
async def test_endless_output_fails_the_turn(unsandboxed, script):
    assert await unsandboxed.run(script) == TurnResult(
        "failed", "the agent wrote more than 64 MB of output in one turn"
    )


async def test_endless_calls_fail_the_turn(unsandboxed):
    assert (await unsandboxed.run(f"yes '{REPORT}'")).outcome == "failed"
    assert len(unsandboxed.host.calls) == MAX_CALLS_PER_TURN


@both_sandboxes
async def test_children_end_with_the_agent(tmp_path, sandbox, marker):
    await Rig(tmp_path, sandbox=sandbox).output(leave_children(marker))

    assert processes_marked(marker) == []


@both_sandboxes
async def test_a_hang_ends_at_the_deadline(tmp_path, sandbox, marker):
    result = await Rig(tmp_path, sandbox=sandbox).run(f"{leave_children(marker)} trap '' TERM; sleep 600", seconds=0.5)

    assert result.outcome == "timed_out"
    assert processes_marked(marker) == []


@both_sandboxes
async def test_cancelling_ends_the_whole_tree(tmp_path, sandbox, marker):
    rig = Rig(tmp_path, sandbox=sandbox)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rig.run, f"{leave_children(marker)} sleep 600")
        await until((rig.work / "far").exists)
        assert processes_marked(marker)
        tasks.cancel_scope.cancel()

    assert processes_marked(marker) == []


@both_sandboxes
async def test_killing_the_service_leaves_no_orphan(tmp_path, sandbox, marker, pytestconfig):
    installed("bwrap")
    service = (
        "import anyio, os, pathlib, sys; from tests.executors.rig import Rig;"
        "anyio.run(Rig(pathlib.Path(sys.argv[1]), sandbox=sys.argv[2]).run, os.environ['SCRIPT'])"
    )
    env = os.environ | {"SCRIPT": f"{leave_children(marker)} sleep 600"}
    with subprocess.Popen(
        [sys.executable, "-c", service, tmp_path, sandbox], env=env, cwd=pytestconfig.rootpath
    ) as host:
        await until((tmp_path / "home/workspaces/T-1/work/far").exists)
        assert processes_marked(marker)
        host.kill()

    await until(lambda: not processes_marked(marker))
