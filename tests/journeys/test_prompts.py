"""A team changes what its models read."""

import json

import pytest

from mandated.assessment import prompts
from mandated.commands import control
from mandated.commands.requests import SavePrompt
from mandated.engine.state import Person
from mandated.home.folder import Home
from tests.fakes.router_model import RouterModel, every, passing, routes, says
from tests.support.home import INBOX, Mandated, command_executor, eventually, message

NAME = "team/communication"
POLICY = """
mode = "auto"
rules.slow = { text = "Something is slow.", process = "Benchmark first." }
sources.inbox.allow = ["alice"]
"""


@pytest.fixture
def agreeable():
    with RouterModel(every("accept")) as server:
        yield server


@pytest.fixture
def working(tmp_path, agreeable):
    """With a model, and an Executor that notes each prompt that it is given."""
    script = f"open({str(tmp_path / 'read.jsonl')!r}, 'a').write(json.dumps(turn['prompt']) + '\\n')"
    return Mandated(tmp_path, INBOX + agreeable.table() + command_executor(script, tmp_path), POLICY)


def read_by_executor(mandated):
    path = mandated.folder / "read.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def save(mandated, name, text, *options, **keywords):
    return mandated("prompt", "set", name, "-", *options, stdin=text, **keywords)


def listed(mandated, name=NAME):
    return next((row for row in mandated.rows("prompt", "list") if row["name"] == name), None)


def test_a_save_reaches_the_next_request_and_wakes_nothing(working, agreeable):
    with working.serving():
        working.ingest(message(1, 12, "alice", "@agent add a timeout"))
        eventually(lambda: working.phase() == "idle" and working.rows("replies", "--state", "sent"))
        before = len(working.rows("log"))

        save(working, NAME, "Answer in haiku.")
        # A later message's Decision shows that a whole pass has run since the save.
        working.ingest(message(2, 99, "mallory", "hello"))
        eventually(lambda: len(working.rows("decisions")) == 2)

        since = [event["type"] for event in working.rows("log")[before:]]
        assert [type for type in since if not type.startswith(("trigger", "decision", "intake"))] == ["prompt.saved"]
        assert (len(agreeable.requests), len(read_by_executor(working))) == (1, 1)

        working.ingest(message(3, 12, "alice", "use 3 seconds"))
        eventually(lambda: len(agreeable.requests) == len(read_by_executor(working)) == 2)

    assert ["Answer in haiku." in request.system for request in agreeable.requests] == [False, True]
    assert ["Answer in haiku." in prompt for prompt in read_by_executor(working)] == [False, True]


def test_a_save_does_not_void_the_answer_that_the_model_is_working_on(working, agreeable):
    agreeable.script = [agreeable.held(every("accept"))]
    with working.serving():
        working.ingest(message(1, 12, "alice", "@agent add a timeout"))
        assert agreeable.thinking.wait(30)

        save(working, NAME, "Answer in haiku.")
        agreeable.released.set()
        eventually(working.ticket)

    assert len(agreeable.requests) == 1


def test_render_prints_exactly_what_each_role_read(working, agreeable):
    save(working, "skills/identities", "Who is who\n\nalice 就是爱丽丝。")
    accept = routes({"trigger": "inbox:1", "action": "accept", "assessment": passing("slow", "nine seconds")})
    agreeable.script = [says({"routes": [], "load_skills": ["identities"]}), accept]

    working.run(message(1, 12, "alice", "login takes nine seconds"))

    [prompt] = read_by_executor(working)
    assert working("prompt", "render", "router").out == agreeable.requests[0].system
    assert working("prompt", "render", "executor", "T-1").out == prompt
    assert "Required process: Benchmark first." in prompt
    assert "alice 就是爱丽丝。" in prompt
    assert "alice 就是爱丽丝。" in agreeable.requests[1].body["messages"][-1]["content"]
    assert "identities" not in working("prompt", "render", "router", "--at", 1).out


