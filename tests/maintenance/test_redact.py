import gzip
import json
import random
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from mandated.audit.redaction.quoting import Quotations
from mandated.commands import control
from mandated.engine.intake.receiving import receive
from mandated.engine.work.publishing import record_push
from mandated.home.folder import Home
from mandated.maintenance.redact import erasing
from sources.inbox.lines import read_line
from tests.fakes.router_model import RouterModel, every, passing, routes
from tests.journeys.test_service import client
from tests.support.home import INBOX, POLICY, Mandated, command_executor, eventually, message

AUTO = f'mode = "auto"\n[rules.slow]\ntext = "A slow page."\nkeywords = ["slow"]\n{POLICY}'
SECRET = 'the page of Zebulon "Quixote"\nis slow, 密码是 sk-4711abcXYZ'
PIECES = ("Zebulon", "Quixote", "密码", "\\u5bc6", "sk-4711")
PARROT = """
said = turn["request"]["text"]
print("working"); print(said); print(json.dumps(said)); print("key:", said.split()[-1]); print("worked")
call(tool="report", status="progress", summary="Nothing of it is repeated here.")
call(tool="answer", trigger=turn["request"]["key"], text="You wrote: " + said.upper())
call(tool="invented", text=said)
call(tool="report", status="blocked", summary="I need more.", question=f"Is {said.split()[-1]} right?")
call(tool="report", status="ready", summary=said, pull_request={"title": "A fix", "body": said})
"""


def holding(home, pieces=PIECES):
    """The files of the home in whose bytes any of the pieces is."""
    files = [path for path in home.path.rglob("*") if path.is_file()]
    needles = [piece.lower().encode() for piece in pieces]
    return sorted(path.name for path in files if any(needle in path.read_bytes().lower() for needle in needles))


@pytest.mark.parametrize("serving", [False, True])
def test_the_words_leave_every_byte_of_the_home(tmp_path, serving):
    with RouterModel(every("accept", note="About Zebulon.", assessment=passing("slow", "Zebulon"))) as model:
        home = Mandated(tmp_path, INBOX + model.table() + command_executor(PARROT, tmp_path), AUTO)
        home("backfill", home.lines(message(1, "a", "alice", SECRET)))
        home.run(message(1, "a", "alice", SECRET))
        model.script = [every("ignore")]
        home.run(message(2, "b", "carol", "@agent an innocent request"))
        assert holding(home) == ["inbox.replies.jsonl", "mandated.db"]
        replies, before = home.path / "inbox.replies.jsonl", len(home.rows("log"))
        size = replies.stat().st_size
        with home.serving() if serving else nullcontext():
            result = home.one("redact", "inbox:1", "--yes", "--reason", "asked for")
            assert holding(home) == []

    assert result["triggers"] == ["inbox:1", "inbox~backfill:1"]
    assert {each["kind"] for each in result["cannot_clean"]} == {"reply", "pull_request", "model", "workspace"}
    assert [each["type"] for each in home.rows("log")[before:]][:2] == ["texts.redacted", "transcript.recorded"]
    assert [json.loads(line)["text"] for line in replies.read_text().splitlines()] == [
        reply["text"] for reply in home.rows("replies") if reply["state"] == "sent"
    ]
    assert replies.stat().st_size == size
    transcript = home.transcript()
    assert all(words in transcript for words in ("working", "worked", "Nothing of it"))
    summaries = [report["summary"] for report in home.ticket()["reports"]]
    assert summaries == ["Nothing of it is repeated here.", "I need more.", "[redacted]"]
    assert home.one("why", "inbox:2")["trigger"]["text"] == "@agent an innocent request"
    story = home.one("why", "T-1")["story"]
    assert (story[-1]["topic"], story[-1]["quote"]) == ("Redaction", "asked for")
    assert home.one("verify", "--decisions")["redacted"] == result["texts"]
    home("rebuild", "--check")


