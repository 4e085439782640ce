"""The tool calls and hosts that an Executor records."""

import json
import socket
from contextlib import closing
from threading import Thread
from types import SimpleNamespace

import msgspec
import pytest

from eventlog.agent_actions import ToolCall
from eventlog.masking import Secrets
from eventlog.recording_file import add_left_tail, recording_path, split_recording
from executors.agents.acp.updates import UpdateWriter
from executors.sandbox import transcript
from tests.executors.rig import TOKEN, Rig, installed
from tests.executors.test_acp import scripted

pytestmark = pytest.mark.anyio

TURN = SimpleNamespace(number=1, briefing=SimpleNamespace(ticket="T-1"))


def calls(recorded):
    return list({call["number"]: call for call in map(json.loads, recorded.tool_calls)}.values())


def hosts(recorded):
    return [tuple(json.loads(line).values()) for line in recorded.hosts]


async def test_an_acp_agents_calls_are_put_together_from_their_updates(tmp_path):
    def update(id, is_new=False, **fields):
        return {"sessionUpdate": "tool_call" if is_new else "tool_call_update", "toolCallId": id} | fields

    said = [{"type": "content", "content": {"type": "text", "text": f"denied {TOKEN}"}}]
    updates = [
        update("a", True, kind="execute", title="bash", rawInput={}),
        update("b", True, kind="edit", locations=[{"path": "login.py"}]),
        update("a", rawInput={"command": f"deploy {'x' * 3985}{TOKEN}"}),
        update("b", status="completed", content=[{"type": "diff", "path": "cart.py", "newText": ""}]),
        update("a", status="failed", content=said),
        update("a", True, kind=["odd"], locations=7, rawInput={"command": ["rm", "a b"]}),
    ]
    rig = scripted(tmp_path)
    rig.work.mkdir(parents=True)
    (rig.work / "updates").write_text("\n".join(map(json.dumps, updates)))

    await rig.output()

    assert [(each["kind"], each["command"], each["files"], each["result"]) for each in calls(rig.recorded)] == [
        ("execute", f"deploy {'x' * 3985}[secret]", [], "failed"),
        ("edit", None, ["login.py", "cart.py"], "completed"),
        ("other", "rm 'a b'", [], "unfinished"),
    ]
    assert calls(rig.recorded)[0]["output"] == "denied [secret]"


async def check_calls_and_hosts(run):
    """`run` takes a script and the private hosts that it may reach, and returns what was recorded."""
    installed("curl")
    with socket.create_server(("127.0.0.1", 0)) as server:
        listed, unlisted = (f"{name}:{server.getsockname()[1]}" for name in ("127.0.0.1", "localhost"))

        def hang_up():
            for _ in range(2):
                server.accept()[0].close()

        Thread(target=hang_up, daemon=True).start()
        script = rf"""
            for host in {listed} {listed} {unlisted}; do curl -sm 20 --noproxy '' http://$host/ || true; done
            printf '\n\001{{"number": 9, "kind": "read"}}\n'
            echo '{{"tool": "handback"}}'; echo '{{"tool": "report"}}'
        """
        recorded = await run(script, [listed])

    assert hosts(recorded) == [(listed, "reached"), (unlisted, "refused")]
    assert [(each["kind"], each["command"], each["result"]) for each in calls(recorded)] == [
        ("mandated", "handback", "refused"),
        ("mandated", "report", "completed"),
    ]


async def test_a_command_agents_calls_and_hosts_are_recorded_and_cannot_be_forged(tmp_path):
    async def run(script, private_hosts):
        await (rig := Rig(tmp_path, private_hosts=private_hosts)).output(script)
        return rig.recorded

    await check_calls_and_hosts(run)


def test_an_acp_agents_words_are_written_as_soon_as_a_line_is_whole(tmp_path):
    with closing(transcript.Transcript(tmp_path, TURN, Secrets([TOKEN]))) as record:
        updates = UpdateWriter(record)
        for letter in f"\nFirst {TOKEN}\n  second\nthi":
            updates.add({"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": letter}}})
    assert recording_path(tmp_path, "T-1", 1).read_text() == "[agent] First [secret]\n  second\n"


def test_what_is_past_a_limit_is_counted_and_refused_hosts_hide_no_other(tmp_path, monkeypatch):
    call = ToolCall(number=1, kind="read")
    monkeypatch.setattr(transcript, "MAX_TOOL_CALL_BYTES", 2 * len(msgspec.json.encode(call)))
    with closing(transcript.Transcript(tmp_path, TURN, Secrets([]), head=8)) as record:
        record.write("fits\nbut this does not")
        for _ in range(5):
            record.tool_call(call)
        for number in range(transcript.MAX_HOSTS + 1):
            record.host(f"{number}.example:443", "refused")
        record.host("example.org:443", "reached")

    recorded = split_recording(recording_path(tmp_path, "T-1", 1).read_bytes())
    assert (len(recorded.tool_calls), hosts(recorded)[-1]) == (2, ("example.org:443", "reached"))
    assert recorded.lines.splitlines() == [
        "fits",
        "but this does not",
        "[mandated] left out 3 records of tool calls",
        "[mandated] left out 1 records of refused hosts",
    ]


def test_the_end_of_a_long_transcript_outlives_a_crash(tmp_path):
    path = recording_path(tmp_path, "T-1", 1)
    with closing(transcript.Transcript(tmp_path, TURN, Secrets([]), head=8)) as record:
        for number in range(3_000):
            record.write(f"{'x' * 1_000} {number}")
        add_left_tail(path)

        assert path.read_text().endswith(" 2999\n")
        assert path.stat().st_size < 2 * transcript.TAIL_BYTES
