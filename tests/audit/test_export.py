import copy
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from eventlog.codec import EVENT_TYPES
from tests.audit.tampering import forge
from tests.support.home import POLICY, Mandated, message

FORMAT = (Path(__file__).parents[2] / "docs" / "reference" / "log.md").read_text("utf-8")
ODD = '登录 🙂 "\\ \x00\x1b\x7f\x9b\u2028\u202e\t'


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    home = Mandated(tmp_path_factory.mktemp("home"), policy=f"[rules.odd]\ntext = {json.dumps(ODD[4:])}\n{POLICY}")
    home.run(
        message(1, "登录🙂", "alice", f"@agent private words {ODD}"), message(2, "b", "carol", "@agent other work")
    )
    home.run(message(3, "登录🙂", "bob", "a remark on it"), message(4, "登录🙂", "bob", "words to be erased"))
    home("redact", "inbox:4", "--yes")
    return home


@pytest.fixture
def nowhere(exported, tmp_path):
    """Someone else's machine, with no home."""
    other = copy.copy(exported)
    other.folder, other.path = tmp_path, tmp_path / "no-home"
    return other


def saved(place, lines):
    return place.write("export.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def independently(file):
    script = re.search(r"```python\n(.*?)```", FORMAT, re.DOTALL)[1]
    result = subprocess.run([sys.executable, "-IS", "-c", script, file], capture_output=True, text=True)
    return (result.stdout + result.stderr).strip()


def test_the_format_page_lists_every_event_type():
    assert set(re.findall(r"^\| `(\w+\.\w+)` \|", FORMAT, re.MULTILINE)) == set(EVENT_TYPES)


def test_an_export_is_the_events_and_has_texts_only_when_asked(exported):
    assert exported.rows("export") == exported.rows("log")
    assert list(exported.rows("export")[0]) == ["position", "type", "version", "at", "data", "hash"]
    assert "private words" not in exported("export").out
    assert exported.rows("export", "--texts")[2]["texts"][0]["text"] == f"@agent private words {ODD}"


@pytest.mark.parametrize("options", [(), ("--texts",)])
def test_an_export_verifies_with_no_home_and_by_the_documented_script(exported, nowhere, options):
    file, head = nowhere.write("export.jsonl", exported("export", *options).out), exported.rows("log")[-1]
    verdict = nowhere.one(
        "verify", file, "--decisions", "--checkpoint", nowhere.write("kept", exported("checkpoint").out)
    )
    assert (verdict["head"], verdict["decisions"], verdict["checkpoint"]) == (head["hash"], 2, head["position"])
    assert (verdict["texts"], verdict["redacted"]) == ((3, 1) if options else (None, 0))
    assert independently(file) == f"{head['position']} {head['hash']}"
    assert not nowhere.path.exists()


def test_spacing_escapes_line_ends_and_a_byte_order_mark_do_not_matter(exported, nowhere):
    resaved = "\ufeff" + "\r\n\r\n".join(map(json.dumps, exported.rows("export", "--texts")))
    assert nowhere.one("verify", "-", stdin=resaved)["head"] == exported.rows("log")[-1]["hash"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: lines[2]["data"].update(sender="eve"),
        lambda lines: lines[2].update(at="2020-01-01T00:00:00.000000Z"),
        lambda lines: lines.pop(2),
        lambda lines: lines.insert(2, lines.pop(3)),
        lambda lines: lines.insert(2, lines[1]),
        lambda lines: lines[2]["texts"][0].update(text="other words"),
        lambda lines: lines[2]["texts"][0].update(text=None, salt=None),
        lambda lines: lines[2]["texts"].clear(),
    ],
)
def test_both_verifiers_name_the_changed_event(exported, nowhere, edit):
    edit(lines := exported.rows("export", "--texts"))
    assert nowhere.one("verify", saved(nowhere, lines), status=1)["position"] == 3
    assert independently(saved(nowhere, lines)).endswith(" at 3")


def test_a_text_cannot_be_slipped_into_an_export(exported, nowhere):
    for options in ((), ("--texts",)):
        lines = exported.rows("export", *options)
        lines[1].setdefault("texts", []).append({"id": 77, "salt": "00" * 16, "text": "never said"})
        assert nowhere.one("verify", saved(nowhere, lines), status=1)["position"] == 2


