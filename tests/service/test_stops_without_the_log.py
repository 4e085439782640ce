"""A stop while the log cannot be written, with the real service and real processes."""

import os
import resource
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import anyio
import anyio.to_thread
import psycopg
import pytest

from mandated.commands import control, requests
from mandated.home.folder import Home
from mandated.service.passes import running
from tests.fakes.github.server import TOKEN, FakeGitHub
from tests.journeys.test_service import ENV, HANG, HOOKED, agent_pid, client, is_alive
from tests.support.home import Mandated, command_executor, eventually, message
from tests.support.world import OPERATOR

UNLIMITED = resource.RLIM_INFINITY


@contextmanager
def full_disk(mandated, served):
    """No file can take another byte."""
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (0, UNLIMITED))
    yield
    if served.process.poll() is None:
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (UNLIMITED, UNLIMITED))


@contextmanager
def locked(mandated, served=None):
    if url := mandated.env.get("POSTGRES"):
        with psycopg.connect(url) as other:
            other.execute("LOCK TABLE events IN EXCLUSIVE MODE")
            yield
    else:
        with closing(sqlite3.connect(mandated.path / "mandated.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


def install(folder, postgres=None, agent=HANG):
    config = (f'database = "{postgres}"\n' if postgres else "") + HOOKED + command_executor(agent, folder)
    mandated = Mandated(folder, config, env=ENV | {"POSTGRES": postgres or ""})
    mandated.token = mandated("token", "create", "mei", "--role", "operator").out.strip()
    mandated.ingest(message(1, 1, "alice", "@agent fix it"))
    return mandated


def conditions(mandated):
    return [condition["kind"] for condition in mandated.one("status", status=None)["conditions"]]


def assert_stopped_after_one_turn(mandated):
    eventually(lambda: mandated.ticket()["outcome"] == "stopped")
    assert len(mandated.rows("log", "--type", "turn.started")) == 1
    eventually(lambda: not conditions(mandated))
    mandated("verify", "--decisions")


@pytest.mark.parametrize(("failure", "on_server"), [(full_disk, False), (locked, False), (locked, True)])
def test_a_stop_ends_the_agent_and_is_recorded_when_writing_works_again(tmp_path, request, failure, on_server):
    mandated = install(tmp_path, request.getfixturevalue("postgres") if on_server else None)
    with mandated.serving() as served, client(served, mandated.token) as http:
        pid = agent_pid(tmp_path)
        with failure(mandated, served):
            told = mandated("stop", "t-1", "--reason", "wrong repository", status=1).err
            assert "T-1's work has been ended, but the stop is not recorded yet" in told
            eventually(lambda: not is_alive(pid))
            assert http.get("/healthz").status_code == 503
            assert http.get("/api/tickets/T-1").json()["outcome"] is None
            assert conditions(mandated) == ["stop_unrecorded", "log_unwritable"]
            assert len(http.get("/api/status").json()["conditions"]) == 2
        assert_stopped_after_one_turn(mandated)
        assert http.get("/healthz").status_code == 200
    assert "wrong repository" in mandated("why", "T-1").out


def test_a_stop_that_is_not_recorded_outlives_the_service(tmp_path):
    mandated = install(tmp_path)
    with mandated.serving() as served, client(served, mandated.token) as http:
        agent_pid(tmp_path)
        with full_disk(mandated, served):
            answer = http.post("/api/tickets/T-1/stop")
            served.kill()
    assert (answer.status_code, "It is saved" in answer.json()["error"]) == (503, True)
    mandated.run()

    assert_stopped_after_one_turn(mandated)
    assert mandated.rows("log", "--type", "ticket.ended")[0]["data"]["by"]["actor"] == "mei"


@pytest.mark.parametrize("failure", [full_disk, locked])
def test_only_a_listed_persons_stop_message_ends_the_agent(tmp_path, failure):
    mandated = install(tmp_path)
    with mandated.serving() as served, client(served) as http, ThreadPoolExecutor() as senders:
        pid = agent_pid(tmp_path)
        others = [message(2, 1, "mallory", "stop"), message(3, 1, "alice", "stop T-7"), message(1, 1, "alice", "stop")]
        with failure(mandated, served):
            senders.submit(http.post, "/hooks/inbox", json=others)
            eventually(lambda: conditions(mandated) == ["log_unwritable"])
            assert is_alive(pid)
            senders.submit(http.post, "/hooks/inbox", json=message(4, 1, "alice", "stop"))
            eventually(lambda: not is_alive(pid))
        assert_stopped_after_one_turn(mandated)
    assert [decision["trigger"] for decision in mandated.rows("decisions", "--outcome", "stop")] == ["inbox:4"]


def test_polling_hears_a_stop_message_while_another_program_holds_the_lock(tmp_path):
    with FakeGitHub(tmp_path / "github") as github:
        shop = github.create_repository("acme/shop")
        source = '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\ntoken_env = "GH_TOKEN"\n'
        source += f'api_url = "{github.api_url}"\npoll_seconds = 0.2\nsettle_seconds = 0\n'
        config, policy = source + command_executor(HANG, tmp_path), '[sources.gh]\nallow = ["alice"]'
        mandated = Mandated(tmp_path, config, policy, {"GH_TOKEN": TOKEN})
        with mandated.serving():
            eventually(lambda: mandated.one("status", status=None)["sources"][0]["caught_up_at"])
            issue = github.open_issue(shop, "alice", "Login", "@agent fix it")
            pid = agent_pid(tmp_path)
            with locked(mandated):
                eventually(lambda: "log_unwritable" in conditions(mandated))
                github.comment(issue, "alice", "stop")
                eventually(lambda: not is_alive(pid), 20)
            assert_stopped_after_one_turn(mandated)


def test_a_stop_reaches_a_service_whose_configuration_is_broken_and_whose_log_is_gone(tmp_path):
    mandated = install(tmp_path)
    config, log = mandated.path / "mandated.toml", mandated.path / "mandated.db"
    with mandated.serving() as served, client(served) as http:
        pid, good = agent_pid(tmp_path), config.read_text()
        config.write_text("[[[")
        mandated("pause")
        log.rename(tmp_path / "away")
        assert "No such file" in mandated("stop", "T-1", status=1).err
        eventually(lambda: not is_alive(pid))
        assert http.get("/healthz").status_code == 503
        (tmp_path / "away").rename(log)
        config.write_text(good)
        mandated("resume")
        assert_stopped_after_one_turn(mandated)


def test_a_stop_without_a_service_is_saved_if_it_cannot_be_recorded(tmp_path):
    mandated = Mandated(tmp_path, HOOKED)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    mandated.configure("[[[")
    assert "It is saved" in mandated("stop", "T-1", status=1).err
    mandated("stop", "T-2", status=1)
    mandated.configure(HOOKED + command_executor("", tmp_path))
    mandated.run(message(2, 2, "carol", "@agent a Ticket that nobody meant to stop"))

    assert [(ticket["outcome"], ticket["phase"]) for ticket in mandated.rows("tickets")] == [
        ("stopped", "ended"),
        (None, "idle"),
    ]
    assert [event["data"]["ticket"] for event in mandated.rows("log", "--type", "turn.started")] == ["T-2"]
    assert not list(mandated.path.glob("pending-stop*"))


def test_the_api_stops_an_agent_while_the_database_server_hangs(tmp_path, postgres):
    mandated = install(tmp_path, postgres)
    with mandated.serving() as served, client(served, mandated.token) as http:
        pid = agent_pid(tmp_path)
        assert http.get("/api/whoami").is_success
        with psycopg.connect(postgres) as admin:
            ours = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
            sessions = [row[0] for row in admin.execute(f"SELECT pid FROM pg_stat_activity WHERE {ours}")]
        try:
            for session in sessions:
                os.kill(session, signal.SIGSTOP)
            assert "work has been ended" in http.post("/api/tickets/T-1/stop").json()["error"]
            eventually(lambda: not is_alive(pid))
            assert http.get("/healthz").status_code == 503
        finally:
            for session in sessions:
                os.kill(session, signal.SIGCONT)
        assert_stopped_after_one_turn(mandated)


def test_a_ticket_that_is_stopped_while_the_database_server_is_down_does_not_come_back(
    tmp_path, postgres, postgres_server
):
    mandated = install(tmp_path, postgres)
    with mandated.serving() as served, client(served, mandated.token) as http:
        pid = agent_pid(tmp_path)
        assert http.get("/api/whoami").is_success
        postgres_server.crash()
        try:
            eventually(lambda: not is_alive(pid) and "cut off" in served.log.read_text())
            assert "It is saved" in http.post("/api/tickets/T-1/stop").json()["error"]
            assert "It is saved" in mandated("stop", "T-1", status=1).err
        finally:
            postgres_server.start()
        assert_stopped_after_one_turn(mandated)


def test_a_stop_ends_the_agent_during_a_long_step_of_maintenance_and_a_pause(tmp_path):
    mandated, began, may_end = install(tmp_path), threading.Event(), threading.Event()

    def long_step(connection):
        began.set()
        may_end.wait(60)

    async def work(context):
        async with (
            running(context.writer, context.installation, patient=True) as service,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(service.run_until_idle)
            pid = await anyio.to_thread.run_sync(agent_pid, tmp_path)
            await requests.SetPaused(paused=True, person=OPERATOR).perform(context)
            tasks.start_soon(context.writer.alone, long_step)
            await anyio.to_thread.run_sync(began.wait)
            tasks.start_soon(requests.Stop(ticket="T-1", person=OPERATOR).perform, context)
            await anyio.to_thread.run_sync(eventually, lambda: not is_alive(pid))
            may_end.set()

    with control.own_writer(Home(mandated.path)) as context:
        anyio.run(work, context)
    assert mandated.ticket()["outcome"] == "stopped"


def test_a_report_made_while_the_disk_is_full_is_kept(tmp_path):
    agent = HANG.partition("time.sleep")[0] + "while not os.path.exists(sys.argv[0] + '.go'): time.sleep(0.05)\n"
    mandated = install(tmp_path, agent=agent + "call(tool='report', status='ready', summary='Done.')")
    with mandated.serving() as served:
        agent_pid(tmp_path)
        eventually(lambda: not mandated.rows("replies", "--state", "waiting"))
        # The transcript is short, so only the database is past this size.
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (8_000, UNLIMITED))
        (tmp_path / "agent.py.go").touch()
        eventually(lambda: conditions(mandated) == ["log_unwritable"])
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (UNLIMITED, UNLIMITED))
        eventually(lambda: mandated.ticket()["outcome"] == "completed")


@pytest.mark.parametrize("writable", [True, False])
def test_a_stop_ends_a_publish_before_its_push(tmp_path, writable):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path / "shop", *arguments], text=True)

    (tmp_path / "shop").mkdir()
    git("init", "-q")
    git("-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qm", "Begin", "--allow-empty")
    # Publishing starts with `git status` in the agent's clone, which waits here until it is ended.
    agent = f"""
import subprocess
subprocess.run("touch fix && git add . && git commit -qm Fix", shell=True)
subprocess.run("mv .git/index {tmp_path} && mkfifo .git/index", shell=True)
call(tool="report", status="ready", summary="Fixed.", pull_request={{"title": "Fix", "body": ""}})
"""
    mandated = Mandated(tmp_path, HOOKED + f'repository = "{tmp_path}/shop"\n' + command_executor(agent, tmp_path))
    mandated.ingest(message(1, 1, "alice", "@agent fix it"))
    with mandated.serving() as served:
        eventually(lambda: mandated.rows("log", "--type", "turn.ended"))
        [index] = mandated.path.glob("workspaces/**/.git/index")

        def writing_end():
            """There is one only while git is reading."""
            try:
                return os.open(index, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:
                return None

        pipe = eventually(writing_end)
        if writable:
            mandated.ingest(message(2, 1, "alice", "stop"))
        else:
            with full_disk(mandated, served):
                mandated("stop", "T-1", status=1)
        eventually(lambda: not writing_end())
        os.close(pipe)
        assert_stopped_after_one_turn(mandated)
    assert "T-1" not in git("branch")
