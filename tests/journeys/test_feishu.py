"""A team in Feishu, the real service, and GitHub."""

import json
import re
from pathlib import Path

import httpx

from tests.executors.rig import Remote
from tests.fakes.feishu.chats import ALICE, BOB, BOT, VERIFICATION_TOKEN, now, text
from tests.fakes.feishu.server import APP_SECRET, ENCRYPT_KEY, ENVIRON
from tests.fakes.feishu.wire import seal
from tests.fakes.github.server import TOKEN, FakeGitHub
from tests.fakes.github.world import git
from tests.support.home import Mandated, command_executor, eventually

POLICY = f'[sources.chat]\nallow = ["{ALICE.open_id}"]\n[sources.gh]\nallow = ["alice"]\n'
CALLBACK = {"events": "callback", "verification_token_env": "FEISHU_TOKEN", "encrypt_key_env": "FEISHU_KEY"}
AGENT = """
import os, pathlib, subprocess, time
said = [turn["request"]["text"], *(each["text"] for each in turn["inputs"])]
if "rewrite" in said[0]:
    pathlib.Path(sys.argv[0]).with_name(turn["ticket"]).write_text(str(os.getpid()))
    time.sleep(120)
seconds = 5 if "make it 5" in said[-1] else 3
pathlib.Path("timeout.txt").write_text(str(seconds))
subprocess.run("git add . && git commit -qm Timeout", shell=True, check=True)
call(tool="report", status="ready", summary=f"Login waits {seconds} s.", pull_request={"title": "Timeout", "body": ""})
"""


def table(name, keys):
    return f"[sources.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def home(folder, feishu, more="", **changes):
    config = table("chat", feishu.settings(kind="feishu", **changes)) + more
    return Mandated(folder, config, POLICY, ENVIRON | {"GH_TOKEN": TOKEN})


def said(feishu, words, topic_of=None):
    return eventually(lambda: [each for each in feishu.sent(topic_of) if words in each.text])


def outcomes(mandated):
    return [(each["outcome"], each["reason"]) for each in mandated.rows("decisions")]


def test_a_request_in_a_group_becomes_a_pull_request_and_a_stop_ends_another_in_mid_turn(tmp_path, feishu):
    with FakeGitHub(tmp_path / "github") as github:
        shop = github.create_repository("acme/shop")
        forge = {"kind": "github", "bot": "agent", "repositories": ["acme/shop"], "token_env": "GH_TOKEN"}
        forge |= {"api_url": github.api_url, "poll_seconds": 0.2, "settle_seconds": 0, "write_seconds": 0}
        more = table("gh", forge) + command_executor(AGENT, tmp_path, "slots = 1")
        mandated = home(tmp_path, feishu, more, repository="gh:acme/shop")
        with mandated.serving():
            eventually(lambda: feishu.link.connected)
            request = feishu.say(BOT, " add a timeout to login")
            said(feishu, "Login waits 3 s.", topic_of=request)
            pull = shop.issues[1]

            github.review(pull, "alice", "CHANGES_REQUESTED", inline=["Please make it 5."])
            said(feishu, "Login waits 5 s.", topic_of=request)

            endless = feishu.say(BOT, " rewrite everything")
            process = Path("/proc", eventually(lambda: (tmp_path / "T-2").exists() and (tmp_path / "T-2").read_text()))
            feishu.say(BOT, " rewrite the rest")
            eventually(lambda: mandated.phase("T-3") == "queued")
            feishu.say("停止", topic_of=endless)
            eventually(lambda: not process.exists() and len(feishu.sent(endless)) == 2)
            eventually(lambda: mandated.phase("T-3") == "working")

            github.merge(pull, "alice")
            eventually(lambda: mandated.phase("T-1") == "ended")

    acknowledgement, first_result, second_result = (each.text for each in feishu.sent(request))
    assert "T-1" in acknowledgement
    assert f"{github.url}/acme/shop/pull/1" in first_result
    assert "Login waits 5 s." in second_result
    assert git(shop.folder, "show", "main:timeout.txt") == "5"
    assert [(each["outcome"], each["pull_request"]) for each in mandated.rows("tickets")] == [
        ("merged", "gh:acme/shop#1"),
        ("stopped", None),
        (None, None),
    ]
    assert outcomes(mandated) == [("accept", None)] * 3 + [("stop", None)]


