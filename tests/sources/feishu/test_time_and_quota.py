"""Wrong clocks, backlogs under rate limits, and what an idle Source costs."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from msgspec.structs import replace

from sources.feishu import clock
from sources.port import Outgoing, SourceError
from tests.fakes.feishu.chats import ALICE, APP_ID, BOT, GROUP, Account, now, text
from tests.fakes.feishu.server import Refusal
from tests.fakes.intake import listening, until
from tests.support.network import HOST, endless, forward_proxy, web_server

pytestmark = pytest.mark.anyio

MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EITHER_WAY = pytest.mark.parametrize("skew", [-10 * MINUTE, 10 * MINUTE], ids=["host ahead", "host behind"])


def cursor_of_0_1(read):
    began = now() - 365 * DAY
    return json.dumps({"began": began, "groups": {GROUP: {"began": began, "read": read}}, "direct": {}})


def step_the_clock(monkeypatch, by):
    monkeypatch.setattr(clock, "host_now", lambda: now() + by)


def polls(feishu):
    return sum("container_id_type=chat" in call for call in feishu.calls)


@EITHER_WAY
async def test_a_wrong_clock_at_the_first_start_loses_nothing_and_serves_nothing_old(feishu, open_source, intake, skew):
    feishu.skew = skew
    feishu.say("before the first start", created=now() + skew - MINUTE)
    async with listening(open_source(), intake):
        feishu.say("live")
        await until(lambda: feishu.link.acks)
    feishu.say("while down", live=False)
    async with listening(open_source(), intake):
        assert intake.texts == ["live", "while down"]


@pytest.mark.parametrize("step", [-DAY, DAY])
async def test_a_step_of_the_clock_loses_nothing(feishu, source, intake, monkeypatch, step):
    async with listening(source, intake):
        step_the_clock(monkeypatch, step)
        for number in (1, 2):
            feishu.say(f"lost {number}", live=False)
            feishu.link.drop()
            await until(lambda: len(intake.texts) == number and intake.healthy)  # noqa: B023
    assert abs(json.loads(intake.stored_cursor)["groups"][GROUP]["read"] - now()) < HOUR


async def test_a_cursor_that_was_stored_by_a_fast_clock_is_corrected(feishu, source, intake):
    feishu.skew, intake.stored_cursor = -30 * MINUTE, cursor_of_0_1(now() - HOUR)
    feishu.say("long read", created=now() - 3 * HOUR)
    feishu.say("while down", created=now() - 80 * MINUTE)
    async with listening(source, intake):
        assert intake.texts == ["while down"]


async def test_a_direct_chat_is_read_from_when_it_was_watched_by_feishus_clock(feishu, source, intake):
    feishu.skew, intake.stored_cursor = -30 * MINUTE, cursor_of_0_1(now())
    intake.watch("chat:oc_with_alice/direct")
    feishu.say("停止", chat=ALICE.direct_chat)
    async with listening(source, intake):
        assert intake.texts == ["停止"]


async def test_a_first_start_that_could_not_reach_feishu_still_counts(feishu, open_source, intake):
    feishu.say("before", created=now() - MINUTE)
    async with listening(open_source({"FEISHU_SECRET": "wrong"}), intake, ready=False):
        await until(lambda: intake.stored_cursor)
    await anyio.sleep(0.01)
    feishu.say("after")
    await anyio.sleep(0.01)
    async with listening(open_source(), intake):
        assert intake.texts == ["after"]


def reply_to(request, queued_at):
    thread = f"chat:{GROUP}/{request.id}"
    return Outgoing(
        key=str(uuid.uuid4()), ticket="T-1", thread=thread, purpose="result", text="Done.", queued_at=queued_at
    )


async def test_a_reply_whose_key_has_expired_is_found_although_the_clock_is_ahead(feishu, open_source):
    feishu.skew = -10 * MINUTE
    request = feishu.say("fix it", created=now() - DAY)
    feishu.say("Done.", sender=BOT, topic_of=request, created=now() + feishu.skew - 2 * HOUR)
    reply = replace(reply_to(request, datetime.now(UTC) - timedelta(hours=2)), maybe_sent=True)
    await open_source().channel.send([reply])
    assert len(feishu.sent()) == 1


async def test_a_reply_is_not_repeated_after_the_clock_stepped_back(feishu, source):
    reply = reply_to(feishu.say("fix it"), datetime.now(UTC))
    feishu.fail("/reply", None, 502, after_effect=True)
    with pytest.raises(SourceError):
        await source.channel.send([reply])
    # Two hours pass for Feishu and none for this machine.
    feishu.skew = 2 * HOUR
    feishu.uuids.clear()
    await source.backstory(reply.thread)
    await source.channel.send([replace(reply, maybe_sent=True)])
    assert len(feishu.sent()) == 1


def backlog(feishu, intake, topics=30):
    """A day's topics, and after them a stop in a live Ticket's old topic. Returns the backlog's texts."""
    intake.stored_cursor = cursor_of_0_1(now() - DAY)
    request = feishu.say("fix it", created=now() - 30 * DAY)
    intake.watch(f"chat:{GROUP}/{request.id}")
    for number in range(topics):
        root = feishu.say(f"root {number}", created=now() - 10 * HOUR + number * MINUTE)
        feishu.say(f"reply {number}", topic_of=root, created=root.created + 1)
    feishu.say("停止", topic_of=request, created=now() - HOUR)
    feishu.say("stop", root=request.id, created=now() - HOUR)
    return {f"{kind} {number}" for kind in ("root", "reply") for number in range(topics)}


