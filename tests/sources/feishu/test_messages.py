import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput
from sources.feishu.settings import FeishuSettings
from tests.fakes.feishu.chats import (
    ALERTS,
    ALICE,
    APP_ID,
    BOB,
    BOT,
    GROUP,
    OTHER_GROUP,
    Account,
    Message,
    envelope,
    text,
)

OFFLINE = FeishuSettings(app_id=APP_ID, chats=(GROUP,), bot=BOT.open_id, api_url="http://127.0.0.1")
SOURCE = OFFLINE.open("chat", Path(), {})


def read(record, source=SOURCE):
    return source.read(json.dumps(record).encode())


def one(message):
    """The message's Arrival, which is the same by event and by history."""
    (arrival,) = read(message.event())
    assert read(message.item()) == [arrival]
    return arrival


def post(*paragraphs, title="", mentions=()):
    return Message({"title": title, "content": paragraphs}, kind="post", mentions=mentions)


def test_a_mention_in_a_group_is_addressed_and_starts_a_thread():
    assert one(text(BOT, " fix the login", id="om_1", created=1_700_000_000_123)) == Arrival(
        key="chat:om_1",
        thread="chat:oc_team/om_1",
        scope="groups",
        text="@Code_Agent fix the login",
        sender="ou_alice",
        sender_id="ou_alice",
        addressed="mention",
        sent_at=datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC),
        opening=None,
        plain=True,
        facts={"message_id": "om_1"},
    )


def test_two_deliveries_with_different_event_ids_have_one_key():
    message = text("hello")
    first, second = message.event(), message.event()
    assert first["header"]["event_id"] != second["header"]["event_id"]
    assert read(first) == read(second) != []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (text("@_all fix it"), "@all fix it"),
        (text("@Code Agent @_user_1 fix it"), "@Code Agent @_user_1 fix it"),
        (text(Account("ou_namesake", BOT.name), " fix it"), "@Code_Agent fix it"),
        (post([{"tag": "at", "user_id": "all"}, {"tag": "text", "text": "fix it"}]), "@all fix it"),
    ],
)
def test_everyone_a_typed_name_and_a_namesake_do_not_address_the_bot(message, expected):
    assert (one(message).addressed, one(message).text) == (None, expected)


def test_each_of_more_than_ten_mentions_gets_its_own_name():
    people = [Account(f"ou_{letter}", letter) for letter in "abcdefghijkl"]
    message = text(*(part for person in people for part in (person, " ")))
    assert one(message).text == "@a @b @c @d @e @f @g @h @i @j @k @l"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((BOT, "停止"), "@Code_Agent 停止"),
        ((BOT, " ", BOB, ", stop"), "@Code_Agent @鲍勃, stop"),
        ((Account("ou_kim", "Kim stop, (QA)"), " look"), "@Kim_stop_QA look"),
        ((Account("ou_kim", "@_user_2"), " ", BOB), "@_user_2 @鲍勃"),
        ((Account("ou_kim", "停车助手"), " 停止"), "@车助手 停止"),
        ((Account("ou_kim", "🙂"), " stop"), "@someone stop"),
    ],
)
def test_a_mention_is_one_word_whatever_the_name(parts, expected):
    assert one(text(*parts)).text == expected


@pytest.mark.parametrize(("user_id", "mentions"), [("@_user_1", (BOT,)), (BOT.open_id, (BOT,)), (BOT.open_id, ())])
def test_a_mention_inside_a_post_is_addressed_with_its_text(user_id, mentions):
    at = {"tag": "at", "user_id": user_id, "user_name": BOT.name}
    arrival = one(post([at, {"tag": "text", "text": "修复登录"}], mentions=mentions))
    assert (arrival.addressed, arrival.text, arrival.opening) == ("mention", "@Code_Agent 修复登录", None)


@pytest.mark.parametrize("locale", [None, "zh_cn"])
def test_a_post_keeps_its_title_links_and_code(locale):
    message = post(
        [{"tag": "text", "text": "See "}, {"tag": "a", "text": "the log", "href": "https://example.com/log"}],
        [{"tag": "code_block", "language": "PYTHON", "text": "print(1)\n"}],
        [],
        [{"tag": "img", "image_key": "img_1"}, {"tag": "hologram"}],
        title="Cancel: the button hangs",
    )
    message.content = {locale: message.content} if locale else message.content
    assert one(message).text == (
        "Cancel: the button hangs\nSee the log (https://example.com/log)\n"
        "```python\nprint(1)\n```\n\n[image][unsupported content]"
    )
    assert one(message).opening is True


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        ("image", {"image_key": "img_1"}, "[image]"),
        ("file", {"file_key": "f", "file_name": "crash.log"}, "[file: crash.log]"),
        ("interactive", {"elements": []}, "[card]"),
        ("merge_forward", "Merged and Forwarded Message", "[forwarded messages]"),
        ("hologram", {}, "[unsupported content]"),
        ("text", "not JSON", "[unreadable message]"),
        ("text", '{"text": "cut \\ud83d"}', "cut \ufffd"),
    ],
)
def test_other_content_becomes_a_placeholder(kind, content, expected):
    assert one(Message(content, kind=kind)).text == expected