def test_every_save_is_a_revision_that_stays_readable(mandated):
    save(mandated, NAME, "First.", "--reason", "Too chatty.")
    save(mandated, NAME, "Second.")
    save(mandated, NAME, "Second.")
    mandated("prompt", "reset", NAME)

    history = mandated.rows("prompt", "history", NAME)
    assert [(row["revision"], row["previous"], row["text"], row["reason"]) for row in history] == [
        (1, 0, "First.\n", "Too chatty."),
        (2, 1, "Second.\n", None),
        (3, 2, None, None),
    ]
    assert mandated("prompt", "show", NAME, "--revision", 1).out == "First.\n"
    assert mandated("prompt", "show", NAME).out == prompts.default_text(NAME)
    assert "Too chatty." in mandated("prompt", "history").out


def test_a_save_on_a_stale_base_is_refused(mandated):
    save(mandated, NAME, "First.", "--base", 0)

    refusal = save(mandated, NAME, "Rival.", "--base", 0, status=1)

    assert "at revision 1, not 0" in refusal.err
    assert listed(mandated)["text"] == "First.\n"


def test_a_save_without_a_base_does_not_overwrite_what_someone_else_saved(mandated):
    home = Home(mandated.path)
    control.send(home, SavePrompt(name=NAME, text="Mei's.", base=0, origin="panel", person=Person("mei")))

    assert "add --base 1" in save(mandated, NAME, "Mine.", status=1).err
    assert "add --base 1" in mandated("prompt", "reset", NAME, status=1).err
    save(mandated, NAME, "Mine.", "--base", 1)

    assert listed(mandated)["text"] == "Mine.\n"


def test_an_override_equal_to_the_default_is_removed_however_it_was_saved(mandated):
    save(mandated, NAME, "Ours.")
    from_notepad = "\ufeff" + mandated("prompt", "show", NAME, "--default").out.replace("\n", "\r\n")

    mandated("prompt", "set", NAME, mandated.write("text.md", from_notepad))

    assert (listed(mandated)["state"], listed(mandated)["revision"]) == ("default", 2)


def test_an_override_outlives_a_new_default_and_is_marked_until_it_is_kept(mandated, monkeypatch):
    save(mandated, NAME, "Ours.")
    assert not listed(mandated)["default_updated"]
    shipped = prompts._shipped
    monkeypatch.setattr(prompts, "_shipped", lambda name: "New default.\n" if name == NAME else shipped(name))

    assert "default updated" in mandated("prompt", "list").out
    assert "Ours." in mandated("prompt", "render", "router").out
    assert mandated("prompt", "diff", NAME).out.endswith("-New default.\n+Ours.\n")
    mandated("prompt", "keep", NAME)

    row = listed(mandated)
    assert (row["text"], row["revision"], row["default_updated"]) == ("Ours.\n", 2, False)


def test_a_skill_is_added_and_removed(mandated):
    save(mandated, "skills/releases", "How we release\n\nOn Tuesdays.")
    assert listed(mandated, "skills/releases")["state"] == "skill"

    mandated("prompt", "reset", "skills/releases")

    assert listed(mandated, "skills/releases") is None
    assert "there is no skills/releases" in mandated("prompt", "show", "skills/releases", status=1).err
    assert "Tuesdays" not in mandated("prompt", "render", "executor").out


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("runtime/policy", "{version} {rules}", "must contain {mode}"),
        ("team/comunication", "x", "did you mean team/communication"),
        (NAME, "", "is empty"),
        (NAME, "x" * 40_000, "the limit is 32,000"),
        (NAME, "简短".encode("gbk"), "not UTF-8"),
    ],
    ids=["placeholder", "name", "empty", "long", "encoding"],
)
def test_a_bad_text_is_refused_and_nothing_is_saved(mandated, name, text, cause):
    assert cause in save(mandated, name, text, status=1).err
    assert mandated.rows("prompt", "history") == []