def test_nothing_is_erased_without_consent_and_a_repeat_appends_nothing(tmp_path, database):
    home = Mandated(tmp_path, database + INBOX)
    home.run(message(1, 1, "bob", SECRET, url="https://git.test/1"))
    log = home.rows("log")
    assert "--yes" in home("redact", "inbox:1", status=1).err
    assert "https://git.test/1" in home("redact", "inbox:1", "--dry-run", "--yes").out
    assert "no Trigger inbox:2" in home("redact", "inbox:1", "inbox:2", "--yes", status=1).err
    home("redact", status=2)
    assert (home.rows("log"), home.rows("triggers")[0]["text"]) == (log, SECRET)
    home("redact", "inbox:1", "--yes")
    assert "already" in home("redact", "inbox:1", "--yes").out
    assert (len(home.rows("log")), home.rows("triggers")[0]["text"]) == (len(log) + 1, "[redacted]")
    assert home.one("verify", "--decisions")["redacted"] == 1


def test_a_senders_texts_leave_no_trace_among_many_that_stay(tmp_path):
    home, draw = Mandated(tmp_path), random.Random(1)
    senders = [draw.choice(["Bob", "dan", "eve"]) for _ in range(900)]
    home.run(*(message(n, n, who, f"{who}wrote{n} " * draw.choice([1, 9, 40, 900])) for n, who in enumerate(senders)))
    for gone in ("dan", "bob"):
        home("redact", "--sender", gone, "--yes")
        assert holding(home, [f"{gone}wrote"]) == []
    assert [each["text"].startswith("evewrote") for each in home.rows("triggers")] == [s == "eve" for s in senders]


def test_one_name_in_two_sources_is_not_taken_for_one_person(tmp_path):
    home = Mandated(tmp_path, INBOX + '[sources.other]\nkind = "inbox"\n')
    for source in ("inbox", "other"):
        home.run(message(1, 1, "bob", "hello there"), source=source)
    assert "--source" in home("redact", "--sender", "bob", "--yes", status=1).err
    assert home.one("redact", "--sender", "bob", "--source", "other", "--yes")["triggers"] == ["other:1"]


def test_an_edit_goes_too_but_anothers_repetition_and_backups_are_only_listed(tmp_path):
    home, url = Mandated(tmp_path), "https://git.test/1#c1"
    home.run(
        message(1, 1, "bob", SECRET, url=url),
        message("1-edited", 1, "bob", f"@agent {SECRET}", url=url),
        message(2, 1, "dan", f"> {SECRET}\n\nOops.", url=f"{url}0"),
    )
    backup = home.one("backup")["backup"]
    result = home.one("redact", "inbox:1", "--yes")
    assert result["triggers"] == ["inbox:1", "inbox:1-edited"]
    places = [(each["kind"], each["where"]) for each in result["cannot_clean"]]
    assert places == [("original", url), ("message", "inbox:2"), ("backup", backup)]


def test_an_edit_is_found_whatever_letters_its_address_has(each_database):
    url = "https://git.test/Äpfel/Übersicht#C1"
    each_database.run(
        message(1, 1, "bob", SECRET, url=url),
        message("1-edited", 1, "bob", f"Well: {SECRET}", url=url),
        message(2, 1, "dan", SECRET, url=url.replace("C1", "c1")),
        message(3, 2, "dan", SECRET, url=url),
    )

    assert each_database.one("redact", "inbox:1", "--yes")["triggers"] == ["inbox:1", "inbox:1-edited"]


def test_a_list_of_repetitions_that_waits_in_a_file_is_complete(tmp_path, monkeypatch):
    home = Mandated(tmp_path)
    home.run(*(message(number, number, "dan" if number else "bob", SECRET) for number in range(6)))
    monkeypatch.setattr("mandated.queries.long_answers._BATCH", 2)

    places = home.one("redact", "inbox:0", "--yes")["cannot_clean"]

    assert places == [{"kind": "message", "where": f"inbox:{number}"} for number in range(1, 6)]


