from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from sources.feishu.cursor import ChatProgress, Cursor
from tests.fakes.feishu.chats import ALICE, BOT, GROUP, OTHER_GROUP, now
from tests.fakes.intake import listening, until

pytestmark = pytest.mark.anyio

HOUR = 3_600_000
DAY = 24 * HOUR
OFTEN = {"poll_seconds": 0.05, "connected_poll_seconds": 0.05}


def went_down(intake, ago):
    """A service that first started a year ago, and has been down for a while."""
    intake.stored_cursor = Cursor(now() - 365 * DAY, {GROUP: ChatProgress(now() - 365 * DAY, now() - ago)}).encode()


def thread(root):
    return f"chat:{root.chat}/{root.id}"


async def test_the_first_start_acts_on_nothing_older_than_itself(feishu, source, intake):
    root = feishu.say(BOT, " a second ago", created=now() - 1000)
    feishu.say(BOT, " in its topic", topic_of=root, created=now() - 5)
    feishu.recall(feishu.say("recalled", created=now() - 5))
    async with listening(source, intake):
        feishu.say("new")
        await until(lambda: intake.texts)
    assert intake.texts == ["new"]


async def test_a_restart_reads_the_gap_in_order_with_topics_and_pages(feishu, open_source, intake):
    async with listening(open_source(), intake):
        pass
    moment = now()
    roots = [feishu.say(f"root {number}", created=moment, live=False) for number in range(60)]
    replies = [feishu.say(f"reply {number}", topic_of=roots[3], created=moment + 1, live=False) for number in range(60)]
    feishu.say("the bot's own", sender=BOT, live=False)
    async with listening(open_source(), intake):
        assert intake.texts == [each.text for each in roots + replies]


async def test_a_gap_is_read_in_recent_topics_and_in_watched_ones_of_any_age(feishu, source, intake):
    recent, watched = feishu.say("recent", created=now() - DAY), feishu.say("watched", created=now() - 30 * DAY)
    feishu.say("long read", topic_of=watched, created=now() - 29 * DAY)
    feishu.say("in the recent one", topic_of=recent, created=now() - 2 * HOUR)
    feishu.say("in the watched one", topic_of=watched, created=now() - HOUR)
    intake.watch(thread(watched))
    went_down(intake, 3 * HOUR)
    async with listening(source, intake):
        assert intake.texts == ["in the recent one", "in the watched one"]


async def test_a_recall_during_a_gap_is_noticed(feishu, source, intake):
    request = feishu.say("fix it", created=now() - 30 * DAY, recalled=True)
    intake.watch(thread(request))
    went_down(intake, HOUR)
    async with listening(source, intake):
        assert [(each.notice, each.target) for each in intake.triggers.values()] == [("recalled", f"chat:{request.id}")]


async def test_polling_finds_what_no_event_brought_in_a_watched_topic(feishu, open_source, intake):
    root = feishu.say("old request", created=now() - 30 * DAY)
    intake.watch(thread(root))
    went_down(intake, 0)
    async with listening(open_source(**OFTEN), intake):
        feishu.say("first", topic_of=root, live=False)
        await until(lambda: intake.texts == ["first"])
        feishu.calls.clear()
        feishu.say("second", topic_of=root, live=False)
        await until(lambda: intake.texts == ["first", "second"])
    assert not [call for call in feishu.calls if root.id in call], "the topic's id is looked up once"


async def test_a_direct_chat_is_caught_up_once_it_has_been_watched(feishu, open_source, intake):
    async with listening(open_source(**OFTEN), intake):
        feishu.say("fix it", chat=ALICE.direct_chat)
        intake.watch("chat:oc_with_alice/direct")
        feishu.say("by polling", chat=ALICE.direct_chat, live=False)
        await until(lambda: len(intake.texts) == 2)
    intake.watching.clear()
    feishu.say("while down", chat=ALICE.direct_chat, live=False)
    async with listening(open_source(), intake):
        assert intake.texts == ["fix it", "by polling", "while down"]
    assert {(each.thread, each.addressed) for each in intake.triggers.values()} == {
        ("chat:oc_with_alice/direct", "direct")
    }


async def test_a_direct_chat_that_is_closed_to_the_bot_is_no_failure(feishu, source, intake):
    intake.watch("chat:oc_with_alice/direct")
    feishu.fail(ALICE.direct_chat, 230013)
    async with listening(source, intake):
        assert (feishu.refused, intake.failures) == ([230013], [])


async def test_a_group_added_later_has_a_first_start_of_its_own(feishu, open_source, intake):
    feishu.say("missed", created=now() - 1000)
    feishu.say("backlog", chat=OTHER_GROUP, created=now() - 1000)
    went_down(intake, HOUR)
    async with listening(open_source(chats=[GROUP, OTHER_GROUP]), intake):
        assert intake.texts == ["missed"]


@pytest.mark.parametrize("cursor", [None, "not a cursor"])
async def test_without_a_cursor_reading_goes_on_from_the_last_trigger(feishu, source, intake, cursor):
    feishu.say("before", created=now() - 2 * HOUR)
    feishu.say("after", created=now() - 1000)
    intake.stored_cursor, intake.last = cursor, datetime.now(UTC) - timedelta(hours=1)
    async with listening(source, intake):
        assert intake.texts == ["after"]


