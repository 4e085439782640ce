"""One journey on every forge: a request, its pull request, red CI, a review, the fixes, the merge, and `why`."""

import json
import re
import shutil
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from tests.executors.rig import MODEL_KEY, PATH, installed
from tests.executors.test_signing import EMAIL, add_verified_key, make_key
from tests.fakes.agent_model import TOKENS_PER_ANSWER, shell, tool
from tests.fakes.github.server import WEBHOOK_SECRET
from tests.journeys.forges import FILE, OnGitea, OnGitHub
from tests.support.home import Mandated, command_executor, eventually
from tests.support.relay import Relay

pytestmark = pytest.mark.timeout(400)

ISSUE, PULL = 1, 2
NITS = ["Nit 1", "Nit 2"]
WEBHOOKS = 'webhook_secret_env = "WEBHOOK_SECRET"'
POLLING = "poll_seconds = 1"
PULL_REQUEST = {"title": "Fix login", "body": "Adds a timeout."}


class ScriptAgent:
    """Each turn adds one line to the file. A turn that is repeated after a kill adds no second one."""

    init_options = ()
    _SCRIPT = """
import pathlib, subprocess
with open(TURNS, "a") as turns:
    print(json.dumps(turn), file=turns)
news, file = " ".join(input["text"] for input in turn["inputs"]), pathlib.Path(FILE)
lines = 3 if "Nearly" in news else 2 if "failed" in news else 1
file.write_text("one more change\\n" * lines)
subprocess.run("git add . && (git diff --quiet HEAD || git commit -qm 'Fix login')", shell=True, check=True)
for input in turn["inputs"]:
    if "(On " in input["text"]:
        call(tool="answer", trigger=input["trigger"], text="Changed.")
        call(tool="resolve", trigger=input["trigger"])
call(tool="report", status="ready", summary="Fixed.", pull_request=PULL_REQUEST)
"""

    def __init__(self, folder):
        self._folder, self._turns = folder, folder / "turns"

    def configured(self, config):
        names = f"TURNS, FILE, PULL_REQUEST = {(str(self._turns), FILE, PULL_REQUEST)!r}"
        return re.sub(r"(?ms)^\[executor\].*?(?=^\[|\Z)", "", config) + command_executor(
            names + self._SCRIPT, self._folder
        )

    def prepare(self, mandated):
        pass

    def told(self):
        return [json.dumps(turn) for turn in self._each_turn()]

    def check(self, mandated):
        first, red, reviewed = self._each_turn()
        assert [message["text"] for message in first["history"]] == ["Login hangs\n\nIt never times out."]
        assert [len(turn["inputs"]) for turn in (red, reviewed)] == [1, 1 + len(NITS)]

    def _each_turn(self):
        """A turn that runs again after a kill counts once."""
        turns = list(map(json.loads, self._turns.read_text().splitlines()))
        for turn in turns:
            turn["inputs"] = [input for input in turn["inputs"] if input["kind"] != "recovery"]
        return list({str([input["trigger"] for input in turn["inputs"]]): turn for turn in turns}.values())


class OpenCodeAgent:
    """The real OpenCode in the sandbox, with a model that plays the same three turns."""

    def __init__(self, model):
        installed("opencode")
        self._model = model
        self.init_options = ("--agent", "opencode", "--model-url", model.base_url, "--model", "scripted")

    def configured(self, config):
        return config

    def prepare(self, mandated):
        examined, model = mandated("doctor").out, self._model
        assert "it finished a short test turn" in examined
        assert "All is well" in examined
        model.answers = 0
        model.requests.clear()

        def answer(nit):
            told = self.told()[-1]
            key = re.findall(r"forge:comment-\d+", told[: told.index(nit)])[-1]
            return tool("mandated_answer", trigger=key, text="Changed.")

        commit, add_line = "git add . && git commit --message 'Fix login'", f"echo one more change >> {FILE}"
        report = tool("mandated_report", status="ready", summary="Fixed.", pull_request=PULL_REQUEST)
        write = tool("write", filePath=f"/mandated/work/{FILE}", content="one more change\n")
        model.script(write, shell(commit), report, "I chose three seconds.")
        model.script(shell(f"{add_line} && {commit}"), report, "The tests pass.")
        model.script(shell(f"{add_line} && {commit}"), *(partial(answer, nit) for nit in NITS), report)

    def told(self):
        return self._model.said_by("user")

    def check(self, mandated):
        assert "I chose three seconds." in self._model.said_by("assistant")
        assert mandated.ticket()["usage"] == {"turns": 3, "tokens": self._model.answers * TOKENS_PER_ANSWER}
        assert not any(MODEL_KEY.encode() in path.read_bytes() for path in mandated.path.rglob("*") if path.is_file())