def test_a_service_gives_a_long_list_of_repetitions_to_the_command_and_over_http(mandated):
    mandated.run(*(message(number, number, "dan" if number > 1 else "bob", SECRET) for number in range(1_100)))
    token = mandated("token", "create", "mei", "--role", "operator").out.strip()

    with mandated.serving() as served, client(served, token) as http:
        planned = http.post("/api/redact", json={"keys": ["inbox:0"]}).json()
        erased = http.post("/api/redact", json={"keys": ["inbox:0"], "yes": True}).json()
        shown = mandated("redact", "inbox:1", "--dry-run").out
        by_command = mandated.one("redact", "inbox:1", "--yes")

    places = [{"kind": "message", "where": f"inbox:{number}"} for number in range(1, 1_100)]
    assert planned["cannot_clean"] == erased["cannot_clean"] == places
    assert by_command["cannot_clean"] == places[1:]
    assert "and 1,088 more" in shown


def test_the_messages_of_a_sender_and_their_edits_are_found_a_few_at_a_time(mandated, monkeypatch):
    def said(id, number, sender):
        return message(id, number, sender, f"{SECRET} {number}", url=f"https://example.org/{number}")

    mandated.run(*(said(n, n, "bob") for n in range(5)), *(said(f"{n}-edited", n, "dan") for n in range(5)))
    monkeypatch.setattr("mandated.audit.redaction.search._SUBJECTS_AT_ONCE", 3)
    monkeypatch.setattr("projections.working_set.WorkingSet.max_cached", 1)

    erased = mandated.one("redact", "--sender", "bob", "--yes")["triggers"]

    assert erased == [f"inbox:{n}{edit}" for edit in ("", "-edited") for n in range(5)]
    assert {row["text"] for row in mandated.rows("triggers")} == {"[redacted]"}


def test_backups_made_elsewhere_and_a_log_left_by_a_move_are_listed(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "bob", SECRET))
    Path(home.one("backup")["backup"]).unlink()
    elsewhere = home.one("backup", tmp_path)["backup"]
    home("move", "sqlite:///new.db")
    home.configure('database = "sqlite:///new.db"\n' + INBOX)
    with (home.path / "maintenance.jsonl").open("a") as notes:
        notes.write('{"at": "20')
    places = home.one("redact", "inbox:1", "--yes")["cannot_clean"]
    assert [each["where"] for each in places] == [elsewhere, str(home.path / "mandated.db")]


def test_a_reason_that_quotes_the_message_goes_with_it(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "bob", SECRET))
    home("label", "D-1", "right", "--reason", "It only leaks sk-4711abcXYZ.")
    home("reevaluate", "D-1", "--reason", "Once more.")
    home("redact", "inbox:1", "--yes")
    assert holding(home) == []
    assert "Once more." in home("why", "D-1").out


def test_the_mirror_that_holds_a_tickets_commits_is_listed(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "alice", f"@agent {SECRET}"))
    (mirror := home.path / "mirrors/shop.git").mkdir(parents=True)
    assert home.one("redact", "inbox:1", "--dry-run")["cannot_clean"] == []
    with control.own_writer(Home(home.path)) as context:
        anyio.run(context.writer.submit, lambda state: state.run(record_push(state, "T-1", "mandated/T-1", ["a" * 40])))
    assert home.one("redact", "inbox:1", "--dry-run")["cannot_clean"] == [{"kind": "mirror", "where": str(mirror)}]


def test_a_waiting_request_is_withdrawn_and_a_waiting_stop_is_honoured(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, "a", "alice", "@agent go"))
    home.ingest(message(2, "b", "alice", f"@agent {SECRET}"), message(3, "a", "alice", "stop, Zebulon minds"))
    home("redact", "inbox:2", "inbox:3", "--yes")
    home.run()
    assert [(each["outcome"], each["reason"]) for each in home.rows("decisions")[1:]] == [
        ("stop", None),
        ("ignore", "withdrawn"),
    ]
    assert "redacted" in home("reevaluate", "D-3", status=1).err
    home("verify", "--decisions")