def test_a_stop_in_a_direct_chat_is_simply_the_next_message(tmp_path, feishu):
    mandated = home(tmp_path, feishu)
    with mandated.serving():
        eventually(lambda: feishu.link.connected)
        feishu.say("add a timeout", chat=ALICE.direct_chat)
        said(feishu, "T-1")
        feishu.say("停止", chat=ALICE.direct_chat)
        feishu.say("add a retry instead", chat=ALICE.direct_chat)
        said(feishu, "T-2")
    assert [each["outcome"] for each in mandated.rows("tickets")] == ["stopped", None]
    assert {(each.chat, each.topic) for each in feishu.sent()} == {(ALICE.direct_chat, None)}


def test_a_stop_counts_with_a_mention_in_front_and_is_never_a_request(tmp_path, feishu):
    mandated = home(tmp_path, feishu, bot=BOT.open_id)
    request = text(BOT, " add a timeout")
    mandated.run(request.event())
    mandated.run(text(BOT, " 停止").event())
    mandated.run(text(BOT, "停止", sender=BOB, root=request.id).event())
    mandated.run(text(BOT, "停止", root=request.id).event())
    assert outcomes(mandated) == [
        ("accept", None),
        ("ignore", "nothing_to_stop"),
        ("ignore", "stop_not_explicit"),
        ("stop", None),
    ]


def test_a_stop_beside_the_tickets_thread_is_told_that_the_work_goes_on(tmp_path, feishu):
    def warnings():
        return [each.text for each in feishu.sent() if "Nothing was stopped" in each.text]

    mandated = home(tmp_path, feishu, bot=BOT.open_id)
    mandated.run(feishu.say("停止").event())
    request = feishu.say(BOT, " add a timeout")
    mandated.run(request.event())
    withdrawn = feishu.say(BOT, " add a retry")
    mandated.run(withdrawn.event(), feishu.say("stop", topic_of=withdrawn).event())
    mandated.run(feishu.say("停止", sender=BOB).event())
    assert warnings() == []

    mandated.run(
        feishu.say("停止").event(),
        feishu.say("stop", topic_of=feishu.say("and hurry", root=request.id)).event(),
        feishu.say("stop", chat=ALICE.direct_chat).event(),
    )
    assert warnings() == ['Nothing was stopped here. Still running: T-1. Write "stop" where it was accepted.'] * 3
    assert [each["outcome"] for each in mandated.rows("tickets")] == [None]


def test_a_reply_that_the_content_filter_refuses_is_not_logged_as_sent(tmp_path, feishu):
    mandated = home(
        tmp_path, feishu, command_executor('call(tool="report", status="ready", summary="Rude.")', tmp_path)
    )
    feishu.filtered_word = "Rude"
    mandated.run(feishu.say("add a timeout", chat=ALICE.direct_chat).event())
    assert [each["state"] for each in mandated.rows("replies")] == ["sent", "withdrawn"]
    assert "content filter" in feishu.sent()[1].text
    assert "content filter" in " ".join(mandated("why", "T-1").out.split())


def test_an_old_line_from_a_file_does_not_move_the_first_start_back(tmp_path, feishu):
    mandated = home(tmp_path, feishu)
    mandated.ingest(text("a year ago", created=now() - 365 * 86_400_000).event())
    feishu.say(BOT, " from yesterday", created=now() - 86_400_000)
    with mandated.serving():
        eventually(lambda: feishu.link.connected)
        request = feishu.say(BOT, " add a timeout")
        said(feishu, "T-1")
    assert [each["mandate"]["trigger"] for each in mandated.rows("tickets")] == [f"chat:{request.id}"]


def test_a_recalled_request_starts_nothing_and_an_accepted_one_is_told(tmp_path, feishu):
    mandated = home(tmp_path, feishu)
    with mandated.serving():
        eventually(lambda: feishu.link.connected)
        accepted = feishu.say(BOT, " fix this", quoting=feishu.say("login is broken", sender=BOB))
        said(feishu, "T-1")
        feishu.recall(accepted)
        mandated("pause")
        feishu.recall(feishu.say(BOT, " delete the database"))
        overtaken = text(BOT, " delete the backups")
        feishu.link.push(overtaken.recall_event())
        feishu.link.push(overtaken.event())
        eventually(lambda: not feishu.link.unacknowledged)
        mandated("resume")
        eventually(lambda: len(outcomes(mandated)) == 4)
    assert outcomes(mandated)[1:] == [("accept", None), ("ignore", "withdrawn"), ("ignore", "withdrawn")]
    assert [each["trigger"] for each in mandated.ticket()["inputs"]] == [f"chat:{accepted.id}/recalled"]
    assert mandated.phase() == "queued"