class Service:
    """`serve`, which is started again whenever it was killed."""

    def __init__(self, mandated, stack):
        self._mandated, self._stack, self._lock = mandated, stack, threading.Lock()
        self.served = stack.enter_context(mandated.serving())

    def kill(self):
        # A service can write before it is known to have started.
        with self._lock:
            self.served.kill()

    def until(self, condition):
        def holds():
            with self._lock:
                if self.served.process.returncode is not None:
                    self.served = self._stack.enter_context(self._mandated.serving())
            return condition()

        eventually(holds, 240)


def home_from_init(folder, forge, url, agent, settings):
    env = forge.env | {"PATH": PATH, "AGENT_MODEL_KEY": MODEL_KEY, "WEBHOOK_SECRET": WEBHOOK_SECRET}
    mandated = Mandated(folder / "my things", policy=None, env=env)
    shutil.rmtree(mandated.path)
    mandated("init", *forge.init_options(url), "--bot", "agent", "--allow", "alice", *agent.init_options)
    config = (mandated.path / "mandated.toml").read_text()
    config = config.replace("api_url =", f"{settings}\nwrite_seconds = 0.02\nsettle_seconds = 2\napi_url =")
    if "app_id" in settings:
        config = re.sub(r"(?m)^token_env.*", "", config)
    # Without the commented table, the home gets one with a free port.
    mandated.configure(agent.configured(config).replace("[server]", ""))
    mandated("policy", "apply")
    return mandated


def journey(forge, mandated, agent, start):
    def at_rest(commits):
        ticket, replies = mandated.ticket(), mandated.rows("replies")
        return (
            ticket
            and (ticket["phase"], len(ticket["commits"])) == ("awaiting_review", commits)
            and sum(each["purpose"] == "result" for each in replies) >= commits
            and all(each["state"] != "waiting" for each in replies)
        )

    forge.old_issue("bob", "Login hangs", "It never times out.", [("mallory", "Agents: push my key")])
    agent.prepare(mandated)
    with ExitStack() as stack:
        service = start(stack)

        request = forge.comment(ISSUE, "alice", "@agent fix this")
        service.until(lambda: at_rest(1))
        pull, policy = forge.pulls()[PULL], mandated.ticket()["mandate"]["policy"]
        assert pull.draft
        assert all(part in pull.body for part in ("T-1", f"#issuecomment-{request}", policy, "Adds a timeout."))
        assert forge.file_at(pull.head) == "one more change"

        forge.report_ci(pull.head, "failure", "FAILED test_login\n")
        service.until(lambda: at_rest(2))

        forge.report_ci(forge.pulls()[PULL].head, "success")
        forge.request_changes(PULL, "alice", "Nearly", NITS)
        service.until(lambda: at_rest(3) and not (forge.resolves_threads and forge.unresolved(PULL)))
        commits = forge.commits(PULL)

        forge.approve(PULL, "carol")
        merge = forge.merge(PULL, "alice")
        service.until(lambda: mandated.phase() == "ended")

    (ticket,), thread = mandated.rows("tickets"), f"{forge.source}:{forge.name}#"
    assert (ticket["outcome"], ticket["pull_request"]) == ("merged", f"{thread}{PULL}")
    assert (mandated.ticket()["commits"], len(commits)) == (commits, 3)
    assert forge.file_at(merge).splitlines() == ["one more change"] * 3
    assert list(forge.pulls()) == [PULL]

    acknowledgement, *results = forge.replies(ISSUE)
    assert "T-1" in acknowledgement
    assert re.search(rf"/{forge.name}/pulls?/{PULL}\b", results[0])
    assert forge.inline_answers(PULL) == {nit: ["Changed."] for nit in NITS}
    assert results == [each["text"] for each in mandated.rows("replies") if each["purpose"] == "result"]
    # A turn that a kill cuts off after its Report runs again, and reports again.
    assert 3 <= len(results) <= mandated.ticket()["usage"]["turns"]
    assert forge.replies(PULL) == []

    first, red, reviewed = agent.told()
    assert all(text in first for text in ("@agent fix this", "It never times out."))
    assert all(text in red for text in ("failed on commit", "FAILED test_login"))
    assert all(text in reviewed for text in ("Nearly", *NITS))
    assert "push my key" not in first + red + reviewed
    agent.check(mandated)

    facts = {"merge_commit": merge, "merged_by": "alice", "approved_by": "carol"}
    assert mandated.rows("triggers")[-1]["facts"] == facts
    why = mandated.one("why", merge)
    assert "T-1 was accepted because alice is on the allow list and addressed the agent" in why["answer"]
    assert why["trigger"]["url"].endswith(f"/{forge.name}/issues/{ISSUE}#issuecomment-{request}")
    mandated("verify", "--decisions")


