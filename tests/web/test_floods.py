"""What a client without a token can make the service hold."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import anyio
import anyio.lowlevel
import httpx
import pytest

from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.web.app import build_app
from mandated.web.connections import MAX_UNTRUSTED
from mandated.web.route import AppState
from sources.port import Unauthorized
from tests.journeys.test_service import ENV, HOOKED, client
from tests.support.home import Mandated, eventually, message


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    mandated = Mandated(tmp_path_factory.mktemp("floods"), HOOKED, env=ENV)
    token = mandated("token", "create", "mei", "--role", "operator").out.strip()
    mandated.run(*(message(n, n, "alice", "@agent fix it") for n in (1, 2)))
    with mandated.serving() as served:
        served.mandated, served.token = mandated, token
        yield served


def connect(served):
    return socket.create_connection(("127.0.0.1", urlsplit(served.url).port), timeout=30)


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nlong: ", b"a"),
        (b"GET / HTTP/1.1\r\n", b"a: b\r\n"),
        (b"POST /hooks/inbox HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n0\r\nlong: ", b"a"),
        (b"", b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"),
    ],
)
def test_a_request_that_never_ends_is_cut_off(served, start, piece):
    with connect(served) as raw, pytest.raises(ConnectionError):
        raw.sendall(start + piece * (32_000_000 // len(piece)))


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_another_protocol_never_makes_a_body_count_as_empty(served, chunked):
    offer, body = {"connection": "Upgrade", "upgrade": "h2c"}, json.dumps(message(9, 9, "alice", "hm")).encode()
    with client(served) as http:
        refused = http.post("/hooks/inbox", content=iter([body]) if chunked else body, headers=offer)

        assert (refused.status_code, "plain HTTP/1.1" in refused.text) == (400, True)
        assert http.get("/healthz", headers=offer).json() == {"ok": True}
    assert "pip install" not in served.log.read_text()


def test_a_download_that_is_given_up_leaves_no_file_open(served):
    def downloads():
        with suppress(FileNotFoundError):
            files = [each.readlink() for each in Path(f"/proc/{served.process.pid}/fd").iterdir()]
            return [file for file in files if file.parent == served.mandated.path and file.match("* (deleted)")]

    served.mandated.ingest(*(message(f"long-{n}", "long", "carol", "hm " * 300_000) for n in range(10)))
    with connect(served) as raw:
        raw.sendall(b"GET /api/export?texts=true HTTP/1.1\r\nhost: localhost\r\n")
        raw.sendall(f"authorization: Bearer {served.token}\r\n\r\n".encode())
        assert raw.recv(12) == b"HTTP/1.1 200"
        assert eventually(downloads)

    eventually(lambda: downloads() == [])


def test_connections_that_say_nothing_give_way_to_a_stop(served):
    def descriptors():
        return len(list(Path(f"/proc/{served.process.pid}/fd").iterdir()))

    with ExitStack() as stack, client(served, served.token) as http:
        idle = [stack.enter_context(connect(served)) for _ in range(MAX_UNTRUSTED + 300)]
        assert http.post("/api/tickets/T-1/stop").json()["outcome"] == "stopped"
        with suppress(ConnectionError):
            assert idle[0].recv(1) == b""
        eventually(lambda: descriptors() < MAX_UNTRUSTED + 100)


def test_large_bodies_that_never_end_neither_pile_up_nor_keep_a_stop_message_out(served):
    head = b"POST /hooks/inbox HTTP/1.1\r\nhost: x\r\ncontent-length: 20000000\r\n\r\n"
    with ExitStack() as stack, client(served) as http:
        senders = [stack.enter_context(connect(served)) for _ in range(50)]
        for raw in senders:
            raw.sendall(head + b" " * 600_000)
        # The service reads them side by side, so any of them may be the ones that it refuses.
        refused, _, _ = select.select(senders, [], [], 20)
        assert refused[0].recv(20).startswith(b"HTTP/1.1 503")
        assert http.post("/hooks/inbox", json=message(3, 2, "alice", "stop")).json()["stored"] == 1
        eventually(lambda: served.mandated.ticket("T-2")["outcome"] == "stopped")


def test_a_command_is_recorded_in_the_middle_of_a_big_webhook(served):
    body = "\n".join(json.dumps(message(f"m{n}", "big", "carol", "hm")) for n in range(30_000))
    with client(served) as http, client(served, served.token) as api, ThreadPoolExecutor() as pool:
        sending = pool.submit(http.post, "/hooks/inbox", content=body, timeout=120)
        while not api.get("/api/triggers", params={"limit": 1}).json()[0]["thread"].endswith("big"):
            assert not sending.done() or sending.result().is_success
        assert api.post("/api/pause").is_success
        assert sending.result().json()["stored"] == 30_000
    [paused], [last] = (
        served.mandated.rows("log", "--type", kind, "-n", 1) for kind in ("service.paused", "trigger.received")
    )
    assert paused["position"] < last["position"]


@pytest.mark.anyio
async def test_other_work_runs_between_the_checks_of_two_long_bodies(served):
    app_state, order = AppState(Installation(Home(served.mandated.path), ENV)), []
    app_state.set_service(SimpleNamespace(installation=app_state.installation))

    async def check(headers, body):
        order.append("check")
        raise Unauthorized("no")

    app_state.installation.sources["inbox"].hook = check
    transport = httpx.ASGITransport(build_app(app_state))
    async with httpx.AsyncClient(transport=transport) as http, anyio.create_task_group() as senders:
        for _ in range(10):
            senders.start_soon(lambda: http.post("http://localhost/hooks/inbox", content=b" " * 100_000))
        while order.count("check") < 10:
            order.append("other")
            await anyio.lowlevel.checkpoint()

    assert "check check" not in " ".join(order)
