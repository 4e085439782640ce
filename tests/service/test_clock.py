"""Steps of the host's clock."""

from datetime import datetime, timedelta

import anyio
import pytest

from eventlog.instants import after, seconds_between
from mandated.commands import control, requests
from mandated.home import clock
from mandated.home.folder import Home
from mandated.service.passes import running
from mandated.web import sessions
from tests.support.home import INBOX, Mandated, command_executor, message
from tests.support.world import OPERATOR, said

MINUTES, DAY, YEAR = 600, 86_400, 365 * 86_400
DONE = "call(tool='report', status='ready', summary='Done.')"


@pytest.fixture
def host(monkeypatch):
    """Set `host.off` to the seconds by which the host's clock is wrong."""

    class Host(datetime):
        off = 0

        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(seconds=cls.off)

    monkeypatch.setattr(clock, "datetime", Host)
    return Host


def times(mandated):
    return [event["at"] for event in mandated.rows("log")]


def test_event_times_never_go_back_from_one_process_to_the_next(tmp_path, database, host):
    mandated = Mandated(tmp_path, database + INBOX + command_executor(DONE, tmp_path))
    for number, host.off in enumerate([-MINUTES, MINUTES, -YEAR, 0, YEAR, 0]):
        mandated.run(message(number, number, "alice", "@agent fix it"))

    assert times(mandated) == sorted(times(mandated))
    assert {ticket["outcome"] for ticket in mandated.rows("tickets")} == {"completed"}
    mandated("verify", "--decisions")


def test_a_restore_writes_no_time_before_the_backups_last(tmp_path, host):
    mandated = Mandated(tmp_path)
    host.off = MINUTES
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    mandated("backup", tmp_path / "backup.db")
    host.off = 0
    mandated("restore", tmp_path / "backup.db")

    assert times(mandated) == sorted(times(mandated))


def test_the_log_follows_the_host_again_once_its_clock_is_right(tmp_path, host):
    mandated = Mandated(tmp_path)
    host.off = -YEAR
    mandated("pause")
    host.off = MINUTES
    before = clock.wall_clock()
    mandated("resume")

    assert before <= times(mandated)[-1] <= clock.wall_clock()


@pytest.mark.parametrize("step", [MINUTES, YEAR])
def test_a_turn_that_waits_for_a_burst_to_settle_starts_after_the_clock_went_back(tmp_path, host, step):
    mandated = Mandated(tmp_path, INBOX + command_executor(DONE, tmp_path))

    async def work(context):
        request = requests.Receive(source="inbox", arrivals=[said(1, "alice", "@agent go", settle=1)], person=OPERATOR)
        host.off = step
        await request.perform(context)
        host.off = 0
        with anyio.fail_after(60):
            async with running(context.writer, context.installation, patient=False) as service:
                await service.run_until_idle()

    with control.own_writer(Home(mandated.path)) as context:
        anyio.run(work, context)
    assert mandated.ticket()["outcome"] == "completed"
    assert times(mandated) == sorted(times(mandated))


def test_a_back_off_that_began_while_the_clock_was_ahead_ends(tmp_path, host):
    mandated, replies = Mandated(tmp_path), tmp_path / "home" / "inbox.replies.jsonl"
    replies.mkdir()
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    host.off = YEAR
    mandated.run()
    replies.rmdir()
    for host.off in (0, 60):
        mandated.run()

    assert [reply["state"] for reply in mandated.rows("replies")] == ["sent"]


def test_days_still_pass_after_the_log_has_seen_next_year(tmp_path, host):
    mandated = Mandated(tmp_path)
    for host.off, command in [(YEAR, "pause"), (0, "resume"), (2 * DAY, "pause")]:
        mandated(command)

    *_, first, second = times(mandated)
    assert DAY < seconds_between(first, second) < 2 * DAY


def test_a_session_outlives_a_step_back_and_still_expires(monkeypatch):
    now = clock.wall_clock()
    session = sessions.TokenSession(token="the token", expires_at=after(now, 14 * DAY))
    sealed = sessions.seal(session, "secret")

    monkeypatch.setattr(sessions, "wall_clock", lambda: after(now, -MINUTES))
    assert sessions.unseal(sealed, sessions.TokenSession, "secret") == session
    monkeypatch.setattr(sessions, "wall_clock", lambda: after(now, 15 * DAY))
    assert sessions.unseal(sealed, sessions.TokenSession, "secret") is None