def test_a_crash_loses_no_request_and_doubles_no_reply(tmp_path, feishu):
    mandated = home(tmp_path, feishu)
    feishu.say(BOT, " from before the first start", created=now() - 1000)
    feishu.answers_replies = False
    with mandated.serving() as served:
        eventually(lambda: feishu.link.connected)
        first = feishu.say(BOT, " add a timeout")
        said(feishu, "T-1")
        served.kill()
    feishu.answers_replies = True
    second = feishu.say(BOT, " add a retry", live=False)
    feishu.say(BOT, " and never mind", topic_of=(third := feishu.say("a thought", sender=BOB, live=False)), live=False)
    feishu.say("停止", topic_of=third, live=False)
    with mandated.serving():
        said(feishu, "T-2")
        feishu.link.push(first.event())
        feishu.link.redeliver()
        eventually(lambda: not feishu.link.unacknowledged)
        eventually(lambda: {each["state"] for each in mandated.rows("replies")} == {"sent"})
    assert [each["mandate"]["trigger"] for each in mandated.rows("tickets")] == [
        f"chat:{first.id}",
        f"chat:{second.id}",
    ]
    assert [each.root for each in feishu.sent()] == [first.id, second.id]


def test_callbacks_are_checked_and_answered_once_they_are_stored(tmp_path, feishu):
    mandated = home(tmp_path, feishu, **CALLBACK)
    with mandated.serving() as served, httpx.Client(base_url=served.url) as client:

        def post(headers, body):
            return client.post("/hooks/chat", headers=headers, content=body)

        check = {"type": "url_verification", "challenge": "c-1", "token": VERIFICATION_TOKEN}
        assert post(*seal(check, ENCRYPT_KEY)).json() == {"challenge": "c-1"}
        eventually(lambda: feishu.calls)
        request = feishu.say(BOT, f" the secret {APP_SECRET} leaked")
        headers, body = seal(request.event(), ENCRYPT_KEY)
        forged = [post({}, body), post(headers, body[:-20]), post(headers, b'{"encrypt": "AAAA"}'), post({}, b"\xff")]
        assert {(each.status_code, each.text) for each in forged} == {(401, forged[0].text)}

        assert post(headers, body).status_code == 200
        (trigger,) = mandated.rows("triggers")
        said(feishu, "T-1", topic_of=request)
    assert trigger["key"] == f"chat:{request.id}"
    assert APP_SECRET not in trigger["text"]


def test_an_operator_finds_an_open_id_sees_trouble_and_backfills(tmp_path, feishu):
    mandated = home(tmp_path, feishu)
    feishu.say(BOT, " from yesterday", created=now() - 86_400_000, live=False)
    assert "Signed in as Code Agent (ou_agent)" in mandated("doctor").out
    with mandated.serving():
        eventually(lambda: feishu.link.connected)
        request = feishu.say(BOT, " add a timeout", sender=BOB)
        eventually(lambda: outcomes(mandated) == [("ignore", "not_admitted")])
        line = re.search(r"allow = .*", mandated("why", "D-1").out)[0]
        mandated.apply(f"[sources.chat]\n{line}\n")
        mandated("reevaluate", "D-1")
        said(feishu, "T-1", topic_of=request)

        mandated("backfill", "--since", "7d")

        feishu.groups.clear()
        feishu.link.drop()
        eventually(lambda: "Add the bot to the chat" in mandated("status", status=None).out)
    assert [each["text"] for each in mandated.rows("triggers") if "backfill" in each["key"]] == [
        "@Code_Agent from yesterday",
        "@Code_Agent add a timeout",
    ]
    assert len(mandated.rows("tickets")) == len(feishu.sent()) == 1


def test_a_second_person_approves_in_the_requests_topic(tmp_path, feishu):
    remote = Remote(tmp_path)
    mandated = home(tmp_path, feishu, command_executor(AGENT, tmp_path), repository=remote.url)
    rule = f'approvals.all = {{ paths = ["*.txt"], by = ["{ALICE.open_id}", "{BOB.open_id}"] }}'
    mandated.apply(f'[sources.chat]\nallow = ["{ALICE.open_id}"]\n{rule}')
    with mandated.serving():
        eventually(lambda: feishu.link.connected)
        request = feishu.say(BOT, " add a timeout to login")
        commit = re.search(r"approve (\w{12})", said(feishu, "waits for approval", topic_of=request)[0].text)[1]

        feishu.say(BOT, f" approve {commit}", topic_of=request)
        said(feishu, "its sender asked for this work", topic_of=request)
        assert remote.branches() == ["trunk"]
        feishu.say(BOT, f" 批准 {commit}", sender=BOB, topic_of=request)
        said(feishu, "Login waits 3 s.", topic_of=request)

    assert remote.git("rev-parse", remote.branches()[0]).startswith(commit)
    mandated("verify", "--decisions")