def test_a_root_and_its_replies_share_a_thread_with_or_without_a_topic_id():
    messages = [
        text("before the topic began", id="om_root"),
        text("after it began", id="om_root", topic="omt_1"),
        text("in the topic", root="om_root", parent="om_root", topic="omt_1"),
        text("quoting a reply", root="om_root", parent="om_other"),
    ]
    assert {one(message).thread for message in messages} == {"chat:oc_team/om_root"}


def test_a_direct_chat_is_one_addressed_thread():
    messages = [text("fix it", chat=ALICE.direct_chat), text("停止", chat=ALICE.direct_chat, root="om_1")]
    arrivals = [arrival for message in messages for arrival in read(message.event())]
    assert [(each.thread, each.scope, each.addressed) for each in arrivals] == [
        ("chat:oc_with_alice/direct", "direct", "direct")
    ] * 2


@pytest.mark.parametrize(
    "record",
    [
        text(BOT, " again", sender=BOT).event(),
        text(BOT, " again", sender=BOT).item(),
        text(BOT, " fix it", chat=OTHER_GROUP).event(),
        Message({"template": "{from_user} joined"}, kind="system").item(),
        envelope("im.chat.updated_v1", {"chat_id": GROUP}),
        {"uuid": "1", "token": "t", "type": "event_callback", "event": {"type": "message"}},
    ],
)
def test_own_messages_other_groups_and_other_events_are_dropped(record):
    assert read(record) == []


def test_another_bot_is_a_bot_by_event_and_by_history():
    message = text("disk full", sender=ALERTS)
    arrivals = [*read(message.event()), *read(message.item())]
    assert [(each.sender, each.sender_kind) for each in arrivals] == [("ou_alerts", "bot"), ("cli_alerts", "bot")]


def test_an_anonymous_sender_is_nobody():
    item = text(BOT, " fix it").item()
    item["sender"]["sender_type"] = "anonymous"
    assert [(each.sender, each.sender_id) for each in read(item)] == [(None, None)]


def test_a_recall_is_one_notice_by_event_and_by_history():
    message = text("oops", id="om_1", recalled=True)
    arrivals = [*read(message.recall_event()), *read(message.item())]
    assert [(each.key, each.notice, each.target) for each in arrivals] == [
        ("chat:om_1/recalled", "recalled", "chat:om_1")
    ] * 2


def test_a_recall_in_an_unknown_chat_is_wanted_only_if_that_is_watched():
    (arrival,) = read(text("oops", chat=OTHER_GROUP).recall_event())
    assert arrival.only_if_watched


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"text": "hello"}, "neither a Feishu event"),
        (text("hi", id="om_1/../../chats").event(), "message_id"),
        (text("hi", created=10**18).event(), "create_time"),
        ({"header": {"event_type": "im.message.receive_v1"}}, "message"),
        ({"header": {"event_type": "im.message.receive_v1", "app_id": "cli_other"}}, "another app"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(record, cause):
    with pytest.raises(BadInput, match=cause):
        read(record)


def test_a_mention_is_not_guessed_at_while_the_bot_is_unknown():
    source = msgspec.structs.replace(OFFLINE, bot=None).open("chat", Path(), {})
    assert read(text("hello").event(), source)[0].addressed is None
    with pytest.raises(BadInput, match=r"set `bot` in \[sources.chat\]"):
        read(text(BOT, " fix it").event(), source)


WORDS = st.sampled_from(["title", "content", "tag", "text", "at", "a", "user_id", "href", "zh_cn", "code_block"])
JSON = st.recursive(st.none() | st.integers() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner))


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["text", "post", "file"]), JSON)
def test_no_content_loses_the_message(kind, content):
    assert one(Message(json.dumps(content), kind=kind, mentions=(BOT,))).addressed == "mention"


@pytest.mark.parametrize(
    ("thread", "place", "listens"),
    [
        ("chat:oc_team/om_1", "chat:oc_team", True),
        ("chat:oc_elsewhere/om_1", "chat:oc_elsewhere", False),
        ("chat:oc_with_alice/direct", "chat:oc_with_alice/direct", True),
        ("chat:oc_team/omt_1", None, False),
        ("chat:oc_team/om_1/reply", None, False),
        ("other:oc_team/om_1", None, False),
    ],
)
def test_a_threads_key_tells_its_place(thread, place, listens):
    assert (SOURCE.place(thread), SOURCE.listens(thread)) == (place, listens)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"app_id": "a1"}, "starts with cli_"),
        ({"chats": ["Team"]}, "not its name"),
        ({"bot": "agent"}, "starts with ou_"),
        ({"app_secret_env": "s3cr3t-value"}, "^`app_secret_env` takes the name of an environment variable"),
        ({"events": "callback"}, "needs `verification_token_env`"),
        ({"poll_seconds": 0}, "above 0"),
        ({"api_url": "feishu.example"}, "must be a host"),
        ({"api_url": "https://feishu.example/open-apis/"}, "end before /open-apis"),
        ({"api_url": "http://feishu.example"}, "must use https"),
    ],
)
def test_a_wrong_setting_is_named(change, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.convert({"app_id": APP_ID} | change, FeishuSettings)
