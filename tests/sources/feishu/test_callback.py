import json
import random
from base64 import b64decode, b64encode

import pytest

from sources.feishu.callback import decrypt
from sources.port import Delivery, Later, Unauthorized
from tests.fakes.feishu.chats import BOT, VERIFICATION_TOKEN, envelope, now, text
from tests.fakes.feishu.server import ENCRYPT_KEY, ENVIRON
from tests.fakes.feishu.wire import seal, sign
from tests.fakes.intake import listening

pytestmark = pytest.mark.anyio

PLAIN = {"events": "callback", "verification_token_env": "FEISHU_TOKEN"}
ENCRYPTED = PLAIN | {"encrypt_key_env": "FEISHU_KEY"}
URL_CHECK = {"type": "url_verification", "challenge": "c-1", "token": VERIFICATION_TOKEN}
EITHER = pytest.mark.parametrize(("settings", "key"), [(PLAIN, None), (ENCRYPTED, ENCRYPT_KEY)])


@pytest.mark.parametrize("name", ["hello-world", "schema-2-multibyte", "url-verification"])
def test_the_published_vectors_decrypt(reference, name):
    vector = json.loads((reference / "feishu-events" / f"{name}.json").read_bytes())
    assert decrypt(vector["body"]["encrypt"], vector["encrypt_key"]).decode() == vector["plaintext"]


async def test_the_published_url_check_is_answered(reference, open_source):
    vector = json.loads((reference / "feishu-events" / "url-verification.json").read_bytes())
    check = json.loads(vector["plaintext"])
    source = open_source({"FEISHU_TOKEN": check["token"], "FEISHU_KEY": vector["encrypt_key"]}, **ENCRYPTED)
    assert (await source.hook({}, json.dumps(vector["body"]).encode())).answer == {"challenge": check["challenge"]}


@EITHER
async def test_the_url_check_is_answered_without_a_call_to_feishu(feishu, open_source, settings, key):
    assert await open_source(**settings).hook(*seal(URL_CHECK, key)) == Delivery(answer={"challenge": "c-1"})
    assert feishu.calls == []


@EITHER
async def test_an_event_is_read_unless_it_is_unknown_or_older_than_the_first_start(
    feishu, open_source, intake, settings, key
):
    source = open_source(**settings)
    async with listening(source, intake):
        events = [text(BOT, " 修复").event(), text("old", created=now() - 60_000).event(), envelope("other_v1", {})]
        deliveries = [await source.hook(*seal(event, key)) for event in events]
    assert [[(each.text, each.addressed) for each in delivery.arrivals] for delivery in deliveries] == [
        [("@Code_Agent 修复", "mention")],
        [],
        [],
    ]
    assert feishu.link.opened == 0


async def test_an_event_before_the_cursor_is_loaded_is_put_off(open_source):
    with pytest.raises(Later):
        await open_source(**PLAIN).hook(*seal(text("early").event()))


async def test_an_unsigned_url_check_cannot_carry_an_event(open_source, intake):
    source = open_source(**ENCRYPTED)
    async with listening(source, intake):
        assert (await source.hook(*seal(text(BOT, " fix it").event() | URL_CHECK, ENCRYPT_KEY))).arrivals == ()


async def test_every_forged_cut_or_random_callback_gets_the_same_refusal(open_source, intake):
    dice, event = random.Random(1), text(BOT, " fix it").event()
    headers, body = seal(event, ENCRYPT_KEY)
    ciphertext = b64decode(json.loads(body)["encrypt"])
    damaged = [ciphertext[:length] for length in range(len(ciphertext))]
    damaged += [dice.randbytes(16 * dice.randrange(8)) for _ in range(500)]
    bodies = [json.dumps({"encrypt": b64encode(each).decode()}).encode() for each in damaged]
    bodies += [b"", b"\xff", b"[]", b'{"encrypt": 1}', '{"encrypt": "停"}'.encode(), json.dumps(event).encode()]
    forgeries = [
        ({}, body),
        (headers | {"x-lark-signature": "é"}, body),
        (headers | {"x-lark-request-timestamp": "1"}, body),
        seal(event, "another key"),
        seal(event | {"header": event["header"] | {"token": "wrong"}}, ENCRYPT_KEY),
        seal(URL_CHECK | {"token": "wrong"}, ENCRYPT_KEY),
        seal(URL_CHECK),
        seal(text("x" * 3_000_000).event(), ENCRYPT_KEY),
        *((sign(each, ENCRYPT_KEY), each) for each in bodies),
    ]
    source, refusals = open_source(**ENCRYPTED), set()
    async with listening(source, intake):
        for forgery in forgeries:
            with pytest.raises(Unauthorized) as refusal:
                await source.hook(*forgery)
            refusals.add(str(refusal.value))
    assert len(refusals) == 1


@pytest.mark.parametrize(
    ("settings", "environ", "token"),
    [
        (PLAIN, ENVIRON, "wrong"),
        (PLAIN, {"FEISHU_TOKEN": ""}, ""),
        (ENCRYPTED, {"FEISHU_TOKEN": VERIFICATION_TOKEN}, VERIFICATION_TOKEN),
        (PLAIN | {"events": "websocket"}, ENVIRON, VERIFICATION_TOKEN),
    ],
    ids=["wrong token", "empty token", "key not set", "long connection"],
)
async def test_nothing_gets_in_by_a_secret_that_is_wrong_or_missing(open_source, settings, environ, token):
    with pytest.raises(Unauthorized):
        await open_source(environ, **settings).hook(*seal(URL_CHECK | {"token": token}))
