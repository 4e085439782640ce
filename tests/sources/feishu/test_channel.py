import time
import uuid
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from msgspec.structs import replace

from sources.feishu import channel
from sources.feishu.channel import MAX_CHARACTERS
from sources.port import Later, Outgoing, SourceError, Undeliverable
from tests.fakes.feishu.chats import ALICE, BOT, GROUP, now

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def unpaced(monkeypatch):
    """Only a burst needs the gaps between messages."""
    with monkeypatch.context() as patch:
        patch.setattr(channel, "_CHAT_GAP_SECONDS", 0)
        patch.setattr(channel, "_APP_GAP_SECONDS", 0)
        yield patch


def reply(asker, text="Done.", **fields):
    conversation = "direct" if asker.chat == ALICE.direct_chat else asker.root or asker.id
    defaults = {"queued_at": datetime.now(UTC), "in_reply_to": {"message_id": asker.id}}
    thread = f"chat:{asker.chat}/{conversation}"
    return Outgoing(
        key=str(uuid.uuid4()), ticket="T-1", thread=thread, purpose="result", text=text, **defaults | fields
    )


def hours_later(feishu, outgoing):
    feishu.uuids.clear()
    return replace(outgoing, maybe_sent=True, queued_at=outgoing.queued_at - timedelta(hours=2))


def texts(messages):
    return [each.text for each in messages]


async def test_replies_land_in_the_topic_of_the_request(feishu, source):
    request = feishu.say("fix it")
    await source.channel.send([reply(request, "On it.")])
    await source.channel.send([reply(feishu.say("how long?", topic_of=request), "Soon.")])
    assert texts(feishu.sent(topic_of=request)) == ["On it.", "Soon."]


async def test_a_request_that_quotes_a_message_is_answered_where_a_stop_reaches_it(feishu, source):
    report = feishu.say("login is broken")
    await source.channel.send([reply(feishu.say(BOT, " fix this", quoting=report))])
    assert feishu.say("停止", quoting=feishu.sent()[0]).root == report.id


async def test_a_direct_chat_gets_no_topic(feishu, source):
    request = feishu.say("fix it", chat=ALICE.direct_chat)
    await source.channel.send([reply(request)])
    await source.channel.send([reply(request, in_reply_to={})])
    assert [(each.chat, each.parent, each.topic) for each in feishu.sent()] == [
        (request.chat, request.id, None),
        (request.chat, None, None),
    ]


async def test_a_group_without_topics_gets_a_plain_reply(feishu, source):
    feishu.without_topics.add(GROUP)
    request = feishu.say("fix it")
    await source.channel.send([reply(request)])
    assert [(each.root, each.topic) for each in feishu.sent()] == [(request.id, None)]


async def test_a_reply_stays_in_the_topic_of_a_recalled_request(feishu, source):
    request = feishu.say("fix it")
    await source.channel.send([reply(request, "On it.")])
    feishu.recall(request)
    await source.channel.send([reply(request)])
    assert texts(feishu.sent(topic_of=request)) == ["On it.", "Done."]


async def test_a_reply_with_nothing_left_to_answer_goes_to_the_chat(feishu, source):
    await source.channel.send([reply(feishu.say("fix it", recalled=True))])
    assert [(each.chat, each.root) for each in feishu.sent()] == [(GROUP, None)]


async def test_a_reply_whose_answer_was_lost_is_not_doubled(feishu, source):
    outgoing = reply(feishu.say("fix it"))
    feishu.fail("/reply", None, 502, after_effect=True)
    with pytest.raises(SourceError, match="HTTP 502"):
        await source.channel.send([outgoing])
    await source.channel.send([replace(outgoing, maybe_sent=True)])
    assert texts(feishu.sent()) == ["Done."]


@pytest.mark.parametrize("where", ["topic", "no topics", "recalled", "direct", "filtered"])
async def test_once_the_key_has_expired_a_reply_is_looked_for_first(feishu, source, where):
    feishu.without_topics = {GROUP} if where == "no topics" else set()
    feishu.filtered_word = "Done" if where == "filtered" else None
    request = feishu.say("fix it", chat=ALICE.direct_chat if where == "direct" else GROUP, recalled=where == "recalled")
    outgoing = reply(request, "Done, <at> last. ")
    for attempt in (lambda: outgoing, lambda: hours_later(feishu, outgoing)):
        with pytest.raises(Undeliverable) if where == "filtered" else nullcontext():
            await source.channel.send([attempt()])
    assert len(feishu.sent()) == 1