def test_no_turn_starts_on_erased_words(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, "a", "alice", f"@agent {SECRET}"), message(2, "a", "alice", "and tell Zebulon"))
    assert home.one("redact", "inbox:1", "inbox:2", "--yes")["held"] == ["T-1"]
    echo = 'call(tool="report", status="progress", summary=" + ".join(each["text"] for each in turn["inputs"]))'
    home.configure(INBOX + command_executor(echo, tmp_path))
    home.run()
    assert (home.phase(), home.ticket()["usage"]["turns"], len(home.rows("replies"))) == ("blocked", 0, 1)
    assert "redacted before" in home.one("why", "inbox:2")["answer"]
    home.run(message(3, "a", "alice", "speed up the profile page"))
    assert home.ticket()["reports"][-1]["summary"] == "speed up the profile page"


def test_a_running_turn_is_ended_before_it_can_repeat_the_words(tmp_path):
    chatter = 'import time\nwhile said := [i["text"] for i in turn["inputs"] if i["trigger"]]:\n'
    chatter += "    print(said[0], flush=True); time.sleep(0.02)"
    home = Mandated(tmp_path, INBOX + command_executor(chatter, tmp_path))
    home.ingest(message(1, "a", "alice", "@agent go"), message(2, "a", "bob", SECRET))
    with home.serving():
        eventually(lambda: "0001.recording" in holding(home))
        assert home.one("redact", "inbox:2", "--yes")["interrupted"] == ["T-1"]
        eventually(lambda: home.phase() == "idle")
    assert holding(home) == []
    assert home.ticket()["usage"]["turns"] == 2
    home("verify", "--decisions")


def test_a_models_answer_that_comes_after_the_redaction_is_not_kept(tmp_path):
    with RouterModel() as model:
        model.script = [model.held(routes({"trigger": "inbox:1", "action": "accept", "note": "Zebulon."}))]
        home = Mandated(tmp_path, INBOX + model.table())
        with home.serving():
            home.ingest(message(1, "a", "alice", f"@agent {SECRET}"))
            assert model.thinking.wait(30)
            home("redact", "inbox:1", "--yes")
            model.released.set()
            eventually(lambda: home.rows("log", "--type", "model.called"))
    assert (holding(home), home.rows("tickets")) == ([], [])


def test_a_reader_that_keeps_old_pages_alive_is_reported_and_a_repeat_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(erasing, "SCRUB_SECONDS", 0)
    home = Mandated(tmp_path)
    home.run(message(1, 1, "bob", SECRET))
    with closing(sqlite3.connect(home.path / "mandated.db")) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM texts")
        assert "old copies" in home("redact", "inbox:1", "--yes", status=1).err
        reader.rollback()
        home("redact", "inbox:1", "--yes")
        assert holding(home) == []


REPEAT_ONE_WORD = """
word = turn["request"]["text"].split()[4].removeprefix("password=")
print("working"); print(f"trying <{word}>"); print(json.dumps({"note": "with\\n" + word}))
call(tool="report", status="ready", summary=f"Logged in ({word}).")
"""


def left(result, *kinds):
    return [each["where"] for each in result["cannot_clean"] if each["kind"] in kinds]


@pytest.mark.parametrize("written", ["p@ss!W0rd#1", "password=p@ss!W0rd#1"])
def test_a_password_that_the_agent_quoted_alone_is_erased_everywhere(tmp_path, written):
    home = Mandated(tmp_path, INBOX + command_executor(REPEAT_ONE_WORD, tmp_path))
    home.run(message(1, "a", "alice", f"@agent log in with {written} and look around"))
    home("pause", "--reason", "p@ss!W0rd#1 leaked")
    assert holding(home, ["W0rd"]) == ["inbox.replies.jsonl", "mandated.db"]

    home("redact", "inbox:1", "--yes", "--reason", "It has p@ss!W0rd#1 in it")

    assert holding(home, ["W0rd"]) == []
    assert "working" in home.transcript()
    home("verify")


