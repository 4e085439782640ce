"""A Report reaches the host, or someone learns why it did not."""

import json
from pathlib import Path

import pytest

from executors.port import TurnResult
from executors.sandbox.standalone import PYTHON
from tests.executors.rig import Remote, Rig, as_toml
from tests.support.home import INBOX, Mandated, message

pytestmark = pytest.mark.anyio

AGENTS = {
    "command": ["cat", "calls"],
    "acp": [str(PYTHON), "-IS", str(Path(__file__).parents[1] / "fakes/acp_agent.py")],
}
both_kinds = pytest.mark.parametrize("kind", AGENTS)


def ready(body):
    return {"status": "ready", "summary": "s" * 40_000, "pull_request": {"title": "t" * 300, "body": body}}


def line(kind, arguments):
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "report", "arguments": arguments}, "id": 1}
    return json.dumps(call if kind == "acp" else arguments | {"tool": "report"}).encode()


async def send(folder, kind, *lines):
    rig = Rig(folder, kind=kind, command=AGENTS[kind])
    rig.work.mkdir(parents=True)
    (rig.work / "calls").write_bytes(b"\n".join(lines))
    return rig, await rig.run()


@both_kinds
async def test_a_report_of_several_megabytes_reaches_the_host_whole(tmp_path, kind):
    report = ready("长" * 1_000_000)

    rig, result = await send(tmp_path, kind, line(kind, report))

    assert result == TurnResult("finished")
    assert rig.host.calls == [report | {"tool": "report"}]


@both_kinds
async def test_a_report_past_the_line_limit_fails_the_turn_with_the_cause(tmp_path, kind):
    _, result = await send(tmp_path, kind, line(kind, ready("x" * 17_000_000)))

    assert result.outcome == "failed"
    assert result.cause.endswith("could not be read: it is longer than 16 MB")


@both_kinds
async def test_a_report_that_is_not_json_fails_the_turn_with_the_cause(tmp_path, kind):
    _, result = await send(tmp_path, kind, line(kind, ready("QUOTE")).replace(b"QUOTE", b'say "private"'))

    assert "could not be read: JSON is malformed" in result.cause
    assert "private" not in result.cause


@both_kinds
def test_work_with_a_very_long_report_is_published(tmp_path, kind):
    remote, calls = Remote(tmp_path), tmp_path / "calls"
    calls.write_bytes(line(kind, ready("word " * 400_000)))
    setup = ["sh", "-c", f"cp {calls} calls; echo 3 > login.py; git commit -qam Timeout"]
    executor = as_toml({"kind": kind, "command": AGENTS[kind], "setup": setup, "sandbox": "none"})
    mandated = Mandated(tmp_path / "service", f'{INBOX}repository = "{remote.url}"\n{executor}')

    mandated.run(message(1, 12, "alice", "@agent add a timeout"))

    assert (mandated.phase(), len(remote.branches())) == ("awaiting_review", 2)


def test_a_refused_ready_after_a_report_of_progress_is_brought_to_a_person(tmp_path):
    calls = tmp_path / "calls"
    progress, misspelled = {"status": "progress", "summary": "Begun."}, {"status": "ready", "sumary": "Done."}
    calls.write_bytes(line("command", progress) + b"\n" + line("command", misspelled))
    mandated = Mandated(
        tmp_path, INBOX + as_toml({"kind": "command", "command": ["cat", str(calls)], "sandbox": "none"})
    )

    mandated.run(message(1, 12, "alice", "@agent add a timeout"))

    assert "T-1" in mandated("status", status=1).out


async def test_a_later_report_makes_up_for_an_unreadable_one(tmp_path):
    whole = line("command", ready(""))

    rig, result = await send(tmp_path, "command", whole[:-1], whole)

    assert (result.outcome, len(rig.host.calls)) == ("finished", 1)


async def test_half_a_character_does_not_cost_the_report(tmp_path):
    rig, _ = await send(tmp_path, "command", line("command", ready("CUT")).replace(b"CUT", "长度".encode()[:-1]))

    assert rig.host.calls[0]["pull_request"]["body"] == "长\ufffd"


async def test_a_request_that_does_not_fit_the_protocol_gets_an_error(tmp_path):
    rig, _ = await send(tmp_path, "acp", b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": "report"}')

    answer = json.loads((rig.work / "answer.json").read_text())
    assert (answer["id"], answer["error"]["code"]) == (7, -32600)
