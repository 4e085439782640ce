"""From a request to a published branch, with the real OpenCode in the sandbox and a scripted model."""

import threading

import pytest

from tests.executors.rig import MODEL_KEY, PATH, Remote, as_toml, installed, opencode, processes_marked
from tests.fakes.agent_model import TOKENS_PER_ANSWER, AgentModel, tool
from tests.support.home import INBOX, Mandated, eventually, message

REQUEST = message("1", "12", "alice", "@agent add a timeout to login")


@pytest.fixture
def model():
    installed("bwrap")
    with AgentModel(MODEL_KEY) as model:
        yield model


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path)


def home_with(folder, model, remote, budgets=""):
    config = f'{INBOX}repository = "{remote.url}"\n{as_toml(opencode(model))}[budgets]\n{budgets}\n'
    return Mandated(folder, config, env={"PATH": PATH, "AGENT_MODEL_KEY": MODEL_KEY})


def shell(command):
    return tool("bash", command=command, description="Run a command")


def test_a_request_becomes_a_branch_and_a_follow_up_continues_the_conversation(tmp_path, model, remote):
    mandated = home_with(tmp_path, model, remote)
    model.script(
        tool("write", filePath="/mandated/work/login.py", content="timeout = 3\n"),
        shell("git commit --all --message 'Add a timeout'"),
        tool("mandated_report", status="ready", summary="Added 3 s.", pull_request={"title": "Login timeout"}),
        "I chose three seconds.",
    )

    mandated.run(REQUEST)

    branch, _ = remote.branches()
    ticket = mandated.ticket()
    assert (ticket["phase"], ticket["pull_request"]) == ("awaiting_review", "inbox:T-1/pr")
    assert ticket["commits"] == [remote.git("rev-parse", branch)]
    assert remote.git("show", f"{branch}:login.py") == "timeout = 3"

    model.script(
        shell("sed -i s/3/5/ login.py && git commit --all --message 'Wait longer'"),
        tool("mandated_report", status="ready", summary="Now 5 s."),
    )

    mandated.run(message("2", "T-1/pr", "alice", "make it five seconds"))

    first, second = model.said_by("user")
    assert "add a timeout to login" in first
    assert "make it five seconds" in second
    assert "I chose three seconds." in model.said_by("assistant")
    assert remote.git("show", f"{branch}:login.py") == "timeout = 5"
    ticket = mandated.ticket()
    assert ticket["commits"] == remote.git("rev-list", "--reverse", f"trunk..{branch}").split()
    assert ticket["usage"] == {"turns": 2, "tokens": model.answers * TOKENS_PER_ANSWER}
    assert not any(MODEL_KEY.encode() in path.read_bytes() for path in mandated.path.rglob("*") if path.is_file())


def test_a_stop_ends_the_agent_and_what_it_started_and_nothing_is_published(tmp_path, model, remote):
    mandated, thinking = home_with(tmp_path, model, remote), threading.Event()
    marker = f"left-by-{tmp_path}"
    model.script(
        shell(f"git commit --allow-empty -m Work; setsid sh -c 'sleep 600; true' {marker} >/dev/null 2>&1 &"),
        tool("mandated_report", status="ready", summary="Done.", pull_request={"title": "Work"}),
        thinking,
    )
    with mandated.serving():
        mandated.ingest(REQUEST)
        eventually(lambda: not model.steps)
        assert processes_marked(marker)

        mandated.ingest(message("2", "12", "alice", "stop"))

        eventually(lambda: not processes_marked(marker))
    thinking.set()
    mandated.run()
    assert mandated.ticket()["outcome"] == "stopped"
    assert remote.branches() == ["trunk"]


def test_the_token_budget_ends_a_turn_in_the_middle(tmp_path, model, remote):
    mandated = home_with(tmp_path, model, remote, f"tokens_per_ticket = {3 * TOKENS_PER_ANSWER}")
    model.script(*(shell(f"echo {number}") for number in range(100)))

    mandated.run(REQUEST)

    assert (mandated.phase(), mandated.ticket()["budget"]) == ("over_budget", "tokens")
    assert model.steps