@pytest.mark.parametrize("word", ["Swordfish", "trout", "p@ss1!x"])
@pytest.mark.parametrize("at_once", [True, False])
def test_a_lone_word_that_recurs_is_listed_and_erased_on_request(tmp_path, word, at_once):
    home = Mandated(tmp_path, INBOX + command_executor(REPEAT_ONE_WORD, tmp_path))
    home.run(message(1, "a", "alice", f"@agent log in with {word} and look around"))
    assert word.lower() in home("redact", "inbox:1", "--dry-run").out
    assert "look" not in home.one("redact", "inbox:1", "--dry-run")["recurring_words"]
    if not at_once:
        assert word.lower() in home.one("redact", "inbox:1", "--yes")["recurring_words"]

    result = home.one("redact", "--word", word, "inbox:1", "--word", "unrelated", "--yes")

    assert (holding(home, [word]), result["recurring_words"]) == ([], [])
    assert "working" in home.transcript()
    assert "short" in home("redact", "inbox:1", "--word", " ", "--yes", status=1).err


def test_a_restore_does_not_bring_back_what_went_for_a_lone_word(tmp_path):
    home = Mandated(tmp_path, INBOX + command_executor(REPEAT_ONE_WORD, tmp_path))
    home.run(message(1, "a", "alice", "@agent log in with swordfish and look around"))
    backup = home.one("backup", tmp_path)["backup"]
    home("redact", "inbox:1", "--word", "swordfish", "--yes")

    home("restore", backup)

    assert holding(home, ["swordfish"]) == []


def test_the_agents_name_is_no_quotation(tmp_path):
    home = Mandated(tmp_path)
    home.run(
        *(message(n, n, "bob", f"@agent-of-acme {text}", addressed="mention") for n, text in enumerate(["a", "b"]))
    )

    assert left(home.one("redact", "inbox:1", "--yes"), "message") == []


def test_whatever_still_holds_the_words_is_named(tmp_path):
    home = Mandated(tmp_path, INBOX + command_executor(REPEAT_ONE_WORD.replace('"ready"', '"blocked"'), tmp_path))
    home.run(message(1, "a", "alice", "@agent log in with p@ss!W0rd#1 and look around"))
    home.run(message(2, "b", "alice", "@agent do also try p@ss!W0rd#1 somewhere else"))
    backup = Path(home.one("backup", "--reason", "before erasing p@ss!W0rd#1")["backup"])
    home("restore", backup)
    strays = {
        ".mandated.db.x1.partial": b"",
        "old/copy": backup.read_bytes(),
        "old/copy.gz": gzip.compress(backup.read_bytes()),
        "export.jsonl": b"\n" * 2**20 + json.dumps("p@ss!W0rd#1").encode(),
    }
    (home.path / "old").mkdir()
    for name, content in {**strays, "old/harmless": b"nothing"}.items():
        (home.path / name).write_bytes(content)

    preview = home.one("redact", "inbox:1", "--dry-run")
    result = home.one("redact", "inbox:1", "--yes")

    assert result["cannot_clean"] == preview["cannot_clean"]
    assert left(result, "message") == ["inbox:2"]
    assert any("T-2" in where for where in left(result, "event"))
    named = [Path(where) for where in left(result, "workspace", "backup", "file")]
    assert {home.path / name for name in [*strays, "workspaces/T-2"]} <= set(named)
    assert home.path / "old/harmless" not in named
    unnamed = [path for path in home.path.rglob("*") if not any(map(path.is_relative_to, named)) and path.is_file()]
    assert [path.name for path in unnamed if b"W0rd" in path.read_bytes()] == ["mandated.db"]
    assert "old/copy" in home("redact", "inbox:1", "--yes").out.replace("\n", "").replace(" ", "")