@pytest.mark.parametrize("line", [b"{", b"[]", b"\xff\xfe", b'{"data":' + b'{"a":' * 100_000, b'{"position": 2}'])
def test_a_line_that_is_no_event_is_named(exported, nowhere, line):
    first = exported("export").out.partition("\n")[0].encode()
    assert "position 2: line 2 " in nowhere("verify", "-", stdin=first + b"\n" + line, status=1).err
    assert "position 1: line 1 " in nowhere("verify", "-", stdin=line, status=1).err


def test_an_empty_or_cut_export_does_not_pass(exported, nowhere):
    assert "no events" in nowhere("verify", "-", status=1).err
    kept, cut = nowhere.write("kept", exported("checkpoint").out), saved(nowhere, exported.rows("export")[:-1])
    assert "cut off" in nowhere("verify", cut, "--checkpoint", kept, status=1).err


def test_decisions_are_judged_again_in_an_export(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "alice", "@agent go"))
    forge(home, lambda events: events[2]["data"].update(sender="mallory"))
    assert home.one("verify", "-", "--decisions", stdin=home("export").out, status=1)["position"] == 4


def test_a_tickets_export_has_its_story_and_nothing_of_other_work(exported):
    seal, *lines = exported.rows("export", "--ticket", "t-1")
    assert seal["ticket"] == "T-1"
    assert [line["position"] for line in lines] == exported.one("why", "T-1")["events"]
    assert {"policy.changed", "decision.made", "mandate.issued", "texts.redacted"} <= {line["type"] for line in lines}
    said = [text["text"] for line in lines for text in line["texts"]]
    assert said == [f"@agent private words {ODD}", "a remark on it", None]


def test_a_tickets_export_verifies_only_against_a_key_that_is_trusted(exported, nowhere):
    file, checkpoint = saved(nowhere, exported.rows("export", "--ticket", "T-1")), exported("checkpoint").out
    key = json.loads(checkpoint)["public_key"]
    assert nowhere.one("verify", file, "--key", key)["ticket"] == "T-1"
    assert nowhere.one("verify", file, "--checkpoint", nowhere.write("kept", checkpoint))["signed_by"] == key
    assert exported.one("verify", file)["signed_by"] == key
    assert "anyone could have made the key" in nowhere("verify", file, status=1).err
    assert "trusted key" in nowhere("verify", file, "--key", "1" * 64, status=1).err
    assert "whole log" in exported("verify", file, "--decisions", status=2).err


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: lines[0].update(ticket="T-2"),
        lambda lines: lines[2]["data"].update(sender="eve"),
        lambda lines: lines[2]["texts"][0].update(text="other words"),
        lambda lines: lines[2]["texts"].clear(),
        lambda lines: lines.pop(4),
        lambda lines: lines.append(lines[4]),
        lambda lines: lines.pop(0),
    ],
)
def test_a_changed_ticket_export_fails(exported, nowhere, edit):
    edit(lines := exported.rows("export", "--ticket", "T-1"))
    assert exported.one("verify", saved(nowhere, lines), status=1)["ok"] is False


def test_the_log_is_filtered_by_type_subject_position_and_count(exported):
    def positions(*filters):
        return [event["position"] for event in exported.rows("log", *filters)]

    log = exported.rows("log")
    received = [event["position"] for event in log if event["type"] == "trigger.received"]
    assert positions("--type", "trigger.received") == received
    assert positions("--type", "policy", "--type", "trigger.*", "--to", 4) == [1, 3, 4]
    assert positions("--type", "trigger.received", "-n", 2) == received[-2:]
    assert positions("--from", 4, "--to", 6) == [4, 5, 6]
    assert positions("--subject", "t-2") == [each["position"] for each in log if each["data"].get("ticket") == "T-2"]
    assert positions("--until", "2000-01-01") == []
    assert "decision.made" in exported("log", "--type", "decison.made", status=1).err


def test_the_log_reaches_a_terminal_as_text(exported):
    shown = exported("log").out
    assert "mandate.issued" in shown
    assert not re.search("[\x00\x1b\x7f\x9b\u202e]", shown + exported("export", "--texts").out)
