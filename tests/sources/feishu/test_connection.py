import json
import random

import anyio
import pytest

from tests.fakes.feishu.chats import BOT, envelope, now, text
from tests.fakes.feishu.server import APP_SECRET
from tests.fakes.feishu.wire import CONTROL, DATA, WireFrame
from tests.fakes.intake import listening, until

pytestmark = pytest.mark.anyio


def codes(feishu):
    return [json.loads(ack.payload)["code"] for ack in feishu.link.acks]


async def test_an_event_is_acknowledged_only_once_it_is_stored(feishu, source, intake):
    storing, stored = anyio.Event(), anyio.Event()

    async def slow_disk():
        storing.set()
        await stored.wait()

    async with listening(source, intake):
        intake.before_storing = slow_disk
        feishu.say(BOT, " fix it")
        await storing.wait()
        await anyio.sleep(0.1)
        assert codes(feishu) == []
        stored.set()
        await until(lambda: codes(feishu) == [200])
    assert [(each.text, each.addressed) for each in intake.triggers.values()] == [("@Code_Agent fix it", "mention")]


async def test_an_event_that_could_not_be_stored_is_refused_and_comes_again(feishu, source, intake):
    async def full_disk():
        raise OSError("disk full")

    async with listening(source, intake):
        intake.before_storing = full_disk
        feishu.link.push(text("hello").event())
        await until(lambda: codes(feishu) == [500])
        intake.before_storing = None
        feishu.link.redeliver()
        await until(lambda: codes(feishu) == [500, 200] and intake.healthy)
    assert (intake.texts, intake.failures) == (["hello"], ["an event could not be stored: disk full"])


async def test_a_payload_split_inside_its_characters_is_joined_and_acknowledged_once(feishu, source, intake):
    async with listening(source, intake):
        feishu.link.push(text("停止" * 500).event(), parts=7)
        feishu.say("next")
        await until(lambda: not feishu.link.unacknowledged)
    assert (intake.texts, codes(feishu)) == (["停止" * 500, "next"], [200, 200])


async def test_a_message_that_comes_twice_and_again_by_history_is_one_trigger(feishu, source, intake):
    async with listening(source, intake):
        feishu.link.push(feishu.say("hello").event())
        await until(lambda: codes(feishu) == [200, 200])
        feishu.link.drop()
        await until(lambda: feishu.link.opened == 2 and intake.healthy)
    assert intake.texts == ["hello"]


async def test_a_silent_connection_is_replaced_and_what_it_swallowed_is_read(feishu, source, intake):
    feishu.link.timing["PingInterval"] = 0.3
    async with listening(source, intake):
        feishu.link.fall_silent()
        feishu.say("into the void")
        await until(lambda: intake.texts == ["into the void"] and intake.healthy)
    assert "the long connection fell silent" in intake.failures


async def test_a_pong_can_change_the_pace_of_pings(feishu, source, intake):
    async with listening(source, intake):
        await until(lambda: feishu.link.pings == 1)
        feishu.link.timing["PingInterval"] = 0.05
        feishu.link.send(WireFrame(CONTROL, {"type": "pong"}, json.dumps(feishu.link.timing).encode()).encode())
        await until(lambda: feishu.link.pings >= 4 and intake.catch_ups >= 4)


async def test_cut_and_random_frames_leave_the_connection_working(feishu, source, intake):
    dice = random.Random(1)
    headers = {"type": "event", "message_id": "m", "sum": "1", "seq": "0"}
    payload = json.dumps(text("never whole").event()).encode()
    whole = WireFrame(DATA, headers, payload).encode()
    junk = [
        *(whole[:length] for length in range(0, len(whole), 7)),
        *(dice.randbytes(dice.randrange(200)) for _ in range(100)),
        *(WireFrame(DATA, headers, payload[:length]).encode() for length in range(0, len(payload), 41)),
        WireFrame(DATA, headers, b"[" * 10_000).encode(),
        WireFrame(DATA, headers | {"type": "card"}, payload).encode(),
        WireFrame(CONTROL, {"type": "pong"}, b'{"PingInterval": -1}').encode(),
        "a text frame",
    ]
    async with listening(source, intake):
        for data in junk:
            feishu.link.send(data)
        feishu.link.push(envelope("contact.user.created_v3", {}))
        feishu.say("still here")
        await until(lambda: not feishu.link.unacknowledged)
    assert (intake.texts, feishu.link.opened, intake.failures) == (["still here"], 1, [])


async def test_an_event_from_before_the_first_start_is_acknowledged_and_dropped(feishu, source, intake):
    async with listening(source, intake):
        feishu.say(BOT, " from an hour ago", created=now() - 3_600_000)
        await until(lambda: codes(feishu) == [200])
    assert intake.texts == []


async def test_a_live_stop_does_not_overtake_a_request_from_the_gap(feishu, source, intake):
    async with listening(source, intake):
        feishu.rate_limit("GET .*/messages")
        feishu.link.drop()
        request = feishu.say("fix it", live=False)
        await until(lambda: feishu.refused)
        feishu.say("停止", topic_of=request)
        await until(lambda: codes(feishu) == [200])
    assert intake.texts == ["fix it", "停止"]


@pytest.mark.parametrize("code", [None, 1, 1000040343])
async def test_passing_failures_of_the_endpoint_are_outlived(feishu, source, intake, code):
    async with listening(source, intake):
        feishu.fail("/callback/ws/endpoint", code, 200 if code else 502, times=2)
        feishu.link.drop()
        await until(lambda: feishu.link.opened == 2 and intake.healthy)
    assert len(intake.failures) == 3


async def test_too_many_connections_is_reported_and_polling_goes_on(feishu, open_source, intake):
    feishu.link.refusal = {"handshake-status": "514", "handshake-msg": "limit", "handshake-autherrcode": "1000040350"}
    async with listening(open_source(poll_seconds=0.1), intake, ready=False):
        await until(lambda: intake.failures)
        feishu.say("by polling")
        await until(lambda: intake.texts == ["by polling"])
    assert not intake.healthy
    assert ["too many connections" in failure for failure in intake.failures] == [True]


async def test_a_wrong_secret_is_reported_without_showing_it(open_source, intake):
    async with listening(open_source({"FEISHU_SECRET": "wrong-secret"}), intake, ready=False):
        await until(lambda: len(intake.failures) == 2)
    assert all("App Secret" in failure and "wrong-secret" not in failure for failure in intake.failures)


async def test_a_missing_secret_is_reported_and_replies_wait(open_source, intake):
    source = open_source({})
    await source.listen(intake)
    assert (intake.failures, source.channel) == (["the environment variable FEISHU_SECRET is empty or not set"], None)


async def test_the_token_and_the_connections_url_are_secrets(feishu, source, intake):
    async with listening(source, intake):
        assert set(source.secrets()) == {APP_SECRET, *feishu.tokens, feishu.link.url}


async def test_the_connection_closes_when_listening_ends(feishu, source, intake):
    async with listening(source, intake):
        await until(lambda: feishu.link.connected)
    await until(lambda: not feishu.link.connected)