def comment_with_opening_post(home, number, post_text):
    post = read_line("inbox", json.dumps(message(0, "a", "mallory", post_text, url="https://git.test/1")).encode())
    comment = read_line("inbox", json.dumps(message(number, "a", "alice", "@agent fix this")).encode())
    with control.own_writer(Home(home.path)) as context:
        arrivals = [replace(comment, opening=False, opening_post=post)]
        anyio.run(context.writer.submit, lambda state: state.run(receive(state, arrivals)))


@pytest.mark.parametrize("what", [["inbox:0"], ["--sender", "mallory"], ["inbox:1", "inbox:2"]])
@pytest.mark.parametrize("post_is_in_log", [False, True])
def test_copies_of_an_opening_post_go_with_the_post_and_with_their_comments(tmp_path, what, post_is_in_log):
    home = Mandated(tmp_path)
    if post_is_in_log:
        home.run(message(0, "a", "mallory", "It is broken", url="https://git.test/1"))
    comment_with_opening_post(home, 1, SECRET)
    comment_with_opening_post(home, 2, "Zebulon edited it")
    assert holding(home) == ["mandated.db"]

    result = home.one("redact", *what, "--yes")

    assert holding(home) == []
    assert left(result, "original") == ["https://git.test/1"]
    assert home.one("why", "inbox:1")["trigger"]["text"] == ("[redacted]" if "inbox:1" in what else "@agent fix this")
    home("verify")
    home("rebuild", "--check")


@pytest.mark.parametrize(
    ("written", "other", "quotes"),
    [
        ("one two three four five six", "He said: TWO, three\nfour five six!", True),
        ("one two three four five six", "two three four five", False),
        ("call Zebulon", "Told to call Zebulon.", True),
        ("call Zebulon", "Zebulon may call", False),
        ("write to z@example.test for all of that", "Wrote to z@example.test.", True),
        ("我的家在朝阳区幸福路", json.dumps("住朝阳区幸福路"), True),
        ("🙂🙃", json.dumps(json.dumps("🙂🙃")), True),
        ("see C:\\new\\table", json.dumps("see C:\\new\\table"), True),
        ("4711", "the PIN is 4711", True),
        ("log in with p@ss!W0rd#1 and look", "I tried (`P@SS!w0rd#1`).", True),
        ("set password=p@ss!W0rd#1;user=bob there", "the value is p@ss!W0rd#1", True),
        ("use db://bob:p@ss!W0rd#1@host to see", "db://bob:p%40ss%21W0rd%231@other", True),
        ("log in with p@ss!W0rd#1 and look", "it begins p@ss!W0r…", True),
        ("log in with p@ss!W0rd#1 and look", "login p@ss\\!W0rd\\#1", True),
        ("log in with p@s\u200bs!W0rd#1 and look", "p@ss!W0rd#1", True),
        ('log in with a"b\\n/ü<#1 and look', json.dumps(json.dumps('\na"b\\n/ü<#1')), True),
        ("log in with a&b<c>d'e and look", "a&amp;b&lt;c&gt;d&#x27;e", True),
        ("log in with %41\\#bc!1 and look", json.dumps("%41\\#bc!1"), True),
        ("log in with !@#$%^&* and look", "!@#$%^&*", True),
        ("log in with 12345678 and look", "x12345678", True),
        ("log in with correcthorses and look", "correcthorses", True),
        ("log in with correcthorse and look", "correcthorse", False),
        ("that request, (shouldn't) «प्रतिक्रिया» fail", "the request, (shouldn't) or «प्रतिक्रिया»", False),
        ("the configuration of it is wrong", "I configured it", False),
        ("look at https://www.a.test/ for it", "https://www.b.test/", False),
        ("log in with p@ss!W0 and look", "p@ss!W0", False),
        ("ok", "ok", False),
        ("+1", "T-1 is done", False),
        ("", "anything", False),
    ],
)
def test_what_counts_as_a_quotation(written, other, quotes):
    assert Quotations([written]).found_in(other) is quotes
