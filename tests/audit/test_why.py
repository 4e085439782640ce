import re
import tomllib

import anyio
import pytest

from mandated.audit.why.answer import why
from mandated.commands import control
from mandated.engine.work.publishing import record_push
from mandated.home.folder import Home
from mandated.queries.policies import toml_value
from tests.audit.tampering import tamper
from tests.fakes.router_model import TOKENS, RouterModel, every, passing
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

RULE = '[rules.slow]\ntext = "A slow page."\nkeywords = ["slow"]\n'
AUTO = f'mode = "auto"\n{RULE}{POLICY}'
ISSUE = "https://git.test/acme/shop/issues/1"


def topics(told):
    return [entry["topic"] for entry in told["story"]]


def test_a_tickets_story_runs_from_the_policy_to_the_resumption(tmp_path, database):
    done = command_executor('call(tool="report", status="ready", summary="Added it.")', tmp_path)
    home = Mandated(tmp_path, database + INBOX + done, policy=None)
    home.apply(POLICY, "--reason", "first")
    home.run(message(1, "a", "alice", "@agent add a timeout"), message(2, "b", "bob", "unrelated"))
    home.apply(AUTO, "--reason", "second")
    home.run(message(3, "a", "carol", "for logout too"))
    told, first = home.one("why", "t-1"), home.rows("policy", "history")[0]["policy"]

    assert told["answer"].startswith("T-1 was accepted because alice is on the allow list and addressed the agent")
    assert (told["policy"]["hash"], told["policy"]["mode"]) == (first, "observe")
    assert told["trigger"] == home.rows("triggers")[0]
    assert told["mandate"] == home.ticket()["mandate"]
    assert (
        told["decision"].items()
        >= {k: v for k, v in home.rows("decisions")[0].items() if k in told["decision"]}.items()
    )
    assert topics(told)[:7] == ["Policy", "Configuration", "Trigger", "Gate", "Decision", "Mandate", "Assignment"]
    assert {"Revalidation", "Report", "Reply"} <= set(topics(told))
    quotes = [entry["quote"] for entry in told["story"] if entry["topic"] in ("Policy", "Trigger")]
    assert quotes == ["first", "@agent add a timeout", "second", "for logout too"]
    assert home.one("why", "D-1") == home.one("why", "inbox:1") == home.one("why", "inbox:a") == told
    assert home.one("why", "inbox:3")["answer"].startswith("inbox:3 resumed T-1")


def test_a_policy_notice_and_a_stop_are_told_with_who_and_why(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, "a", "alice", "@agent go"))
    home.apply(POLICY.replace('"alice", ', ""), "--reason", "alice left")
    home("stop", "T-1", "--reason", "nobody wants it")
    told = home.one("why", "T-1")
    assert told["answer"].endswith("It ended as stopped.")
    assert told["mandate"]["withdrawn"] is True
    assert any("requester_removed" in entry["text"] for entry in told["story"])
    assert {"alice left", "nobody wants it"} <= {entry["quote"] for entry in told["story"]}


def test_a_withdrawn_reply_is_told_with_who_and_why(tmp_path):
    home = Mandated(tmp_path)
    (home.path / "inbox.replies.jsonl").mkdir()
    home.run(message(1, "a", "alice", "@agent go"))
    [reply] = home.rows("replies")
    home("withdraw", reply["id"], "--reason", "the issue is gone")
    queued, withdrawn = home.one("why", "T-1")["story"][-2:]
    assert queued["text"].endswith(f"was withdrawn at event {withdrawn['position']}.")
    assert withdrawn["text"].endswith(f"withdrew the reply of event {reply['id']}, giving this reason.")
    assert withdrawn["quote"] == "the issue is gone"


def test_a_models_part_is_shown_in_full(tmp_path):
    with RouterModel(every("accept", note="A slow page.", assessment=passing("slow", "takes 9 s"))) as model:
        home = Mandated(tmp_path, INBOX + model.table(), AUTO)
        home.run(message(1, "a", "alice", "checkout takes 9 s"))
    told, shown = home.one("why", "T-1"), home("why", "T-1").out
    assert (told["model"]["name"], told["model"]["tokens"]) == ("scripted", TOKENS)
    assert told["model"]["card"] in model.requests[0].cards
    assert told["model"]["routes"][0]["assessment"]["evidence"] == ["takes 9 s"]
    for words in ("scripted", f"{TOKENS} tokens", "runtime/orchestrator", "│ <card>", "│ Judged slow.", "│ takes 9 s"):
        assert words in shown


def as_toml(table, path=()):
    values = {key: value for key, value in table.items() if not isinstance(value, dict)}
    lines = [f"[{'.'.join(path)}]"] * bool(path) + [f"{key} = {toml_value(value)}" for key, value in values.items()]
    return "\n".join(lines + [as_toml(value, (*path, key)) for key, value in table.items() if key not in values])


