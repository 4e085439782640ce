"""What shares a transaction with judging, and what does not wait for it."""

from contextlib import asynccontextmanager

import anyio
import pytest

from mandated.commands import control
from mandated.home.folder import Home
from mandated.service import evals, passes
from mandated.service.passes import running
from mandated.service.stopping import act_on_stop_messages
from tests.support.home import INBOX, Mandated, command_executor, message
from tests.support.world import said

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def serving(mandated):
    with control.own_writer(Home(mandated.path)) as context, anyio.fail_after(60):
        service_runs = running(context.writer, context.installation, patient=True)
        async with service_runs as service, anyio.create_task_group() as group:
            group.start_soon(service.run_forever)
            yield service
            group.cancel_scope.cancel()


async def until(condition):
    while not condition():
        await anyio.sleep(0.02)


async def at_work(tmp_path):
    """A home with a request, whose agent says that it runs and never ends."""
    agent = command_executor(f"open({str(tmp_path / 'runs')!r}, 'w')\nimport time\ntime.sleep(600)", tmp_path)

    def make():
        mandated = Mandated(tmp_path, INBOX + agent)
        mandated.ingest(message(1, 1, "alice", "@agent fix it"))
        return mandated

    return await anyio.to_thread.run_sync(make)


def logged(mandated):
    with Home(mandated.path).log() as log:
        return [(type, at) for _, type, _, at, *_ in log.page(0)]


def has(mandated, type):
    return type in dict(logged(mandated))


async def test_a_request_is_stored_accepted_and_answered_in_one_transaction(tmp_path):
    mandated = await anyio.to_thread.run_sync(Mandated, tmp_path)
    async with serving(mandated) as service:
        await until(lambda: service._last_pass)
        await until(lambda: not (service._jobs or service._woken.is_set() or service.writer._lock.locked()))
        await service.intake("inbox").receive([said(1, "alice", "@agent fix it")])
        times = dict(logged(mandated))

    assert times["trigger.received"] == times["decision.made"] == times["reply.queued"]


async def test_a_message_that_cannot_be_judged_is_stored_and_holds_up_no_stop(tmp_path, monkeypatch):
    def broken(state, waiting):
        raise RuntimeError("a fault")

    mandated = await at_work(tmp_path)
    async with serving(mandated) as service:
        await until((tmp_path / "runs").exists)
        monkeypatch.setattr(evals, "judge", broken)
        monkeypatch.setattr(passes, "_PASS_SECONDS", 600)
        assert (await service.intake("inbox").receive([said(2, "alice", "@agent more", "2")])).stored == 1
        await until(lambda: not service.working)
        await service.intake("inbox").receive([said(3, "alice", "stop", "1")])
        await until(lambda: has(mandated, "turn.ended"))

        assert not service.working


async def test_a_stop_does_not_wait_for_the_pause_after_a_flood(tmp_path, monkeypatch):
    mandated = await at_work(tmp_path)
    async with serving(mandated) as service:
        await until((tmp_path / "runs").exists)
        pause, paused = service._pause, anyio.Event()
        monkeypatch.setattr(service, "_pause", lambda _: paused.set() or pause(600))
        await service.intake("inbox").receive([said(n, "bob", "hm", str(n)) for n in range(2, 20)])
        await paused.wait()
        await service.intake("inbox").receive([said(20, "alice", "stop", "1")])
        await until(lambda: has(mandated, "turn.ended"))

    assert (await anyio.to_thread.run_sync(mandated.ticket, "T-1"))["outcome"] == "stopped"


async def test_a_stopped_agent_is_cancelled_before_the_messages_around_the_stop_are_judged(tmp_path, monkeypatch):
    mandated, order, real_judge = await at_work(tmp_path), [], evals.judge

    def judge(state, waiting):
        order.extend(trigger.key for trigger in waiting)
        return real_judge(state, waiting)

    def cancel(ticket, seconds):
        order.append(ticket)
        return real_cancel(ticket, seconds)

    async with serving(mandated) as service:
        await until((tmp_path / "runs").exists)
        real_cancel = service.writer.stops.cancel
        monkeypatch.setattr(evals, "judge", judge)
        monkeypatch.setattr(service.writer.stops, "cancel", cancel)
        await service.intake("inbox").receive([said(2, "bob", "hm", "2"), said(3, "alice", "stop", "1")])
        await until(lambda: "inbox:2" in order)

    assert order[:2] == ["T-1", "inbox:2"]


async def test_a_stop_message_that_is_not_stored_yet_withdraws_a_waiting_request(tmp_path):
    mandated = await anyio.to_thread.run_sync(Mandated, tmp_path)
    with control.own_writer(Home(mandated.path)) as context:
        async with running(context.writer, context.installation, patient=False) as service:
            await service.intake("inbox").receive([said(1, "alice", "@agent fix it", "1")])
            await act_on_stop_messages(context.writer, [said(2, "alice", "stop", "1")], None)
            await service.run_until_idle()

    decisions = await anyio.to_thread.run_sync(mandated.rows, "decisions")
    assert {each["reason"] for each in decisions} == {"withdrawn", "nothing_to_stop"}