def allow(feishu, calls, refusal):
    """History takes this many more calls."""
    left = iter(range(calls))

    def count(call):
        if "/messages" in call and next(left, None) is None:
            raise refusal

    feishu.before_call = count


@pytest.mark.parametrize(
    "refusal",
    [Refusal(99991400, 429, {"x-ogw-ratelimit-reset": "3600"}), Refusal(99991403, 429), Refusal(None, 502)],
    ids=["rate limit", "quota", "outage"],
)
async def test_a_backlog_keeps_its_progress_over_restarts_and_stops_come_first(feishu, open_source, intake, refusal):
    texts, known = backlog(feishu, intake), []
    while not texts.issubset(intake.texts):
        allow(feishu, 12, refusal)
        feishu.refused.clear()
        before = len(intake.texts)
        async with listening(open_source(), intake, ready=False):
            await until(lambda: intake.healthy or (feishu.refused and len(intake.texts) > before))  # noqa: B023
            await anyio.sleep(0.05)
        known.append(set(intake.texts))
    assert known[0] >= {"停止", "stop"}
    assert known[-1] == texts | {"停止", "stop"}
    assert 2 < len(known) <= 5


async def test_live_tickets_threads_are_read_before_those_of_ended_ones(feishu, source, intake):
    backlog(feishu, intake, topics=0)
    for _ in range(10):
        ended = feishu.say("done long ago", created=now() - 10 * DAY)
        intake.watch(f"chat:{GROUP}/{ended.id}", live=False)
    allow(feishu, 2, Refusal(99991403, 429))
    async with listening(source, intake, ready=False):
        await until(lambda: intake.failures)
    assert intake.texts == ["停止"]


async def test_what_came_during_an_interrupted_backlog_is_read_too(feishu, open_source, intake):
    texts = backlog(feishu, intake)
    allow(feishu, 12, Refusal(99991403, 429))
    async with listening(open_source(), intake, ready=False):
        await until(lambda: intake.failures)
    done = next(each for each in feishu.messages.values() if each.text == "root 0")
    feishu.say("in a topic that was done", topic_of=done, live=False)
    feishu.before_call = lambda call: None
    async with listening(open_source(), intake):
        assert set(intake.texts) == texts | {"停止", "stop", "in a topic that was done"}


async def test_failures_within_one_run_read_no_topic_twice(feishu, open_source, intake):
    texts, topics_read = backlog(feishu, intake), []

    def fail_now_and_then(call):
        if "/messages" in call and len(feishu.calls) % 4 == 0:
            raise Refusal(None, 502)
        if "container_id_type=thread" in call and not intake.catch_ups:
            topics_read.append(call)

    feishu.before_call = fail_now_and_then
    # With callbacks, because a connection that opens after the first poll rightly starts the reading again.
    source = open_source(events="callback", verification_token_env="FEISHU_TOKEN", poll_seconds=0.01)
    async with listening(source, intake):
        assert set(intake.texts) >= texts
    assert feishu.refused
    assert len(topics_read) == len(set(topics_read)) == 31