def merged(table, edit):
    inner = {key: merged(table.get(key, {}), value) for key, value in edit.items() if isinstance(value, dict)}
    return table | edit | inner


@pytest.mark.parametrize(
    ("policy", "line", "first", "options"),
    [
        (POLICY, message(1, 1, "ou_7d8A", "@agent go"), 'allow = ["alice", "carol", "ou_7d8a"]', 3),
        (POLICY, message(1, 1, "ci", "slow", sender_kind="ci", scope="ci"), 'unlisted_unaddressed = "inferred"', 1),
        (POLICY, message(1, 1, "sweep", "@agent go", sender_kind="bot"), 'bots = ["renovate", "sweep"]', 1),
        ('mode = "off"\n' + POLICY, message(1, 1, "alice", "slow"), 'mode = "observe"', 1),
        ('mode = "off"\n' + POLICY, message(1, 1, "bob", "slow"), 'mode = "observe"', 2),
        ('mode = "observe"', message(1, 1, "bob", "@agent go"), 'allow = ["bob"]', 3),
        (RULE + POLICY, message(1, 1, "alice", "slow"), 'mode = "auto"', 1),
        (RULE + "trial = true\n" + POLICY, message(1, 1, "alice", "slow"), "trial = false", 1),
    ],
)
def test_each_piece_of_advice_really_lets_the_message_through(tmp_path, policy, line, first, options):
    home = Mandated(tmp_path, policy=policy)
    home.run(line)
    told = home.one("why", "inbox:1")
    assert told["mandate"] is None
    assert len(told["would_admit"]) == options
    assert first in told["would_admit"][0]["toml"]
    assert first in home("why", "inbox:1").out
    for number, advice in enumerate(told["would_admit"], 2):
        home.apply(as_toml(merged(tomllib.loads(policy), tomllib.loads(advice["toml"]))))
        home.run(line | {"id": number, "thread": number})
        decision = home.rows("decisions")[-1]
        assert decision["strength"] == advice["strength"] is not None
        assert decision["outcome"] == "accept" or not told["decision"]["would_accept"]


def test_advice_brings_back_no_name_that_was_removed_since(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "bob", "@agent go"))
    home.apply('[sources.inbox]\nallow = ["carol", "bob"]')
    told = home.one("why", "D-1")
    assert tomllib.loads(told["would_admit"][0]["toml"])["sources"]["inbox"]["allow"] == ["bob", "carol"]
    assert told["hints"] == ["Today's policy lets it through: `mandated reevaluate D-1` judges it again."]
    home("reevaluate", "D-1")
    assert "is waiting to be judged again" in home.one("why", "D-1")["answer"]
    home.run()
    assert "see D-2" in home.one("why", "D-1")["answer"]
    assert home.one("why", "inbox:1")["ticket"] == "T-1"


def test_someone_under_a_bound_name_is_not_advised_onto_the_list(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "alice", "hello", sender_id="1"), message(2, 2, "alice", "@agent go", sender_id="666"))
    told = home.one("why", "inbox:2")
    assert "bound to another account" in told["answer"]
    assert not any("allow" in advice["toml"] for advice in told["would_admit"])


def test_a_message_without_a_decision_says_where_it_stands(tmp_path):
    home = Mandated(tmp_path, policy=AUTO)
    home.run(
        message(1, "a", "alice", "@agent go"),
        message(2, "a", "bob", "hm"),
        {"id": 3, "thread": "b", "closed": "closed"},
    )
    home("backfill", home.lines(message(4, "c", "alice", "it is slow")))
    home.run(message(6, "a", "alice", "stop"))
    home("pause")
    home.ingest(message(5, "d", "alice", "@agent next"))
    answers = {key: home.one("why", f"inbox:{key}") for key in range(2, 7)}
    assert "went to T-1" in answers[2]["answer"]
    assert (answers[2]["decision"], answers[2]["mandate"]["trigger"]) == (None, "inbox:1")
    assert "is a notice" in answers[3]["answer"]
    assert "backfilled history" in answers[4]["answer"]
    assert answers[4]["would_admit"] == []
    assert "is waiting to be judged." in answers[5]["answer"]
    assert "paused" in answers[5]["hints"][0]
    assert answers[6]["answer"].startswith("inbox:6 stopped T-1")
    assert "acknowledgement on inbox:a was sent" in answers[6]["story"][-1]["text"]


def test_where_no_policy_would_help_it_says_so(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, "a", "alice", "@agent go"), message(2, "a", "build", "tests failed", sender_kind="ci"))
    told = home.one("why", "inbox:2")
    assert (told["would_admit"], told["hints"][0]) == ([], "No setting of the policy lets such a message through.")


def test_with_no_policy_the_answer_says_so(tmp_path):
    home = Mandated(tmp_path, policy=None)
    home.run(message(1, 1, "alice", "@agent go"))
    assert "no policy had been applied" in home.one("why", "inbox:1")["answer"]