async def test_the_same_words_from_others_elsewhere_or_earlier_are_not_taken_for_the_reply(feishu, source):
    request = feishu.say("fix it", created=now() - 10**8)
    feishu.say("Done.", sender=BOT, topic_of=request, created=now() - 10**7)
    feishu.say("Done.", topic_of=request)
    feishu.say("Done.", sender=BOT, topic_of=feishu.say("another request"))
    feishu.say("Done.", sender=BOT, quoting=feishu.say("a third"))
    await source.channel.send([hours_later(feishu, reply(request))])
    assert texts(feishu.sent(topic_of=request)) == ["Done.", "Done."]


@pytest.mark.parametrize("first_landed", [True, False])
async def test_a_reply_in_doubt_is_not_taken_for_the_one_before_it_with_the_same_words(
    feishu, open_source, first_landed
):
    request = feishu.say("fix it")
    first, second = reply(request), reply(request)
    if first_landed:
        await open_source().channel.send([first])
    restarted = open_source().channel
    for outgoing in (first, second, second):
        await restarted.send([hours_later(feishu, outgoing)])
    assert texts(feishu.sent()) == ["Done.", "Done."]


async def test_a_burst_stays_within_five_a_second(feishu, source, unpaced):
    unpaced.undo()
    request = feishu.say("fix it")
    async with anyio.create_task_group() as tasks:
        for number in range(6):
            tasks.start_soon(source.channel.send, [reply(request, str(number))])
    assert (len(feishu.sent()), feishu.refused) == (6, [])


@pytest.mark.parametrize(
    ("code", "status", "headers", "seconds"),
    [
        (99991400, 429, {"x-ogw-ratelimit-reset": "52"}, 52),
        (99991400, 400, {"x-ogw-ratelimit-reset": "soon"}, 1),
        (230020, 400, {}, 1),
        (230049, 400, {}, 1),
    ],
)
async def test_a_rate_limit_is_no_failure(feishu, source, code, status, headers, seconds):
    feishu.fail("/reply", code, status, headers)
    with pytest.raises(Later) as later:
        await source.channel.send([reply(feishu.say("fix it"))])
    assert later.value.seconds == seconds


async def test_a_token_is_kept_and_an_expired_one_replaced(feishu, source):
    request = feishu.say("fix it")
    await source.channel.send([reply(request), reply(request)])
    feishu.tokens.clear()
    await source.channel.send([reply(request)])
    assert len(feishu.sent()) == 3
    assert len([call for call in feishu.calls if "access_token" in call]) == 2


async def test_a_token_is_renewed_before_it_expires(feishu, source, monkeypatch):
    request = feishu.say("fix it")
    await source.channel.send([reply(request)])
    five_minutes_left = time.time() + 7200 - 300
    monkeypatch.setattr(time, "time", lambda: five_minutes_left)
    await source.channel.send([reply(request)])
    assert (len(feishu.tokens), feishu.refused) == (2, [])
    assert feishu.tokens.keys() <= set(source.secrets())


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ('<at user_id="all"></at> hi', '＜at user_id="all">＜/at> hi'),
        ("< AT\nid=all> @_all", "＜ AT\nid=all> ＠_all"),
        ("[docs](https://example.com/x) <b>now</b>", "[docs] (https://example.com/x) ＜b>now＜/b>"),
        ('List<int> if a < b, "é" \\n', 'List<int> if a < b, "é" \\n'),
    ],
)
async def test_an_agents_text_mentions_nobody_and_stays_text(feishu, source, text, sent):
    await source.channel.send([reply(feishu.say("fix it"), text)])
    assert texts(feishu.sent()) == [sent]


async def test_a_long_reply_is_cut_and_says_so(feishu, source):
    await source.channel.send([reply(feishu.say("fix it"), "\x01" * 100_000)])
    (sent,) = texts(feishu.sent())
    assert len(sent) <= MAX_CHARACTERS
    assert "cut here" in sent


async def test_a_reply_that_the_content_filter_refuses_is_replaced_by_a_pointer(feishu, source):
    feishu.filtered_word = "alice@example.com"
    with pytest.raises(Undeliverable, match="content filter"):
        await source.channel.send([reply(feishu.say("fix it"), "Wrote to alice@example.com")])
    assert texts(feishu.sent()) == [
        "Feishu's content filter refused my result about T-1. Operators find it in `mandated replies --json`."
    ]


async def test_a_refusal_says_what_to_do(feishu, source):
    feishu.fail("/reply", 99991672)
    with pytest.raises(SourceError, match="Grant the permission"):
        await source.channel.send([reply(feishu.say("fix it"))])