async def test_an_old_event_that_was_sent_again_does_not_move_the_start_back(feishu, source, intake):
    feishu.say("before", created=now() - 2 * HOUR)
    feishu.say("after", created=now() - 1000)
    intake.first, intake.last = datetime.now(UTC) - timedelta(hours=1), datetime.now(UTC) - timedelta(days=90)
    async with listening(source, intake):
        assert intake.texts == ["after"]


async def test_a_group_that_cannot_be_read_is_reported_keeps_its_place_and_holds_up_no_other(
    feishu, open_source, intake
):
    went_down(intake, 3 * HOUR)
    feishu.say("unreadable for now", created=now() - 2 * HOUR)
    del feishu.groups[GROUP]
    async with listening(open_source(chats=[GROUP, OTHER_GROUP], poll_seconds=0.05), intake, ready=False):
        await until(lambda: intake.failures)
        feishu.say("elsewhere", chat=OTHER_GROUP, live=False)
        await until(lambda: intake.texts == ["elsewhere"])
        assert not intake.healthy
        feishu.groups[GROUP] = "Team"
        await until(lambda: intake.healthy)
    assert intake.texts == ["elsewhere", "unreadable for now"]
    assert intake.failures[0].startswith(GROUP)
    assert intake.failures[0].endswith("(code 230002, log id 20260101-log). Add the bot to the chat.")


async def test_a_thread_that_is_made_up_or_gone_does_not_jam_its_group(feishu, source, intake):
    went_down(intake, HOUR)
    intake.watch(f"chat:{GROUP}/om_made_up")
    feishu.say("gone", topic_of=feishu.say("readable"))
    feishu.fail("container_id_type=thread", 230019)
    async with listening(source, intake):
        assert (intake.texts, intake.failures) == (["readable"], [])


async def test_a_topic_that_fails_for_a_moment_is_read_again(feishu, open_source, intake):
    went_down(intake, 3 * HOUR)
    feishu.say("reply", topic_of=feishu.say("root", created=now() - DAY), created=now() - HOUR)
    feishu.fail("container_id_type=thread", 1, 500)
    async with listening(open_source(**OFTEN), intake):
        assert (intake.texts, len(intake.failures)) == (["reply"], 1)


async def test_the_cursor_moves_only_with_what_was_stored(feishu, open_source, intake):
    async def full_disk():
        raise OSError("disk full")

    went_down(intake, 3 * HOUR)
    feishu.say("missed", created=now() - 2 * HOUR)
    intake.before_storing = full_disk
    async with listening(open_source(poll_seconds=0.05), intake, ready=False):
        await until(lambda: intake.failures)
        intake.before_storing = None
        await until(lambda: intake.healthy)
    assert intake.texts == ["missed"]
    assert msgspec.json.decode(intake.stored_cursor, type=Cursor).groups[GROUP].read > now() - HOUR


async def test_a_spent_quota_is_reported(feishu, source, intake):
    feishu.fail("GET .*/messages", 99991403, 429)
    async with listening(source, intake, ready=False):
        await until(lambda: intake.failures)
    assert "monthly quota" in intake.failures[0]


async def test_a_bad_entry_of_history_loses_no_other(feishu, source, intake):
    went_down(intake, HOUR)
    feishu.say("bad", id="not an id")
    feishu.say("good")
    async with listening(source, intake):
        assert intake.texts == ["good"]


async def test_the_backstory_is_the_root_and_its_topic(feishu, source):
    root = feishu.say("login is slow")
    feishu.say("on it", sender=BOT, topic_of=root)
    feishu.recall(feishu.say("my password", topic_of=root))
    feishu.say("since Monday", topic_of=root)
    feishu.say("another matter")
    assert [each.text for each in await source.backstory(thread(root))] == ["login is slow", "since Monday"]


async def test_the_backstory_of_a_direct_chat_is_its_latest_messages(feishu, source):
    for number in range(60):
        feishu.say(str(number), chat=ALICE.direct_chat)
    backstory = await source.backstory("chat:oc_with_alice/direct")
    assert [each.text for each in backstory] == [str(number) for number in range(10, 60)]


async def test_a_made_up_key_reads_no_other_chat(feishu, open_source):
    private = feishu.say("private", chat=OTHER_GROUP)
    assert await open_source(chats=[GROUP, OTHER_GROUP]).backstory(f"chat:{GROUP}/{private.id}") == []


async def test_the_past_comes_in_pages_and_goes_on_from_a_cursor(feishu, open_source):
    feishu.say("too old", created=now() - 10 * DAY)
    roots = [feishu.say(f"root {number}", created=now() - DAY + number) for number in range(70)]
    feishu.say("reply", topic_of=roots[0])
    feishu.say("elsewhere", chat=OTHER_GROUP)
    source, since = open_source(chats=[GROUP, OTHER_GROUP]), datetime.now(UTC) - timedelta(days=7)

    pages = [page async for page in source.past(since, None)]
    rest = [each.text async for arrivals, _ in source.past(since, pages[0][1]) for each in arrivals]

    texts = [root.text for root in roots]
    assert [[each.text for each in arrivals] for arrivals, _ in pages] == [
        [*texts[:50], "reply"],
        texts[50:],
        ["elsewhere"],
    ]
    assert rest == [*texts[49:], "elsewhere"]
