from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog.untrusted import BadInput
from sources.feishu.frames import Frame, PayloadJoiner, ping
from tests.fakes.feishu.wire import DATA, WireFrame


def part(name, index, total, payload):
    headers = {"type": "event", "message_id": name, "sum": str(total), "seq": str(index)}
    return Frame(WireFrame(DATA, headers, payload).encode())


def test_a_ping_has_the_bytes_that_the_vendors_sdk_sends():
    assert ping(1).hex() == "08001000180120002a0c0a0474797065120470696e67"


def test_an_ack_is_the_frame_itself_with_a_code_and_the_handling_time():
    sent = WireFrame(DATA, {"type": "event", "message_id": "m"}, b"{}", 2**63, 7, {6: b"raw", 7: b"json", 9: b"log"})
    assert WireFrame.decode(Frame(sent.encode()).ack(200, 12)) == WireFrame(
        DATA, sent.headers | {"biz_rt": "12"}, b'{"code":200}', 2**63, 7, sent.others
    )


def test_parts_join_in_their_order_however_they_arrive():
    parts = PayloadJoiner()
    frames = [part("x", 1, 2, b"X1"), part("y", 0, 2, b"Y0"), part("x", 1, 2, b"X1"), part("x", 0, 2, b"X0")]
    assert [parts.join(frame, 0) for frame in frames] == [None, None, None, b"X0X1"]


def test_unfinished_sets_are_forgotten_when_old_or_many():
    parts = PayloadJoiner()
    parts.join(part("old", 0, 2, b"a"), 0)
    assert parts.join(part("old", 1, 2, b"b"), 60) is None
    for number in range(200):
        parts.join(part(str(number), 0, 2, b"a"), 60)
    assert parts.join(part("0", 1, 2, b"b"), 60) is None


@pytest.mark.parametrize(("index", "total"), [(2, 2), (-1, 2), (0, 10**6), ("x", 2), (0, "9" * 5000)])
def test_impossible_parts_are_refused(index, total):
    with pytest.raises(BadInput):
        PayloadJoiner().join(part("x", index, total, b""), 0)


def test_a_frame_that_is_cut_anywhere_is_refused_or_has_no_payload():
    whole = WireFrame(DATA, {"type": "event"}, b'{"schema": "2.0"}').encode()
    payloads = set()
    for length in range(len(whole)):
        with suppress(BadInput):
            payloads.add(Frame(whole[:length]).payload)
    assert payloads == {b""}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary())
def test_random_bytes_are_refused_or_can_be_acknowledged(tail):
    with suppress(BadInput):
        frame = Frame(ping(1) + tail)
        assert Frame(frame.ack(200, 0)).payload == b'{"code":200}'
