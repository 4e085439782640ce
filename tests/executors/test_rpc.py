"""A turn's line, over a carrier that loses, repeats and tampers."""

import random
from contextlib import asynccontextmanager

import anyio
import pytest

from eventlog.masking import Secrets
from executors.port import Refusal, Turn
from executors.remote import rpc
from executors.remote.codec import BrokenSeal, Seal
from executors.remote.messages import new_line, ticket_in
from executors.remote.remote_host import RemoteHost
from executors.remote.rpc import Answerer, Caller, Taken
from executors.remote.service_session import Attendance
from executors.sandbox.workspace import Workspace
from tests.executors.rig import RecordingHost

pytestmark = pytest.mark.anyio

SEAL = Seal(b"key", "line")


def caller_over(carry, seal=SEAL):
    return Caller(seal, carry, lambda: None)


@asynccontextmanager
async def echoing(seconds=0):
    handled = []

    async def handle(request):
        handled.append(request)
        await anyio.sleep(seconds)
        return request * 2

    async with anyio.create_task_group() as tasks:
        yield Answerer(SEAL, handle, lambda: None, tasks, hold=0.01).receive, handled


@pytest.mark.parametrize("seed", range(5))
async def test_each_request_is_handled_once_and_in_order_though_frames_are_lost_and_repeated(monkeypatch, seed):
    monkeypatch.setattr(rpc, "FRAME_BYTES", 16)
    monkeypatch.setattr(rpc, "_RESEND_SECONDS", 0)
    chance, frames = random.Random(seed), []
    requests = [chance.randbytes(size) for size in (1, 15, 16, 17, 32, 100, 8)]

    async with echoing(seconds=0.02) as (receive, handled):

        async def carry(frame):
            frames.append(frame)
            await receive(chance.choice(frames))
            answer = await receive(frame) if chance.random() < 0.7 else None
            return answer if chance.random() < 0.7 else None

        caller = caller_over(carry)
        answers = [await caller.ask("calls", request) for request in requests]

    assert handled == requests
    assert answers == [request * 2 for request in requests]


async def test_the_line_belongs_to_the_first_worker():
    async with echoing() as (receive, handled):
        await caller_over(receive).ask("calls", b"first")
        with pytest.raises(Taken):
            await caller_over(receive).ask("calls", b"second")

    assert handled == [b"first"]


@pytest.mark.parametrize("seal", [Seal(b"another key", "line"), Seal(b"key", "another line")])
async def test_a_frame_under_another_key_or_for_another_turn_is_not_handled_and_claims_nothing(seal):
    async with echoing() as (receive, handled):
        with pytest.raises(BrokenSeal):
            await caller_over(receive, seal).ask("calls", b"forged")
        await caller_over(receive).ask("calls", b"honest")

    assert handled == [b"honest"]


async def test_an_earlier_answer_does_not_pass_for_a_later_one():
    answers = []
    async with echoing() as (receive, _):

        async def carry(frame):
            answers.append(await receive(frame))
            return answers[0] if len(answers) > first else answers[-1]

        caller, first = caller_over(carry), float("inf")
        await caller.ask("calls", b"one")
        first = len(answers)
        with pytest.raises(BrokenSeal):
            await caller.ask("calls", b"two")


async def test_every_call_of_an_agent_gets_the_hosts_own_answer(tmp_path):
    host, saves = RecordingHost(), []
    turn = Turn(number=1, briefing=None, repository=None, seconds=1)
    attendance = Attendance(None, turn, host, Workspace(tmp_path), None, None, Secrets([]))

    async def save():
        saves.append(len(host.calls))

    async with anyio.create_task_group() as tasks:
        remote = RemoteHost(caller_over(Answerer(SEAL, attendance.handle, lambda: None, tasks, hold=1).receive), save)
        assert await remote.read("inbox:1") == await host.read("inbox:1")
        assert await remote.skill("style") == await host.skill("style")
        with pytest.raises(Refusal, match="does not own"):
            await remote.call({"tool": "handback"})
        await remote.call({"tool": "report", "question": None, "odd": 2**70})

    assert host.calls == [{"tool": "report", "question": None, "odd": 2**70}]
    assert saves == [0]


def test_only_a_tickets_id_is_taken_from_an_offer():
    assert ticket_in(new_line("team.a", "T-12").encode()) == "T-12"
    assert ticket_in(new_line("team.a", "../T-12").encode()) is None
