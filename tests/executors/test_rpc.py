"""A worker's calls to the service, through a stand-in for Temporal that retries, replays and tampers."""

import random
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from types import SimpleNamespace

import anyio
import msgspec
import pytest
from temporalio.converter import ActivitySerializationContext, DataConverter, NexusSerializationContext

from eventlog.masking import Secrets
from executors.local import LocalExecutor
from executors.port import ExecutorError, Refusal, Turn
from executors.remote import rpc
from executors.remote.codec import EncryptionCodec
from executors.remote.messages import Offer
from executors.remote.rpc import RpcClient, RpcServer
from executors.remote.service_session import ClaimedTurn, ServiceSession
from executors.remote.temporal import ActivityFailed
from executors.remote.worker_session import WorkerSession
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings
from tests.executors.rig import RecordingHost

pytestmark = pytest.mark.anyio


class Carrier:
    """Stands in for Temporal. `deliver` takes a request to the server."""

    settings, silence = SimpleNamespace(silence_seconds=60), timedelta(seconds=60)

    def __init__(self, deliver):
        self._deliver = deliver

    async def start(self, kind, request, queue, **options):
        return request

    async def result(self, kind, request):
        return await self._deliver(request)


class Echo:
    def __init__(self):
        self.handled = []

    async def twice(self, data: bytes) -> bytes:
        self.handled.append(data)
        await anyio.sleep(0.02)
        return data * 2

    async def fail(self) -> None:
        raise ExecutorError("the password is open-sesame")


@asynccontextmanager
async def serving(*methods):
    server = RpcServer("queue", methods, Secrets(["open-sesame"]), silence=0.04)
    async with server.running():
        yield server.respond


@pytest.mark.parametrize("seed", range(5))
async def test_each_call_runs_once_and_in_order_though_requests_are_retried_and_replayed(monkeypatch, seed):
    monkeypatch.setattr(rpc, "CHUNK_BYTES", 16)
    chance, echo, seen = random.Random(seed), Echo(), []
    arguments = [chance.randbytes(size) for size in (1, 12, 13, 14, 29, 100, 8)]

    async with serving(echo.twice) as respond:

        async def deliver(request):
            seen.append(request)
            while True:
                with suppress(ActivityFailed):
                    await respond(chance.choice(seen))
                response = await respond(request)
                if chance.random() < 0.5:
                    return response

        client = RpcClient(Carrier(deliver), "queue")
        results = [await client.call(Echo.twice, data) for data in arguments]

    assert echo.handled == arguments
    assert results == [data * 2 for data in arguments]


async def test_only_the_first_worker_of_this_turn_is_served():
    echo, rejected = Echo(), []
    async with serving(echo.twice) as respond:
        for queue, data in [("another turn", b"stray"), ("queue", b"first"), ("queue", b"second")]:
            client = RpcClient(Carrier(respond), queue)
            with client.lease:
                await client.call(Echo.twice, data)
            rejected.append(client.lease.cancelled_caught)

    assert (echo.handled, rejected) == ([b"first"], [True, False, True])


async def test_no_call_runs_after_the_turn_has_ended():
    echo = Echo()
    async with serving(echo.twice) as respond:
        client = RpcClient(Carrier(respond), "queue")
    with client.lease:
        await client.call(Echo.twice, b"late")

    assert (echo.handled, client.lease.cancelled_caught) == ([], True)


async def test_an_error_reaches_the_worker_without_the_services_secrets():
    async with serving(Echo().fail) as respond:
        with pytest.raises(ExecutorError, match=r"the password is \[secret\]"):
            await RpcClient(Carrier(respond), "queue").call(Echo.fail)


async def test_every_call_of_an_agent_gets_the_hosts_own_answer(tmp_path):
    host, saves = RecordingHost(), []
    settings = ExecutorSettings(kind="command", command=("true",))
    turn = Turn(number=1, briefing=SimpleNamespace(ticket="T-1"), repository=None, seconds=1)
    local = LocalExecutor(settings, tmp_path, {}, list)
    service = ServiceSession(settings, turn, host, Workspace(tmp_path), None, None, None, None)

    async def save():
        saves.append(len(host.calls))

    async with serving(*service.remote_methods()) as respond:
        job = ClaimedTurn(turn, "command", settings.commits, None)
        remote = WorkerSession(local, RpcClient(Carrier(respond), "queue"), job, {})
        remote._save_commits = save
        assert await remote.read("inbox:1") == await host.read("inbox:1")
        assert await remote.skill("style") == await host.skill("style")
        with pytest.raises(Refusal, match="does not own"):
            await remote.call({"tool": "handback"})
        await remote.call({"tool": "report", "question": None, "odd": 2**70})

    assert host.calls == [{"tool": "report", "question": None, "odd": 2**70}]
    assert saves == [0]


def converter(key=b"key", activity="one"):
    context = ActivitySerializationContext("default", activity, None, None, None, None, False)
    return DataConverter(payload_codec=EncryptionCodec(key)).with_context(context)


async def test_a_payload_is_readable_only_unchanged_with_the_same_key_and_in_its_own_activity():
    payloads = await converter().encode([b"call"])
    no_activity = converter().with_context(NexusSerializationContext("endpoint", "service", "operation"))
    other_without = converter().with_context(NexusSerializationContext("endpoint", "service", "operation"))

    assert await converter().decode(payloads) == [b"call"]
    assert await converter(key=b"another key").decode(payloads) == [None]
    assert await converter(activity="two").decode(payloads) == [None]
    assert await converter().decode(await DataConverter().encode([b"not encrypted"])) == [None]
    assert await other_without.decode(await no_activity.encode([b"call"])) == [None]
    payloads[0].data = payloads[0].data[:-1]
    assert await converter().decode(payloads) == [None]


def test_only_a_tickets_id_is_taken_from_an_offer():
    assert msgspec.convert({"ticket": "T-12", "queue": "q"}, Offer).ticket == "T-12"
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"ticket": "../T-12", "queue": "q"}, Offer)