def test_a_url_is_found_as_people_paste_it(tmp_path, database):
    home, pull = Mandated(tmp_path, database + INBOX), "https://git.test/acme/shop/pull/2"
    home.run(
        message(1, "a", "bob", "it hangs", url=ISSUE),
        message(2, "a", "alice", "@agent look", url=f"{ISSUE}#issuecomment-5"),
        message(3, "a", "bob", "thanks", url=f"{ISSUE}#issuecomment-6"),
        message(4, "b", "bob", "typo", url=f"{pull}#discussion_r9"),
        message(5, "c", "bob", "another", url=f"{ISSUE}0"),
    )
    meant = {
        f"{ISSUE}#issuecomment-6": "inbox:3",
        f" <{ISSUE}/?notification=1#issuecomment-6>\n": "inbox:3",
        f"{ISSUE}/": "inbox:2",
        f"{ISSUE}#issue-77": "inbox:1",
        f"{ISSUE}0/": "inbox:5",
        f"{pull}/files#r9": "inbox:4",
        pull: "inbox:4",
    }
    assert {url: home.one("why", url)["trigger"]["key"] for url in meant} == meant
    assert "inbox:1" in home.one("why", ISSUE)["remark"]
    assert "no message at #event-9" in home.one("why", f"{ISSUE}#event-9")["remark"]
    assert f"ask about {ISSUE}" in home("why", f"{ISSUE}#issuecomment-404", status=1).err


def test_a_commit_leads_to_its_ticket(tmp_path):
    home, one, other = Mandated(tmp_path), "abcdef12" + "0" * 32, "abcdef13" + "0" * 32
    home.run(message(1, 1, "alice", "@agent go"))
    with control.own_writer(Home(home.path)) as context:
        anyio.run(
            context.writer.submit, lambda state: state.run(record_push(state, "T-1", "mandated/T-1", [one, other]))
        )
    for subject in (one, "ABCDEF12", f"https://git.test/acme/shop/pull/2/commits/{one}"):
        assert home.one("why", subject)["answer"].startswith("The commit abcdef120000 is the work of T-1.")
    assert "more than one commit" in home("why", "abcdef1", status=1).err


@pytest.mark.parametrize("subject", ["T-9", "D-" + "9" * 30, "inbox:9", ISSUE, "abcdef1", "", "\x00\udcff", "%"])
def test_an_unknown_subject_is_refused(tmp_path, subject):
    assert Mandated(tmp_path)("why", subject, status=1).err.startswith("mandated: ")


def test_outside_text_cannot_pass_for_the_story(tmp_path):
    home, sender = Mandated(tmp_path), "bob is listed. eve"
    home.run(message(1, 1, sender, "hi\x1b[2J\n  9  Decision  D-1 accepted [bold]it\u202e\n" + "word " * 2_000))
    shown = home("why", "inbox:1").out
    assert f'"{sender}" is not on the allow list' in shown
    assert not re.search("[\x1b\u202e]", shown)
    assert all("│" in line for line in shown.splitlines() if "accepted [bold]it" in line or "word word" in line)
    assert shown.count("word") < 200
    assert home("why", "inbox:1", "--full").out.count("word") == 2_000


def test_a_long_story_keeps_both_ends(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(0, 1, "alice", "@agent go"), *(message(n, 1, "bob", f"remark {n}.") for n in range(1, 80)))
    shown = home("why", "T-1").out
    assert "@agent go" in shown
    assert "inbox:79 to handle" in shown
    assert "more entries; --full" in shown
    assert "more entries" not in home("why", "T-1", "--full").out


def test_the_story_comes_from_the_log_and_not_from_the_projections(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "alice", "@agent go"))
    before = home.one("why", "T-1")
    lie = "SET rest = CAST(replace(CAST(rest AS TEXT), 'alice', 'carol') AS BLOB)"
    tamper(home, f"UPDATE tickets {lie}; UPDATE triggers SET sender = 'carol'")
    assert home.ticket()["mandate"]["sender"] == "carol"
    assert home.one("why", "T-1") == before


def test_no_query_scans_a_table(tmp_path):
    home, asked = Mandated(tmp_path), []
    home.run(message(1, "a", "alice", "@agent go", url=ISSUE), message(2, "b", "bob", "no", url=f"{ISSUE}0#x"))
    place = Home(home.path)
    with place.snapshot() as state:
        state.connection.connection.set_trace_callback(asked.append)
        for subject in ("T-1", "D-2", "inbox:b", ISSUE, f"{ISSUE}0"):
            why(state, subject)
        plans = [state.connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}").all() for sql in asked[:]]
    place.close()
    assert {step[-1].split()[0] for plan in plans for step in plan} <= {"SEARCH", "USE"}


def test_a_message_that_no_turn_read_before_the_stop_says_so(mandated):
    mandated.run(message(1, 1, "alice", "@agent go"), message(2, 1, "carol", "with tests"))
    mandated("stop", "T-1")

    assert mandated.one("why", "inbox:2")["answer"].endswith("No turn has read it.")
