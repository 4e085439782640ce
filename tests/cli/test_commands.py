import os
import re
import subprocess
import sys
from unittest import mock

import pytest

from mandated.cli.dispatch import COMMANDS
from tests.audit.tampering import tamper
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\r\x00\x7f\u202e[bold]"


def test_every_command_has_help_and_wrong_usage_is_status_2(mandated):
    for name in (name for group in COMMANDS.values() for name in group):
        assert f"mandated {name}" in mandated(name, "--help").out
    assert "tickets" in mandated("tikets", status=2).err
    for arguments in (
        ["ticket"],
        ["tickets", "--phase", "done"],
        ["tickets", "-n", "0"],
        ["dismiss"],
        ["why", "a", "b"],
    ):
        assert mandated(*arguments, status=2).out == ""


def test_without_a_home_a_command_says_how_to_get_one(mandated):
    mandated.path = mandated.folder / "nowhere"

    for arguments in (["tickets"], ["run"], ["stop", "T-1"], ["policy", "apply"], ["serve"]):
        assert "mandated init" in mandated(*arguments, status=1).err
    assert not mandated.path.exists()


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ('mdoe = "auto"', ["`mdoe`", "did you mean `mode`"]),
        ('mode = "Auto"', ["mode:", "did you mean `auto`"]),
        ('[sources.inbox]\nalow = ["a"]', ["sources.inbox:", "did you mean `allow`"]),
        ('[sources.inbox]\nallow = "alice"', ["sources.inbox.allow:", "array"]),
        ('[rules.slow]\nkeywords = ["a"]', ["rules.slow:", "`text`"]),
        ('rules.slow = { text = "x", keywords = [" "] }', ["rules.slow.keywords:", "blank"]),
        ('sources.inbox.admission.m.unlisted_unaddressed = "explicit"', ["unlisted_unaddressed:", "inferred, ignore"]),
        ('sources.gh.admission.issue.listed_unaddressed = "ignore"', ["did you mean `issues`"]),
        ('sources.inbox.allow = ["alice", "@"]', ["sources.inbox.allow:", "`@` is no name"]),
        ('sources.inbox.bots = ["[bot]"]', ["sources.inbox.bots:", "no name"]),
        ("\n\nmode = auto", ["line 3"]),
        pytest.param("a = " + "[" * 5_000, ["nested"], id="deep"),
        ('mode = "é"'.encode("latin-1"), ["not UTF-8"]),
    ],
)
def test_a_bad_policy_names_the_place_and_the_cause_and_changes_nothing(mandated, policy, words):
    mandated.configure(INBOX + '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["a/b"]\n')

    complaint = mandated.apply(policy, status=1).err
    assert all(word in complaint for word in ["draft.toml", *words]), complaint
    assert len(mandated.rows("policy", "history")) == 1


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[source.inbox]\nkind = "inbox"', ["did you mean `sources`"]),
        ('[sources.gh]\nkind = "gitlab"', ["sources.gh:", "inbox, github, gitea, feishu"]),
        ('[sources.gh]\nknid = "inbox"', ["did you mean `kind`"]),
        ('[sources."a:b"]\nkind = "inbox"', ["`a:b`"]),
        ('[executor]\nkind = "command"\ncommand = ["x"]\nslot = 2', ["executor:", "did you mean `slots`"]),
        ('[server]\nlisten = "8700"', ["server:", "HOST:PORT"]),
        ('database = "mysql://me:hunter2@db/x"', ["database:", "sqlite:///"]),
    ],
)
def test_a_bad_configuration_names_the_place_and_the_cause(mandated, config, words):
    mandated.configure(config)

    complaint = mandated("tickets", status=1).err
    assert all(word in complaint for word in ["mandated.toml", *words]), complaint
    assert "hunter2" not in complaint


def test_the_policy_is_applied_shown_and_compared(mandated):
    first = mandated.one("policy", "show")["hash"]
    mandated.run(message(1, 1, "alice", "@agent a"))
    draft = mandated.write("new.toml", "\ufeff" + POLICY.replace('"alice", ', "").replace("\n", "\r\n"))
    change = {"key": "sources.inbox.allow", "from": ["alice", "carol"], "to": ["carol"]}

    assert mandated.one("policy", "diff", draft)["changes"] == [change]
    applied = mandated.one("policy", "apply", draft, "--reason", "Alice left")
    assert (applied["changed"], applied["tickets"]) == (True, ["T-1"])
    assert mandated.one("policy", "diff", first[:8])["changes"] == [change]
    assert [row["reason"] for row in mandated.rows("policy", "history")] == [None, "Alice left"]
    assert mandated.one("policy", "show", "--at", "1")["hash"] == first
    assert [row["id"] for row in mandated.rows("tickets", "--requester-removed")] == ["T-1"]
    assert "Nothing was changed" in mandated.apply(mandated("policy", "show").out).out


