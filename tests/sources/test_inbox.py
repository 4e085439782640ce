import json
from datetime import UTC, datetime

import pytest

from sources.inbox.channel import ReplyFile
from sources.port import Outgoing
from tests.support.home import message

LINES = [message(1, 12, "alice", "@agent 给登录加个超时 🐢"), message("2", "12", "bob", "a\0b\u2028c")]
CLEAN = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip("\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n  \n" + CLEAN.replace("\n", "\n\n\ufeff"),
        CLEAN.encode("utf-16"),
        json.dumps(LINES),
        "\ufeff\r\n" + json.dumps(LINES, indent=2).replace("\n", "\r\n"),
        CLEAN.replace('{"id"', '{"mood": {"a": [1]}, "labels": null, "id"'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_triggers(mandated, saved):
    assert mandated.one("ingest", "-", stdin=saved) == {"stored": 2, "duplicates": 0, "dropped": 0, "rejected": 0}
    assert [(row["key"], row["thread"], row["text"]) for row in mandated.rows("triggers")] == [
        ("inbox:1", "inbox:12", LINES[0]["text"]),
        ("inbox:2", "inbox:12", LINES[1]["text"]),
    ]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"{", "truncated"),
        (b"[1]", "Expected `object`"),
        (b'{"thread": 1, "sender": "a", "text": ""}', "`id`"),
        (b'{"id": 9, "thread": 1, "sender": "a"}', "`text` is required"),
        (b'{"id": 9, "thread": 1, "text": "x"}', "`sender` is required"),
        (b'{"id": 9, "thread": 1, "closed": "yes"}', "merged or closed"),
        (b'{"id": 9, "thread": 1, "closed": "closed", "at": "01/02/2026"}', "not a time"),
        (b'{"id": 9, "thread": 1, "closed": "closed", "at": "2026-02-01 10:00"}', "no time zone"),
        (b'{"id": 9, "thread": 1, "sender": "a", "text": "caf\xe9"}', "UTF-8"),
        pytest.param(b'{"id": 9, "x": ' + b"[" * 100_000, "nested deeper than 100", id="deep"),
        pytest.param(b'{"id": 9, "thread": 1, "sender": "a", "text": "%s"}' % (b"x" * 1_000_001), "1000000", id="long"),
        pytest.param(b'{"x": "%s"}' % (b"x" * 60_000_000), "larger than 25 MB", id="huge"),
    ],
)
def test_a_bad_line_is_named_and_the_good_ones_are_kept(mandated, bad, cause):
    result = mandated("run", mandated.write("in.jsonl", bad + b"\n" + CLEAN.encode() + bad), status=1)

    first, last = result.err.splitlines()
    assert "in.jsonl: line 1: " in first
    assert "in.jsonl: line 4: " in last
    assert cause in first
    assert mandated.phase() == "queued"


def test_a_file_that_cannot_be_read_at_all_says_why(mandated):
    assert "not a valid JSON array" in mandated("ingest", "-", stdin=json.dumps(LINES)[:-1], status=1).err
    assert "No such file" in mandated("ingest", "missing.jsonl", status=1).err


def test_half_an_emoji_and_nul_in_a_name_are_taken(mandated):
    mandated.run(message(1, 1, "alice\0", "@agent cut \ud83d here \\ud83d", at="2026-03-01T09:30:00+08:00"))

    mandated("ingest", "-", stdin=json.dumps([message(2, 2, "bob", "\ud83d")]))
    mandated("ingest", "-", stdin=json.dumps(message(3, 3, "bob", "on many lines"), indent=2))

    trigger, _, _ = mandated.rows("triggers")
    assert (trigger["text"], trigger["at"]) == ("@agent cut \ufffd here \\ud83d", "2026-03-01T01:30:00.000000Z")
    assert mandated.rows("tickets") == []


@pytest.mark.anyio
async def test_a_reply_is_written_once_even_if_a_crash_left_its_batch_half_done(tmp_path):
    def reply(key, **more):
        return Outgoing(
            key=key, ticket="T-1", thread="t", purpose="result", text="x", queued_at=datetime.now(UTC), **more
        )

    path = tmp_path / "replies.jsonl"
    await ReplyFile(path).send([reply("R-1"), reply("R-2")])
    path.write_bytes(path.read_bytes()[:-20])
    await ReplyFile(path).send([reply("R-1", maybe_sent=True), reply("R-2", maybe_sent=True), reply("R-3")])

    assert [json.loads(line)["key"] for line in path.read_text().splitlines()] == ["R-1", "R-2", "R-3"]
