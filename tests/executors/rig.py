"""An Executor in a home of its own, a host that records, and real repositories."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
import pytest

from eventlog.events import Agent
from eventlog.recording_file import recording_path, split_recording
from executors.kinds import open_executor
from executors.port import Briefing, Refusal, Turn
from executors.settings import ExecutorSettings

PATH = f"{Path(__file__).parents[2] / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}"
TOKEN = "planted-token-5f1c2a9e"
MODEL_KEY = "planted-model-key-77d0b3"


def installed(program):
    return shutil.which(program, path=PATH) or pytest.skip(f"{program} is missing: source .ci/install-agents")


def opencode(model):
    """The `[executor]` table for the real OpenCode and a scripted model."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": "{model_url}", "apiKey": "{model_key}"},
        "models": {"scripted": {}},
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return {
        "kind": "acp",
        "command": [installed("opencode"), "acp"],
        "model": {"base_url": model.base_url, "api_key_env": "AGENT_MODEL_KEY"},
        "env": {
            "OPENCODE_CONFIG_CONTENT": json.dumps({"model": "team/scripted", "provider": {"team": provider}}),
            "OPENCODE_SERVER_PASSWORD": "{model_key}",
            "npm_config_offline": "true",
            **{f"OPENCODE_DISABLE_{switch}": "1" for switch in switches},
        },
    }


def as_toml(executor):
    """The `[executor]` table as it stands in a configuration file."""

    def value(each):
        if isinstance(each, dict):
            return "{" + ", ".join(f"{key} = {value(item)}" for key, item in each.items()) + "}"
        return json.dumps(each)

    return "[executor]\n" + "".join(f"{key} = {value(each)}\n" for key, each in executor.items())


def processes_marked(marker):
    """The ids of the live processes that have `marker` in their command line."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if marker.encode() in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


class RecordingHost:
    def __init__(self):
        self.calls = []
        self.tokens = 0
        self.agents = []

    async def call(self, call):
        if call["tool"] == "handback":
            raise Refusal("this Ticket does not own that message")
        self.calls.append(call)

    async def read(self, thread: str) -> list[dict]:
        return [{"thread": thread, "text": "an older message"}]

    async def skill(self, name: str) -> str:
        return f"the skill {name}"

    async def spent(self, tokens: int, output: int | None) -> None:
        self.tokens += tokens

    async def identify(self, agent: Agent) -> None:
        self.agents.append(agent)


class Rig:
    """By default the agent is the shell script that `run` is given."""

    def __init__(self, folder, min_free_bytes=0, submodules=None, **table):
        if table.get("sandbox") != "none":
            installed("bwrap")
        self.home = folder / "home"
        self.operator_home = folder / "operator"
        self.home.mkdir(parents=True, exist_ok=True)
        self.operator_home.mkdir(exist_ok=True)
        (self.home / "agent.sh").touch()
        self.environ = {"PATH": PATH, "HOME": str(self.operator_home), "GH_TOKEN": TOKEN, "AGENT_MODEL_KEY": MODEL_KEY}
        settings = msgspec.convert({"kind": "command", "command": ["sh", "agent.sh"]} | table, ExecutorSettings)
        self.executor = open_executor(settings, self.home, self.environ, lambda: [TOKEN], min_free_bytes, submodules)
        self.host = RecordingHost()
        self.work = self.home / "workspaces" / "T-1" / "work"
        self.turns = 0

    async def run(self, script="", *, ticket="T-1", repository=None, seconds=60, images=(), **briefing):
        (self.home / "agent.sh").write_text(script)
        self.turns += 1
        self.transcript_path = recording_path(self.home, ticket, self.turns)
        defaults = {"assignment": "A-1", "mandate": {"strength": "explicit"}, "prompt": "Work well.", "note": None}
        defaults |= {"request": {"text": "add a timeout"}, "history": [], "history_omitted": 0}
        defaults |= {"inputs": [], "refused": [], "reports": []}
        turn = Turn(
            number=self.turns,
            briefing=Briefing(ticket=ticket, **defaults | briefing),
            repository=repository,
            seconds=seconds,
            images=images,
        )
        return await self.executor.run(turn, self.host)

    async def output(self, script="", **turn):
        """The transcript of a turn that has to finish."""
        result = await self.run(script, **turn)
        assert result.outcome == "finished", (result, self.transcript)
        return self.transcript

    @property
    def recorded(self):
        return split_recording(self.transcript_path.read_bytes())

    @property
    def transcript(self):
        return self.recorded.lines


class Remote:
    """A bare repository with a workflow on its default branch, and a person's clone of it."""

    object_format = "sha1"

    def __init__(self, folder):
        self.path = folder / "remote.git"
        self.clone = folder / "person"
        self.url = str(self.path)
        _git(folder, "init", "--bare", "--initial-branch=trunk", f"--object-format={self.object_format}", self.url)
        _git(folder, "init", "--initial-branch=trunk", f"--object-format={self.object_format}", str(self.clone))
        self.commit({"login.py": "timeout = None\n", ".github/workflows/ci.yml": "on: push\n"}, onto=None)

    def git(self, *arguments):
        return _git(self.path, *arguments)

    def commit(self, files, *, to="refs/heads/trunk", onto="trunk"):
        """A person pushes one commit. Gives its id."""
        if onto:
            _git(self.clone, "fetch", self.url, onto)
            _git(self.clone, "checkout", "--detach", "FETCH_HEAD")
        for name, text in files.items():
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            (self.clone / name).write_text(text)
        _git(self.clone, "add", "--all")
        _git(self.clone, "commit", "--message", "A person's change")
        _git(self.clone, "push", self.url, f"HEAD:{to}")
        return _git(self.clone, "rev-parse", "HEAD")

    def rewrite(self, branch, *command):
        """A person runs a git command on the branch, and force-pushes the result. Gives its id."""
        _git(self.clone, "fetch", self.url, "+refs/heads/*:refs/remotes/origin/*")
        _git(self.clone, "checkout", "--detach", f"origin/{branch}")
        _git(self.clone, *command)
        _git(self.clone, "push", self.url, f"+HEAD:refs/heads/{branch}")
        return _git(self.clone, "rev-parse", "HEAD")

    def branches(self):
        return self.git("for-each-ref", "--format=%(refname:strip=2)", "refs/heads").split()


def _git(folder, *arguments):
    identity = ["-c", "user.name=alice", "-c", "user.email=alice@example.com"]
    env = {"PATH": PATH, "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