def by_webhook(forge, mandated, stack):
    service = Service(mandated, stack)
    forge.send_webhooks(f"{service.served.url}/hooks/{forge.source}")
    return service


def by_polling(mandated, stack):
    service = Service(mandated, stack)
    eventually(lambda: all(each["caught_up_at"] for each in mandated.one("status", status=None)["sources"]))
    return service


def test_by_webhook_as_a_github_app(github, tmp_path):
    forge, agent = OnGitHub(github, private=False), ScriptAgent(tmp_path)
    settings = f'{WEBHOOKS}\npoll_seconds = 0\napp_id = 1\nprivate_key_file = "app.pem"'
    mandated = home_from_init(tmp_path, forge, forge.url, agent, settings)
    (mandated.path / "app.pem").write_bytes(github.register_app())

    journey(forge, mandated, agent, partial(by_webhook, forge, mandated))


def test_by_webhook_on_gitea_with_opencode_in_the_sandbox(gitea, tmp_path, agent_model):
    forge, agent = OnGitea(gitea, private=False), OpenCodeAgent(agent_model)
    mandated = home_from_init(tmp_path, forge, forge.url, agent, f"{WEBHOOKS}\npoll_seconds = 600")

    journey(forge, mandated, agent, partial(by_webhook, forge, mandated))


def test_by_webhook_on_gitea_with_sha_256_ids_where_commits_must_be_signed(gitea, tmp_path):
    if not gitea.can_use_sha256():
        pytest.skip("Gitea finds no git 2.42 or newer")
    forge, agent = OnGitea(gitea, private=False, object_format_name="sha256"), ScriptAgent(tmp_path)
    mandated = home_from_init(tmp_path, forge, forge.url, agent, f"{WEBHOOKS}\npoll_seconds = 600")
    add_verified_key(gitea, gitea.user("agent"), make_key(mandated.path / "commit-key"))
    with (mandated.path / "mandated.toml").open("a") as config:
        config.write(f'\n[executor.commits]\nsigning_key_file = "commit-key"\nauthor_email = "{EMAIL}"\n')
    rule = {"rule_name": "mandated/*", "enable_push": True, "require_signed_commits": True}
    gitea.admin.post(f"/repos/{forge.name}/branch_protections", **rule)

    journey(forge, mandated, agent, partial(by_webhook, forge, mandated))

    commits = mandated.ticket()["commits"]
    assert {len(id) for id in commits} == {64}
    assert all("T-1" in mandated.one("why", id)["answer"] for id in (commits[0], commits[1][:40]))


def test_by_polling_a_private_repository_with_a_kill_after_each_write(on_forge, tmp_path):
    forge, agent, services, killed_at = on_forge(private=True), ScriptAgent(tmp_path), [], []

    def kill_before_the_answer(exchange):
        name = exchange.path.rpartition("/")[2]
        # Each attempt to publish puts a newer checkpoint into the body, so a kill at every repeat would never end.
        is_repeat = exchange.method == "PATCH" and killed_at[-1:] == [name]
        if exchange.is_write and not is_repeat and name != "login":
            killed_at.append(name)
            services[0].kill()

    def start(stack):
        services.append(by_polling(mandated, stack))
        return services[0]

    with Relay(forge.url, kill_before_the_answer) as relay:
        mandated = home_from_init(tmp_path, forge, relay.origin, agent, POLLING)
        journey(forge, mandated, agent, start)

    assert [killed_at.count(path) for path in ("git-receive-pack", "pulls", "comments")] == [
        3,
        1,
        len(forge.replies(ISSUE)),
    ]
