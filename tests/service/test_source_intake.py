import os
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from eventlog.arrivals import Arrival
from mandated.commands import control
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.service import source_intake
from mandated.service.source_intake import SourceIntake
from tests.support.home import INBOX, Mandated, command_executor, message

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def hooked(tmp_path, database):
    agent = command_executor('call(tool="report", status="ready", summary="Done.")', tmp_path)
    return Mandated(tmp_path, database + INBOX + 'token_env = "SECRET"\n' + agent)


def call(mandated, method, *arguments):
    home = Home(mandated.path)
    with control.own_writer(home) as context:
        intake = SourceIntake(context.writer, Installation(home, {**os.environ, "SECRET": "a-long-secret"}), "inbox")
        return anyio.run(getattr(intake, method), *arguments)


def arrival(key, **more):
    return Arrival(key=f"inbox:{key}", thread="inbox:1", scope="messages", **{"sent_at": LONG_AGO} | more)


def test_the_services_output_says_once_why_a_source_cannot_be_read(tmp_path, caplog):
    home = Home(Mandated(tmp_path, INBOX + 'token_env = "SECRET"\n').path)
    with control.own_writer(home) as context:
        intake = SourceIntake(context.writer, Installation(home, {"SECRET": "a-long-secret"}), "inbox")
        for _ in range(2):
            anyio.run(intake.failed, "a-long-secret is wrong")

    (line,) = caplog.messages
    assert (line.endswith("is wrong"), "a-long-secret" in line) == (True, False)


def test_lines_from_files_say_nothing_of_how_far_a_source_has_read(hooked, monkeypatch):
    monkeypatch.setattr(source_intake, "_TRIGGERS_AT_ONCE", 2)
    hooked.ingest(*(message(f"a{n}", 1, "bob", "hm", at="2001-01-01T00:00:00Z") for n in range(3)))
    assert (call(hooked, "last_received"), call(hooked, "first_received")) == (None, None)
    before = datetime.now(UTC)

    call(hooked, "receive", [arrival("polled"), arrival("undated", sent_at=None)])
    hooked.ingest(*(message(f"b{n}", 1, "bob", "hm", at="2002-01-01T00:00:00Z") for n in range(5)))

    assert call(hooked, "last_received") == LONG_AGO
    assert call(hooked, "first_received") >= before


def test_a_copy_under_another_key_is_a_duplicate_unless_it_is_too_old(hooked):
    later = LONG_AGO + timedelta(seconds=1)
    copies = [arrival(n, same_as={"inbox:first": earliest}) for n, earliest in enumerate([None, LONG_AGO, later])]

    receipt = call(hooked, "receive", [arrival("first"), *copies])

    assert receipt.duplicates == 2
    assert [row["key"] for row in hooked.rows("triggers")] == ["inbox:first", "inbox:2"]


def test_a_thread_whose_ticket_ended_long_ago_is_watched_when_it_changes(hooked, monkeypatch):
    monkeypatch.setattr(source_intake, "_WATCHED_AFTER_THE_END", -1)
    hooked.run(message(1, 1, "alice", "@agent fix this", at=LONG_AGO.isoformat()), message(2, 2, "bob", "hm"))
    assert call(hooked, "watched") == []

    (watched,) = call(hooked, "watched", ["inbox:1", "inbox:2", "inbox:3"])

    assert (watched.thread, watched.live, watched.first_sent) == ("inbox:1", False, LONG_AGO)


def test_a_secret_in_the_opening_post_is_not_stored(hooked):
    post = arrival("post", text="The key is a-long-secret", opening=True)

    call(hooked, "receive", [arrival("request", sender="alice", addressed="mention", opening_post=post)])

    with Home(hooked.path).snapshot() as state:
        stored = state.text(state.triggers["inbox:request"].opening_post.text.id)
    assert stored.startswith("The key is")
    assert "a-long-secret" not in stored


def test_a_source_can_ask_how_messages_would_fare(hooked):
    messages = [arrival(name, sender=name, addressed="mention") for name in ("alice", "bob")]
    hooked.run(message(1, 2, "alice", "@agent fix this"))
    assert call(hooked, "standing", messages) == ["listed", "ignored"]

    hooked.run(message(2, 1, "alice", "@agent fix this"))
    assert call(hooked, "standing", messages) == ["listed", "admitted"]
