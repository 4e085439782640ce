"""Turns under the real passes, with real processes."""

import json

from tests.support.home import INBOX, Mandated, command_executor, eventually, message

WAIT_FOR_RELEASE = """
import pathlib, time
folder = pathlib.Path(sys.argv[0]).parent
(folder / f"{turn['ticket']}.began").touch()
while not (folder / "release").exists():
    time.sleep(0.05)
"""
DONE = "call(tool='report', status='ready', summary='Done.')"


def asks(*numbers):
    return [message(number, number, "alice", "@agent fix it") for number in numbers]


def test_turns_keep_to_the_slots_and_one_more_is_kept_for_a_person_who_waits(tmp_path):
    mandated = Mandated(tmp_path, INBOX + command_executor(WAIT_FOR_RELEASE + DONE, tmp_path, "slots = 2"))

    def phases():
        return [ticket["phase"] for ticket in mandated.rows("tickets")]

    with mandated.serving():
        mandated.ingest(*asks(1, 2, 3, 4, 5))
        eventually(lambda: phases()[:2] == ["working"] * 2)
        mandated.ingest(message(6, 3, "bob", "hurry"), message(7, 4, "carol", "hurry"), message(8, 5, "carol", "hurry"))
        eventually((tmp_path / "T-4.began").exists)
        assert phases() == ["working", "working", "queued", "working", "queued"]
        (tmp_path / "release").touch()
        eventually(lambda: set(phases()) == {"ended"})


def test_a_turn_that_runs_out_of_time_is_ended_and_its_ticket_held(tmp_path):
    config = INBOX + command_executor(WAIT_FOR_RELEASE, tmp_path) + "[budgets]\nminutes_per_turn = 0.005\n"
    mandated = Mandated(tmp_path, config)
    mandated.run(*asks(1))

    ticket = mandated.ticket()
    assert (ticket["phase"], ticket["budget"], ticket["usage"]["turns"]) == ("over_budget", "minutes", 1)
    assert [(report["status"], report["by_host"]) for report in ticket["reports"]] == [("failed", True)]
    assert len(ticket["transcripts"]) == 1


def test_turns_wait_while_the_disk_is_nearly_full_and_while_the_service_is_paused(tmp_path):
    config = INBOX + command_executor(DONE, tmp_path)
    mandated = Mandated(tmp_path, config + "[health]\nmin_free_megabytes = 1_000_000_000\n")
    mandated.run(*asks(1))
    mandated.configure(config)
    mandated("pause")
    mandated.run()
    assert mandated.phase() == "queued"

    mandated("resume")
    mandated.run()
    assert mandated.phase() == "ended"


def test_a_secret_that_an_agent_repeats_reaches_neither_the_log_nor_a_reply(tmp_path):
    secret = "s3cr3t-of-the-inbox"
    script = f"call(tool='report', status='ready', summary='It is {secret}.')"
    mandated = Mandated(tmp_path, INBOX + 'token_env = "T"\n' + command_executor(script, tmp_path), env={"T": secret})
    mandated.run(*asks(1))

    last = json.loads((mandated.path / "inbox.replies.jsonl").read_text().splitlines()[-1])
    assert last["text"] == "T-1 is done.\n\nIt is [secret]."
    assert not any(secret.encode() in path.read_bytes() for path in mandated.path.rglob("*") if path.is_file())


def test_a_secret_that_is_passed_to_an_agent_is_neither_reported_nor_pushed(tmp_path, remote):
    script = """
import os, subprocess
if turn["inputs"]:
    call(tool="report", status="blocked", summary=f"{os.environ['NPM_TOKEN']} in {os.environ['STAGE']}")
else:
    subprocess.run("echo $NPM_TOKEN > .npmrc && git add . && git commit -qm Login", shell=True, check=True)
    call(tool="report", status="ready", summary="Done.", pull_request={"title": "Login"})
"""
    agent = command_executor(script, tmp_path, 'pass_env = ["NPM_TOKEN", "STAGE"]')
    env = {"NPM_TOKEN": "token-of-the-registry", "STAGE": "production"}
    mandated = Mandated(tmp_path, f'{INBOX}repository = "{remote.url}"\n{agent}', env=env)
    mandated.run(*asks(1))

    assert mandated.ticket()["commits"] == []
    assert "[secret] in production" in mandated.rows("replies")[-1]["text"]
    assert env["NPM_TOKEN"] not in mandated("export", "--texts").out


def test_a_workspace_goes_once_its_ticket_has_been_over_for_long_enough(tmp_path):
    script = "open('note.txt', 'w').close()\nif turn['ticket'] == 'T-1': " + DONE
    mandated = Mandated(tmp_path, INBOX + command_executor(script, tmp_path))
    mandated.run(*asks(1, 2))
    mandated.run()
    assert len(list(mandated.path.rglob("note.txt"))) == 2

    mandated.configure(INBOX + command_executor(script, tmp_path, "keep_days = 0"))
    mandated.run()
    [kept] = mandated.path.rglob("note.txt")
    assert "T-2" in kept.parts


def test_an_idle_run_appends_nothing(tmp_path):
    mandated = Mandated(tmp_path, INBOX + command_executor("", tmp_path))
    mandated.run(*asks(1))
    log = mandated.rows("log")
    mandated.run()

    assert mandated.rows("log") == log


def test_an_agent_that_goes_on_after_ending_its_ticket_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("mandated.service.effects.turns._EXIT_SECONDS", 0.2)
    mandated = Mandated(tmp_path, INBOX + command_executor(DONE + WAIT_FOR_RELEASE, tmp_path))
    mandated.run(*asks(1))

    assert mandated.ticket()["outcome"] == "completed"
    assert [event["data"]["outcome"] for event in mandated.rows("log", "--type", "turn.ended")] == ["cancelled"]


def test_run_names_a_ticket_that_could_not_be_started(tmp_path):
    mandated = Mandated(
        tmp_path, INBOX + '[executor]\nkind = "command"\nsandbox = "none"\ncommand = ["no-such-agent"]\n'
    )

    assert "no-such-agent" in mandated.run(*asks(1)).out