def test_the_past_is_shown_as_it_stood(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX)
    mandated.run(message(1, 1, "alice", "@agent a"))
    then, last = mandated.rows("tickets"), mandated.rows("log")[-1]
    mandated("stop", "T-1")

    assert mandated.rows("tickets", "--at", last["position"]) == mandated.rows("tickets", "--at", last["at"]) == then
    assert mandated.one("ticket", "T-1", "--at", last["position"])["phase"] == "queued"
    assert mandated.rows("decisions", "--at", "2001-01-01") == []
    assert "ends at position" in mandated("tickets", "--at", "999", status=1).err
    assert "not a time" in mandated("tickets", "--at", "whenever", status=1).err


def test_the_past_of_a_ticket_replays_the_whole_log_only_without_projections(mandated):
    mandated.run(message(1, 1, "alice", "@agent a"))
    then, position = mandated.one("ticket", "T-1"), mandated.rows("log")[-1]["position"]
    mandated("stop", "T-1")

    with mock.patch("projections.replay.past", side_effect=AssertionError):
        assert mandated.one("ticket", " t-1", "--at", position) == then
        assert "no Ticket T-1" in mandated("ticket", "T-1", "--at", 1, status=1).err
        assert "no Ticket policy" in mandated("diff", "policy", "--at", position, status=1).err
    tamper(mandated, "DROP TABLE shared_events")
    assert mandated.one("ticket", "T-1", "--at", position) == then


def test_after_an_outage_decisions_are_handled_by_filter(tmp_path):
    mandated = Mandated(tmp_path, policy='rules.docs.text = "Wrong."\n' + POLICY)
    mandated.run(*(message(n, n, sender, "docs") for n, sender in enumerate(["alice", "carol", "carol", "bob"], 1)))
    log = mandated.rows("log")

    assert [row["id"] for row in mandated.rows("reevaluate", "--unavailable", "--dry-run")] == ["D-1", "D-2", "D-3"]
    assert mandated.rows("log") == log
    assert [row["id"] for row in mandated.rows("dismiss", "--sender", "ALICE")] == ["D-1"]
    assert [row["id"] for row in mandated.rows("reevaluate", "--since", "1h")] == ["D-2", "D-3"]
    assert [row["key"] for row in mandated.rows("triggers", "--waiting")] == ["inbox:2", "inbox:3"]


def test_a_list_is_printed_to_an_output_that_lacks_its_letters_or_is_closed(mandated):
    mandated.run(message(1, 1, "bob", "café 很慢"))
    mandated.env["PYTHONIOENCODING"] = "latin-1"

    narrow = mandated.spawn("triggers", stdout=subprocess.PIPE)
    closed = mandated.spawn("triggers", stderr=subprocess.PIPE, preexec_fn=lambda: os.close(1))

    assert b"caf\xe9 \\u5f88\\u6162" in narrow.communicate()[0]
    assert (closed.communicate()[1], closed.returncode, narrow.returncode) == (b"", 0, 0)


def test_control_characters_in_outside_text_never_reach_the_terminal(tmp_path):
    script = f"call(tool='report', status='blocked', summary={HOSTILE!r}, question={HOSTILE!r})"
    policy = 'sources.inbox.admission.messages.unlisted_addressed = "explicit"'
    mandated = Mandated(tmp_path, INBOX + command_executor(script, tmp_path), policy)
    line = message(HOSTILE, HOSTILE, HOSTILE, "@agent " + HOSTILE, url=HOSTILE, labels=[HOSTILE], sender_id=HOSTILE)
    outputs = [mandated.run(line, line | {"id": 2}), mandated("ingest", mandated.lines({"closed": HOSTILE}), status=1)]
    for command in ("tickets", "ticket T-1", "decisions", "triggers", "replies", "why T-1", "log", "status"):
        outputs += [mandated(*command.split(), *form, status=None) for form in ([], ["--json"])]
    outputs += [mandated("export", "--texts"), mandated("stop", HOSTILE, status=1)]

    for output in outputs:
        assert output.out or output.err
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", output.out + output.err), output
    assert mandated.ticket()["question"] == HOSTILE
    assert "[bold]" in mandated("ticket", "T-1").out


def test_python_runs_it_as_a_module(mandated):
    command = [sys.executable, "-m", "mandated", "--home", mandated.path]
    assert subprocess.run([*command, "verify"], capture_output=True).returncode == 0
    assert subprocess.run([*command, "ticket", "T-1"], capture_output=True).returncode == 1
