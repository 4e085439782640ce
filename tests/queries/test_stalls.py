"""Work that does not move shows in `status`, and can be given up."""

import signal
import sqlite3
from contextlib import closing

import anyio
import pytest

from eventlog import events
from mandated.commands import control, requests
from mandated.commands.responses import report_of_service
from mandated.home.folder import Home
from mandated.home.lock import try_lock
from mandated.service.passes import running
from sources.port import Later, SourceError, Undeliverable
from tests.support.home import INBOX, Mandated, command_executor, eventually, message
from tests.support.world import OPERATOR, notice

IMPATIENT = "[health]\nmax_lag_minutes = 0.000001\n"
REQUEST = message(1, 1, "alice", "@agent fix it")


def conditions(mandated):
    return [(each["kind"], each["subject"]) for each in mandated.one("status", status=None)["conditions"]]


def sql(mandated, statement):
    with closing(sqlite3.connect(mandated.path / "mandated.db", timeout=30)) as database, database:
        return database.execute(statement).fetchall()


def with_service(mandated, work):
    async def main():
        async with running(context.writer, context.installation, patient=False) as service:
            return await work(service)

    with control.own_writer(Home(mandated.path)) as context:
        return anyio.run(main)


def test_work_that_waits_for_long_without_a_service_shows(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX)
    mandated.ingest(REQUEST)
    assert conditions(mandated) == []
    mandated.configure(database + INBOX + IMPATIENT)
    assert conditions(mandated) == [("not_running", "service")]

    mandated.run()
    assert conditions(mandated) == []
    agent = command_executor("call(tool='report', status='ready', summary='Done.')", tmp_path)
    mandated.configure(database + INBOX + IMPATIENT + agent)
    assert conditions(mandated) == [("not_running", "service")]
    mandated.run()
    assert conditions(mandated) == []


def test_a_service_in_another_home_counts_as_running(tmp_path, postgres):
    mandated = Mandated(tmp_path, f'database = "{postgres}"\n' + INBOX + IMPATIENT)
    mandated.ingest(REQUEST)
    with try_lock(Home(mandated.path)):
        assert conditions(mandated) == []


def test_a_service_that_keeps_failing_or_does_not_answer_shows(tmp_path, monkeypatch):
    monkeypatch.setattr("mandated.commands.responses._REPORT_SECONDS", 2)
    mandated = Mandated(tmp_path)
    with mandated.serving() as served:
        sql(mandated, "ALTER TABLE triggers RENAME COLUMN rest TO gone")
        eventually(lambda: "a pass failed" in served.log.read_text())
        assert "triggers.rest" in report_of_service(Home(mandated.path))[0]["detail"]
        sql(mandated, "ALTER TABLE triggers RENAME COLUMN gone TO rest")
        eventually(lambda: not conditions(mandated))

        served.process.send_signal(signal.SIGSTOP)
        assert conditions(mandated) == [("service_failing", "service")]
        served.process.send_signal(signal.SIGCONT)


def test_replies_that_are_put_off_again_and_again_show(tmp_path, monkeypatch):
    monkeypatch.setattr("mandated.service.watchdog._CHECK_SECONDS", 0.05)
    mandated = Mandated(tmp_path, INBOX + IMPATIENT)
    mandated.ingest(REQUEST)

    async def rate_limited(replies):
        raise Later(3600)

    async def work(service):
        service.installation.sources["inbox"].channel.send = rate_limited
        await service.run_until_idle()
        with anyio.fail_after(40):
            while not (found := [each for each in service.conditions() if each.subject == "inbox"]):
                await anyio.sleep(0.05)
        return found

    [condition] = with_service(mandated, work)
    assert condition.kind == "delayed"
    assert condition.message.startswith("Replies to inbox: no progress for")


@pytest.fixture
def resolving(tmp_path):
    """T-1 has asked for a review thread to be resolved."""
    mandated = Mandated(tmp_path)
    mandated.run(REQUEST)

    def ask(state):
        state.run(event for event in [events.ResolveRequested(ticket="T-1", trigger="inbox:1")])

    with_service(mandated, lambda service: service.writer.submit(ask))
    return mandated


def fail_to_resolve(mandated, error):
    async def resolve(thread, facts):
        raise error

    async def work(service):
        service.installation.sources["inbox"].channel.resolve = resolve
        await service.run_until_idle()

    sql(mandated, "UPDATE attempts SET next_try = ''")
    with_service(mandated, work)


def withdrawn(mandated):
    return [event["data"]["withdrawn"] for event in mandated.rows("log", "--type", "resolve.ended")]


def test_a_resolution_that_can_never_be_done_ends(resolving):
    fail_to_resolve(resolving, Undeliverable("the review thread is gone"))

    assert withdrawn(resolving) == [True]


def test_a_resolution_that_keeps_failing_ends_once_its_ticket_has(resolving):
    for _ in range(3):
        fail_to_resolve(resolving, SourceError("it answered 502"))
    assert conditions(resolving) == [("stuck", "inbox")]
    assert "`mandated stop T-1`" in resolving("status", status=1).out

    def end(state):
        state.run(event for event in [events.TicketEnded(ticket="T-1", outcome="dropped")])

    with_service(resolving, lambda service: service.writer.submit(end))
    fail_to_resolve(resolving, SourceError("it answered 502"))
    assert (withdrawn(resolving), conditions(resolving)) == ([True], [])


def test_a_resolution_ends_when_its_source_leaves_the_configuration(resolving):
    resolving.configure('[sources.other]\nkind = "inbox"\n')
    resolving.run()

    assert withdrawn(resolving) == [True]


@pytest.mark.parametrize("name", ["inbox:1", "inbox:new"])
def test_every_list_finds_a_moved_thread_under_both_names(tmp_path, name):
    mandated = Mandated(tmp_path)
    mandated.run(REQUEST)
    moved = notice(2, "moved", "1", target="inbox:new")
    control.send(Home(mandated.path), requests.Receive(source="inbox", arrivals=[moved], person=OPERATOR))
    mandated.run(message(3, "new", "alice", "stop"))

    found = {
        each: len(mandated.rows(each, "--thread", name)) for each in ("replies", "triggers", "decisions", "tickets")
    }
    assert found == {"replies": 2, "triggers": 3, "decisions": 2, "tickets": 1}
