"""From a request to a published branch, with the real OpenCode in the sandbox and a scripted model."""

import shutil
import threading

import pytest

from tests.executors.rig import MODEL_KEY, PATH, Remote, as_toml, installed, opencode, processes_marked
from tests.fakes.agent_model import TOKENS_PER_ANSWER, AgentModel, tool
from tests.fakes.github.server import TOKEN, FakeGitHub
from tests.fakes.github.world import git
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


def home_with(folder, model, remote):
    config = f'{INBOX}repository = "{remote.url}"\n{as_toml(opencode(model))}'
    return Mandated(folder, config, env={"PATH": PATH, "AGENT_MODEL_KEY": MODEL_KEY})


def shell(command):
    return tool("bash", command=command, description="Run a command")


@pytest.fixture
def github(tmp_path):
    with FakeGitHub(tmp_path / "github") as github:
        yield github


def home_from_init(folder, model, github):
    installed("opencode")
    mandated = Mandated(folder, policy=None, env={"PATH": PATH, "GH_TOKEN": TOKEN, "AGENT_MODEL_KEY": MODEL_KEY})
    shutil.rmtree(mandated.path)
    source = ["--github", "acme/shop", "--bot", "agent", "--allow", "alice", "--api-url", github.api_url]
    mandated("init", *source, "--agent", "opencode", "--model-url", model.base_url, "--model", "scripted")
    quick = "poll_seconds = 0.5\nwrite_seconds = 0.02\nsettle_seconds = 0\napi_url ="
    # Without the commented table, the home gets one with a free port.
    mandated.configure(
        (mandated.path / "mandated.toml").read_text().replace("api_url =", quick).replace("[server]", "")
    )
    mandated("policy", "apply")
    return mandated


def test_after_init_a_mention_becomes_a_pull_request_and_a_follow_up_continues_the_conversation(
    tmp_path, model, github
):
    shop = github.create_repository("acme/shop")
    mandated = home_from_init(tmp_path / "my things", model, github)
    examined = mandated("doctor").out
    assert "it finished a short test turn" in examined
    assert "All is well" in examined
    model.answers = 0
    model.requests.clear()
    model.script(
        tool("write", filePath="/mandated/work/login.py", content="timeout = 3\n"),
        shell("git add . && git commit --message 'Add a timeout'"),
        tool("mandated_report", status="ready", summary="Added 3 s.", pull_request={"title": "Login timeout"}),
        "I chose three seconds.",
    )
    with mandated.serving():
        eventually(lambda: any(request.path.endswith("/pulls/comments") for request in github.requests))

        github.open_issue(shop, "alice", "Login hangs", "@agent add a timeout to login")

        eventually(lambda: 2 in shop.issues, 90)
        eventually(lambda: mandated.phase() == "awaiting_review")
        ticket, branch = mandated.ticket(), shop.issues[2].branch
        assert (ticket["pull_request"], ticket["commits"]) == ("gh:acme/shop#2", [shop.head(branch)])
        assert git(shop.folder, "show", f"{branch}:login.py") == "timeout = 3"
        model.script(
            shell("sed -i s/3/5/ login.py && git commit --all --message 'Wait longer'"),
            tool("mandated_report", status="ready", summary="Now 5 s."),
        )

        github.comment(shop.issues[2], "alice", "make it five seconds")

        eventually(lambda: not model.steps, 90)
        eventually(lambda: len(mandated.ticket()["commits"]) == 2)

    first, second = model.said_by("user")
    assert "add a timeout to login" in first
    assert "make it five seconds" in second
    assert "I chose three seconds." in model.said_by("assistant")
    assert git(shop.folder, "show", f"{branch}:login.py") == "timeout = 5"
    ticket = mandated.ticket()
    assert ticket["commits"] == git(shop.folder, "rev-list", "--reverse", f"main..{branch}").split()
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
