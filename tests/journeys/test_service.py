"""The real `serve`, as a process."""

import json
import os
import resource
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from itertools import count
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

from tests.support.home import INBOX, Mandated, command_executor, eventually, message

TOKEN = "the-inbox-token"
HOOKED = INBOX + 'token_env = "INBOX_TOKEN"\n'
ENV = {"INBOX_TOKEN": TOKEN}
HANG = (
    "import os, pathlib, time\npathlib.Path(sys.argv[0]).with_name(turn['assignment']).write_text(str(os.getpid()))\n"
)
HANG += "time.sleep(600) if turn['assignment'] == 'A-1' else call(tool='report', status='ready', summary='Done.')"


def client(served, token=TOKEN):
    return httpx.Client(base_url=served.url, headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=30)


def request(number):
    return message(number, number, "alice", "@agent fix it" if number % 3 == 0 else "hm " * 50)


def is_alive(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


def agent_pid(folder):
    return int(eventually(lambda: (folder / "A-1").exists() and (folder / "A-1").read_text()))


def assert_whole(mandated, acknowledged):
    """Each is there once and decided once, and each accept has its Ticket and one acknowledgement."""
    mandated.run()
    stored = Counter(trigger["key"] for trigger in mandated.rows("triggers"))
    assert {stored[f"inbox:{number}"] for number in acknowledged} == {1}
    decisions = mandated.rows("decisions")
    assert Counter(decision["trigger"] for decision in decisions) == stored
    accepted = sorted(id for decision in decisions for id in decision["tickets"])
    replies = (mandated.path / "inbox.replies.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["ticket"] for line in replies) == accepted
    assert sorted(ticket["id"] for ticket in mandated.rows("tickets")) == accepted
    mandated("verify", "--decisions")
    mandated("rebuild", "--check")


def test_killed_under_load_it_keeps_every_acknowledged_trigger_exactly_once(tmp_path, database):
    mandated, numbers, acknowledged = Mandated(tmp_path, database + HOOKED, env=ENV), count(1), []

    def post_until_it_dies(served):
        with client(served) as http, suppress(httpx.TransportError):
            for number in (next(numbers) for _ in range(5_000)):
                if http.post("/hooks/inbox", json=request(number)).is_success:
                    acknowledged.append(number)

    for enough in (70, 150, 240):
        with mandated.serving() as served:
            senders = [threading.Thread(target=post_until_it_dies, args=(served,)) for _ in range(8)]
            for sender in senders:
                sender.start()
            eventually(lambda enough=enough: len(acknowledged) >= enough)
            served.kill()
            for sender in senders:
                sender.join()

    assert_whole(mandated, acknowledged)


def test_on_a_full_disk_it_refuses_what_it_cannot_keep_and_goes_on_when_there_is_room(tmp_path):
    mandated, statuses = Mandated(tmp_path, HOOKED, env=ENV), {}
    with mandated.serving() as served, client(served) as http:
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (1_500_000, resource.RLIM_INFINITY))
        for number in range(1, 60):
            statuses[number] = http.post("/hooks/inbox", json=request(number)).status_code
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert http.post("/hooks/inbox", json=request(99)).status_code == 200
        eventually(lambda: not mandated.rows("triggers", "--waiting"))

    assert set(statuses.values()) == {200, 503}
    assert_whole(mandated, [99, *(number for number, status in statuses.items() if status == 200)])


def test_a_webhook_that_is_refused_stores_nothing(tmp_path):
    mandated = Mandated(tmp_path, HOOKED + '[sources.files]\nkind = "inbox"\n', env=ENV)
    with mandated.serving() as served, client(served) as http, client(served, "wrong") as stranger:
        assert http.get("/healthz").json() == {"ok": True}
        assert stranger.post("/hooks/inbox", json=request(1)).status_code == 401
        assert http.post("/hooks/files", json=request(1)).status_code == 401
        assert http.post("/hooks/other", json=request(1)).status_code == 404
        assert "nested deeper" in http.post("/hooks/inbox", content=b'{"a":' * 5_000).json()["errors"][0]
        with socket.create_connection(("127.0.0.1", urlsplit(served.url).port)) as raw:
            raw.sendall(b"POST /hooks/inbox HTTP/1.1\r\nhost: x\r\ncontent-length: 26214401\r\n\r\n")
            assert raw.recv(20).startswith(b"HTTP/1.1 413")
        assert mandated.rows("triggers") == []

        mixed = http.post("/hooks/inbox", content=json.dumps(message(1, 1, "bob", f"is it {TOKEN}?")) + "\n{}\n")
        assert (mixed.status_code, mixed.json()["stored"], mixed.json()["errors"][0][:6]) == (400, 1, "line 2")
        assert [trigger["text"] for trigger in mandated.rows("triggers")] == ["is it [secret]?"]


def test_commands_go_through_the_service_and_a_stop_ends_the_process(tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    mandated = Mandated(folder, INBOX + command_executor(HANG, folder))
    with mandated.serving():
        assert mandated.ingest(request(3))["stored"] == 1
        pid = agent_pid(folder)
        assert "already running" in mandated("run", status=1).err
        second = mandated.spawn("serve", stderr=subprocess.PIPE)
        assert b"already running" in second.communicate()[1]
        assert second.returncode == 1
        assert "no Ticket T-9" in mandated("stop", "T-9", status=1).err
        assert mandated.one("stop", "T-1", "--reason", "wrong repository")["outcome"] == "stopped"
        eventually(lambda: not is_alive(pid))

    [ended] = mandated.rows("log", "--type", "ticket.ended")
    assert ended["data"]["by"]["actor"]
    assert "wrong repository" in mandated("why", "T-1").out


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_turn_that_a_shutdown_cut_short_comes_again_under_a_new_assignment(tmp_path, ending):
    mandated = Mandated(tmp_path, INBOX + command_executor(HANG, tmp_path))
    mandated.ingest(request(3))
    with mandated.serving() as served:
        pid = agent_pid(tmp_path)
        served.process.send_signal(ending)
        assert served.process.wait() == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not is_alive(pid))
    mandated.run()

    ticket = mandated.ticket()
    assert (ticket["outcome"], ticket["assignments"]) == ("completed", 2)
    assert [(input["kind"], input["delivered"]) for input in ticket["inputs"]] == [("recovery", True)]


def test_a_standby_reads_and_takes_over_when_the_active_service_loses_its_lock(tmp_path, postgres):
    config = f'database = "{postgres}"\n' + HOOKED + command_executor(HANG, tmp_path)
    mandated = Mandated(tmp_path, config, env=ENV)
    token = mandated("token", "create", "reader", "--role", "auditor").out.strip()
    with mandated.serving() as first, mandated.serving() as second, client(first) as old, client(second) as new:
        assert old.post("/hooks/inbox", json=request(3)).status_code == 200
        assert new.post("/hooks/inbox", json=request(4)).status_code == 503
        pid = agent_pid(tmp_path)
        assert "T-1" in new.get("/api/tickets", headers={"authorization": f"Bearer {token}"}).text

        first.process.send_signal(signal.SIGSTOP)
        with psycopg.connect(postgres) as admin:
            holder = (
                "locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            )
            admin.execute(f"SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {holder}")
        eventually(lambda: new.get("/healthz").is_success)
        first.process.send_signal(signal.SIGCONT)

        assert old.post("/hooks/inbox", json=request(5)).status_code == 503
        eventually(lambda: not is_alive(pid))
        assert new.post("/hooks/inbox", json=request(7)).status_code == 200
        eventually(lambda: mandated.phase() == "ended")
        assert mandated.one("pause")["changed"]

    assert [trigger["key"] for trigger in mandated.rows("triggers")] == ["inbox:3", "inbox:7"]
    mandated("verify", "--decisions")


def test_what_comes_through_a_pipe_that_stays_open_is_stored_at_once_and_outlives_the_service(tmp_path):
    mandated = Mandated(tmp_path)

    def feed(number):
        feeder.stdin.write(json.dumps(request(number)).encode() + b"\n")
        feeder.stdin.flush()
        eventually(lambda: len(mandated.rows("triggers")) == number)

    with mandated.spawn("ingest", "-", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as feeder:
        feed(1)
        with mandated.serving():
            feed(2)
        feed(3)
        assert feeder.communicate()[0] == b"Stored 3 Triggers.\n"


def test_a_reader_that_hangs_up_stops_no_storing_and_hides_no_failure(tmp_path):
    mandated, (nobody, pipe) = Mandated(tmp_path), os.pipe()
    os.close(nobody)

    assert mandated.spawn("ingest", mandated.lines({}, request(1)), stdout=pipe, stderr=pipe).wait() == 1
    assert mandated.spawn("triggers", "--json", stdout=pipe).wait() == 0
    assert len(mandated.rows("triggers")) == 1