async def test_a_healthy_connection_is_polled_only_after_a_gap(feishu, open_source, intake):
    feishu.link.timing["PingInterval"] = 0.2
    async with listening(open_source(poll_seconds=0.01), intake):
        feishu.calls.clear()
        await until(lambda: feishu.link.pings >= 3)
        assert feishu.calls == []
        feishu.link.drop()
        await until(lambda: polls(feishu))


async def test_a_connection_that_loses_events_is_polled_more_often(feishu, open_source, intake):
    async with listening(open_source(poll_seconds=0.01, connected_poll_seconds=1), intake):
        feishu.say("taken by another program", live=False)
        await until(lambda: intake.texts)
        feishu.calls.clear()
        await until(lambda: polls(feishu) >= 30)


async def test_callbacks_are_polled_every_poll_seconds(feishu, open_source, intake):
    async with listening(
        open_source(events="callback", verification_token_env="FEISHU_TOKEN", poll_seconds=0.01), intake
    ):
        await until(lambda: polls(feishu) >= 3)


async def test_a_direct_chat_that_wrote_once_is_read_after_a_gap(feishu, open_source, intake):
    async with listening(open_source(), intake):
        feishu.say("hello", chat=ALICE.direct_chat)
        await until(lambda: intake.texts)
    feishu.say("fix it", chat=ALICE.direct_chat, live=False)
    async with listening(open_source(), intake):
        assert intake.texts == ["hello", "fix it"]


async def test_a_recall_that_overtakes_a_direct_message_follows_it_again(feishu, source, intake):
    async def watch():
        if feishu.link.acks:
            intake.watch("chat:oc_with_alice/direct")

    async with listening(source, intake):
        request = text("fix it", chat=ALICE.direct_chat)
        feishu.link.push(request.recall_event())
        await until(lambda: feishu.link.acks)
        intake.before_storing = watch
        feishu.link.push(request.event())
        await until(lambda: len(feishu.link.acks) == 2)
    assert [each.notice for each in intake.triggers.values()] == [None, "recalled"]


async def test_a_mention_by_app_id_is_addressed(open_source):
    by_app_id, other = text(Account(APP_ID, BOT.name), " fix it"), text(Account("cli_other", "Other"), " fix it")
    in_object = by_app_id.event()
    in_object["event"]["message"]["mentions"][0]["id"] = {"app_id": APP_ID}
    post = text("")
    post.kind, post.content = "post", {"content": [[{"tag": "at", "user_id": APP_ID}]]}
    lines = [by_app_id.item(), by_app_id.event(), in_object, post.event(), other.item()]
    source = open_source(bot=BOT.open_id)
    assert [source.read(json.dumps(line).encode())[0].addressed for line in lines] == ["mention"] * 4 + [None]


async def test_the_backstory_says_when_a_message_was_edited(feishu, source):
    root = feishu.say("<!-- plain -->", edited=1_700_000_000_000)
    feishu.say("as written", topic_of=root)
    backstory = await source.backstory(f"chat:{GROUP}/{root.id}")
    assert [(each.edited_at, each.plain) for each in backstory] == [
        (datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC), True),
        (None, True),
    ]


@pytest.mark.parametrize("kind", ["http", "socks5"])
async def test_the_long_connection_uses_the_proxy_and_loopback_does_not(feishu, source, intake, monkeypatch, kind):
    feishu.link.url = feishu.link.url.replace("127.0.0.1", HOST)
    with forward_proxy() as (proxy, asked):
        monkeypatch.setenv("http_proxy", f"{kind}://{proxy}")
        monkeypatch.setenv("no_proxy", "")
        async with listening(source, intake):
            assert asked == [HOST]


async def test_an_answer_that_never_ends_is_reported(open_source, intake, monkeypatch):
    monkeypatch.setattr("sources.feishu.api._REQUEST_SECONDS", 0.2)
    with web_server(endless) as port:
        async with listening(open_source(api_url=f"http://127.0.0.1:{port}"), intake, ready=False):
            await until(lambda: intake.failures)
    assert "took more than 0.2 s" in intake.failures[0]
