"""The store's contract, on every database."""

import pytest
import sqlalchemy as sa

from eventlog import codec, events
from eventlog.chain import GENESIS, link
from eventlog.database import backend
from eventlog.schema import events as table
from eventlog.schema import texts
from eventlog.store import Appender, Log
from eventlog.texts import Text, digest_of
from mandated.home.folder import Home
from mandated.home.lock import locked, try_lock
from projections.folds.registry import FOLDS
from tests.support.home import INBOX, Mandated
from tests.support.world import NOON


@pytest.fixture
def home(tmp_path, database):
    home = Home(Mandated(tmp_path, database + INBOX, policy=None).path)
    yield home
    home.close()


@pytest.fixture
def connection(home):
    with locked(home) as connection:
        yield connection


def append(connection, *keys, text="hello", at=NOON):
    with connection.begin():
        appender = Appender(connection)
        for key in keys:
            kept = appender.keep(text)
            event = events.TriggerReceived(trigger=key, thread="inbox:1", scope="s", sender_kind="person", text=kept)
            appender.append(event, at)
        appender.flush()


def test_positions_have_no_gaps_and_each_hash_covers_the_one_before(connection):
    append(connection, "inbox:1", "inbox:2")
    append(connection, "inbox:3")

    rows, previous = Log(connection).page(0), GENESIS
    assert [row[0] for row in rows] == [1, 2, 3]
    for *covered, hash, _ in rows:
        assert hash == link(previous, *covered)
        previous = hash
    assert Log(connection).head() == (3, previous)


def test_a_trigger_key_is_unique_in_the_database_and_its_transaction_leaves_nothing(connection):
    append(connection, "inbox:1")

    with pytest.raises(sa.exc.IntegrityError):
        append(connection, "inbox:2", "inbox:1")

    assert Log(connection).head().position == 1
    assert list(Log(connection).texts(range(1, 9))) == [1]


def test_the_database_refuses_to_change_the_log(connection):
    append(connection, "inbox:1")
    wholesale = {
        "sqlite": "INSERT OR REPLACE INTO events SELECT position, type, 2, at, data, hash, subject FROM events",
        "postgresql": "TRUNCATE events",
    }

    for statement in (table.update().values(at="x"), table.delete(), sa.text(wholesale[connection.dialect.name])):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"), connection.begin():
            connection.execute(statement)


def test_a_text_is_kept_whole_beside_the_log_under_a_salted_digest(connection):
    text = "登录\0 \\000 🐢"
    append(connection, "inbox:1", "inbox:2", text=text)
    log = Log(connection)

    first, second = (log.read(position).event.text for position in (1, 2))
    assert log.texts([first.id]) == {first.id: text}
    assert first.digest == digest_of(*log.salted_texts([first.id])[first.id]) != second.digest
    assert "登录".encode() not in log.row(1)[4]
    in_sql = connection.scalar(sa.select(backend(connection).as_text(texts.c.body)).limit(1))
    assert in_sql.replace("\ufffd", "\0") == text


def test_the_id_of_an_erased_text_is_never_given_again(connection):
    append(connection, "inbox:1")
    with connection.begin():
        Log(connection).erase([1])
    assert backend(connection).scrub(connection, texts)
    append(connection, "inbox:2")

    assert Log(connection).texts([1, 2]) == {2: "hello"}


def test_events_are_found_by_subject_and_by_time(connection):
    append(connection, "inbox:1", at="2026-03-01T00:00:00.000000Z")
    append(connection, "inbox:2", "inbox:3", at="2026-03-03T00:00:00.000000Z")
    log = Log(connection)

    assert [each.position for each in log.about("inbox:3", "inbox:1")] == [1, 3]
    assert [log.position_at(f"2026-{day}T00:00:00.000000Z") for day in ("02-28", "03-02", "03-03")] == [0, 1, 3]


def test_a_reader_sees_one_moment_while_the_writer_goes_on(home, connection):
    append(connection, "inbox:1")
    with home.log() as log:
        assert log.head().position == 1
        append(connection, "inbox:2")
        assert log.head().position == 1


def test_there_is_one_writer_until_it_lets_go(home):
    with try_lock(home) as first, try_lock(home) as second:
        assert first is not None
        assert second is None
    with locked(home) as third:
        append(third, "inbox:1")


@pytest.mark.parametrize(
    ("type", "version", "data", "cause"),
    [
        ("ticket.cloned", 1, b"{}", "unknown to this release"),
        ("ticket.ended", 2, b"{}", "unknown to this release"),
        ("ticket.ended", 1, b'{"ticket":"T-1"}', "outcome"),
        ("ticket.ended", 1, b'{"ticket":"T-1","outcome":"merged","extra":1}', "extra"),
    ],
)
def test_an_event_that_cannot_be_read_is_an_error_that_names_it(type, version, data, cause):
    with pytest.raises(codec.UnreadableEvent, match=f"event 7 .*{cause}"):
        codec.decode(7, type, version, data)


def test_every_event_has_a_fold():
    assert set(FOLDS) == set(codec.EVENT_TYPES.values())


def test_texts_are_found_at_any_depth_of_an_event():
    one, two = Text(1, "a"), Text(2, "b")
    reply = events.ReplyQueued(thread="t", purpose="result", parts=("Done.", one, two))
    stop = events.TicketEnded(ticket="T-1", outcome="stopped", by=events.Actor(actor="root", reason=two))

    assert (codec.texts_in(reply), codec.texts_in(stop)) == ([one, two], [two])
