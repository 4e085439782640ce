"""Named executors, what each turn records, and spending, with real processes and a model behind the proxy."""

import json
import os

import anyio
import httpx
import pytest

from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.home.recorded_config import recorded_database
from tests.executors.test_signing import make_key
from tests.fakes.agent_model import AgentModel
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

DONE = "call(tool='report', status='ready', summary='Done.')\n"
ASK_THE_MODEL = """
import os, urllib.request
def ask():
    body = json.dumps({"model": "big-1", "stream_options": {"include_usage": True}}).encode()
    request = urllib.request.Request(os.environ["URL"] + "/chat/completions", body)
    request.add_header("authorization", "Bearer " + os.environ["KEY"])
    urllib.request.urlopen(request).read()
"""
ON_NODE = POLICY + 'places.web.executor = "node"\n'


def named(name, script, folder, extra=""):
    (folder / name).mkdir(exist_ok=True)
    return command_executor(script, folder / name, extra).replace("[executor]", f"[executors.{name}]")


def asks(number, sender="alice", **more):
    return message(number, number, sender, "@agent fix it", **more)


def capped(tokens):
    return POLICY + f"spending.all.tokens_per_month = {tokens}\n"


@pytest.fixture
def metered(tmp_path):
    """Gives the tables of an executor whose script can `ask()` the model, for 100 tokens in and 20 out."""
    with AgentModel("the-model-key") as model:

        def tables(script, price="price_per_million = { input = 3, output = 15 }"):
            env = 'env = { URL = "{model_url}", KEY = "{model_key}" }\n'
            endpoint = f'[executor.model]\nbase_url = "{model.base_url}"\napi_key_env = "K"\n{price}\n'
            return INBOX + command_executor(ASK_THE_MODEL + script, tmp_path, env + endpoint)

        yield tables


@pytest.mark.parametrize(
    "setting",
    [
        'commits.signing_key_file = "KEY"',
        'temporal = { address = "127.0.0.1:1", key_env = "K", certificate_file = "c", private_key_file = "KEY" }',
        '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/web"]\napi_url = "http://127.0.0.1:1"\n'
        'app_id = 1\nprivate_key_file = "KEY"',
    ],
    ids=["commits", "temporal", "github"],
)
def test_no_sandbox_may_read_a_secret_file_of_the_configuration(tmp_path, setting):
    key = make_key(tmp_path / "tools" / "key")
    config = f'[executor]\nkind = "command"\ncommand = ["true"]\nread_only = ["{key.parent}"]\n'
    config += named("node", DONE, tmp_path, setting.replace("KEY", str(key)))
    installation = Installation(Home(Mandated(tmp_path, INBOX + config, ON_NODE).path), {"PATH": os.environ["PATH"]})

    findings = anyio.run(installation.executors["default"].check)

    assert any(each.level == "problem" and f"could read the secret key {key}" in each.message for each in findings)


def test_a_full_executor_holds_up_no_other(tmp_path):
    flag = str(tmp_path / "flag")
    wait = f"import os, time\nwhile not os.path.exists({flag!r}): time.sleep(0.02)\n"
    config = command_executor(wait + DONE, tmp_path, "slots = 1") + named(
        "node", f"open({flag!r}, 'w')\n{DONE}", tmp_path
    )
    mandated = Mandated(tmp_path, INBOX + config + "[budgets]\nminutes_per_turn = 0.5\n", ON_NODE)
    mandated.run(*map(asks, range(1, 6)), asks(6, place="web"))

    tickets = [(ticket["executor"], ticket["outcome"]) for ticket in mandated.rows("tickets")]
    assert tickets == [("default", "completed")] * 5 + [("node", "completed")]


def test_no_executor_stands_in_for_one_that_is_gone_and_the_next_one_gets_the_work(tmp_path):
    default = INBOX + command_executor("call(tool='report', status='ready', summary=open('work').read())", tmp_path)
    mandated = Mandated(tmp_path, default + named("node", "open('work', 'w').write('half')", tmp_path), ON_NODE)
    mandated.run(asks(1, place="web"))
    mandated.configure(default)
    mandated.run(message(2, 1, "alice", "go on"))
    assert mandated.phase() == "undelivered"
    assert "no [executors.node]" in mandated.ticket()["cause"]

    mandated.apply(POLICY)
    mandated("retry", "T-1")
    mandated.run()
    ticket = mandated.ticket()
    assert ticket["reports"][-1]["summary"] == "half"
    assert [turn["executor"] for turn in ticket["turns"]] == ["node", "node", "default"]
    recorded = [event["data"]["hash"] for event in mandated.rows("log", "--type", "configuration.changed")]
    assert [turn["configuration"] for turn in ticket["turns"]] == [recorded[0], recorded[1], recorded[1]]


def test_doctor_checks_each_executor_and_names_are_checked(tmp_path):
    broken = '[executors.node]\nkind = "command"\nsandbox = "none"\ncommand = ["no-such-agent"]\n'
    mandated = Mandated(tmp_path, INBOX + broken)
    assert "node: " in mandated("doctor", status=1).out

    mandated.configure(INBOX + broken.replace("node", "default"))
    assert "is the name of [executor]" in mandated("tickets", status=1).err
    queue = 'temporal = { address = "127.0.0.1:1", key_env = "K" }\n'
    mandated.configure(INBOX + broken + queue + broken.replace("node", "go") + queue)
    assert "share the `task_queue`" in mandated("tickets", status=1).err


def test_the_recorded_configuration_holds_no_secret(tmp_path):
    table = """
    repository = "https://bot:hush1@git.example.org/shop.git?private_token=hush2"
    token_env = "hush3_pasted_instead_of_a_name"
    [executors.node]
    kind = "command"
    command = ["agent", "--api-key", "hush4", "--token=hush5", "--max-tokens", "900"]
    setup = ["sh", "-c", "NPM_TOKEN=hush6 curl -H 'Authorization: Bearer hush7' --password 'hush 8' x"]
    env = { PLAIN = "hush9" }
    [model]
    base_url = "http://127.0.0.1:1/v1"
    name = "router"
    options = { extra = { api_key = "hush10" }, max_tokens = 5 }
    """
    [event] = Mandated(tmp_path, INBOX + table).rows("log", "--type", "configuration.changed")

    assert "hush" not in json.dumps(event)
    settings = event["data"]["settings"]
    assert settings["sources"]["inbox"]["repository"] == "https://git.example.org/shop.git?private_token=[hidden]"
    assert settings["executors"]["node"]["command"][-2:] == ["--max-tokens", "900"]
    assert settings["executors"]["node"]["commits"]["protect_ci"] is True


def test_a_limit_ends_a_real_turn_and_every_command_explains_it(tmp_path, database, metered):
    script = "if turn['inputs']: " + DONE + "else:\n    ask(); ask(); import time; time.sleep(60)"
    mandated = Mandated(tmp_path, database + metered(script), capped(240), {"K": "the-model-key"})
    mandated.run(asks(1, place="web"))

    ticket = mandated.ticket()
    [turn] = ticket["turns"]
    assert (ticket["phase"], ticket["budget"]) == ("over_budget", "spending")
    assert (turn["agent"], turn["model"], turn["unsandboxed"], turn["tokens"]) == ("agent.py", "big-1", True, 240)
    story = mandated.one("why", "T-1")
    assert "sources.inbox.spending.all" in story["answer"]
    assert any("big-1, without the sandbox" in entry["text"] for entry in story["story"])
    assert "stays on hold" in mandated("retry", "T-1").out
    for by, value in {"place": "inbox:web", "requester": "alice", "executor": "default"}.items():
        [row] = mandated.rows("usage", "--by", by)
        assert (row[by], row["tokens"], row["output_tokens"], row["cost"]) == (value, 240, 40, 0.0012)
    assert "0.0012" in mandated("usage").out

    mandated.apply(capped(300))
    mandated.run()
    assert mandated.ticket()["outcome"] == "completed"
    assert [each["kind"] for each in mandated.one("status", status=1)["conditions"]] == ["spending"]
    mandated.apply(capped(301))
    mandated("status")


def test_a_restore_gives_no_tokens_back_and_counts_none_twice(tmp_path, metered):
    mandated = Mandated(tmp_path, metered("ask()", price=""), capped(360), {"K": "the-model-key"})
    mandated.run(asks(1))
    mandated("backup", early := tmp_path / "early.db")
    mandated.run(message(2, 1, "alice", "go on"))
    mandated.run(asks(3, "carol"))
    mandated("backup", late := tmp_path / "late.db")
    mandated.configure(metered("ask()"))

    for backup in (early, early, late):
        mandated("restore", backup)
        rows = mandated.rows("usage", "--by", "requester")
        assert [(row["requester"], row["tokens"], row["cost"]) for row in rows] == [
            ("alice", 240, 0.0012),
            ("carol", 120, 0.0006),
        ]
    assert mandated.rows("log", "--type", "log.restored")[-1]["data"]["complete"]
    mandated("resume")
    mandated.run(message(4, 1, "alice", "go on"))
    assert mandated.phase() == "over_budget"
    mandated("verify", "--decisions")
    mandated("rebuild", "--check")


def test_the_api_and_the_panel_show_usage_and_the_hold(tmp_path, metered):
    mandated = Mandated(tmp_path, metered("ask()"), capped(100), {"K": "the-model-key"})
    mandated.run(asks(1, place="<b>web"))
    token = mandated("token", "create", "ada", "--role", "auditor").out.strip()
    headers = {"authorization": f"Bearer {token}"}
    with mandated.serving() as served, httpx.Client(base_url=served.url, headers=headers, trust_env=False) as client:
        assert client.get("/api/usage?by=place").json() == mandated.rows("usage", "--by", "place") != []
        assert client.get("/api/usage?by=colour").status_code == 400
        assert [each["used"] for each in client.get("/api/usage/limits").json()] == [120]
        usage, ticket = client.get("/usage?by=place&since=").text, client.get("/tickets/T-1").text
        assert "default (command)" in client.get("/health").text

    assert [words for words in ("inbox:&lt;b&gt;web", "120%", "0.0006") if words not in usage] == []
    assert [words for words in ("a higher limit", "big-1", "no sandbox") if words not in ticket] == []


@pytest.mark.parametrize("url", ["postgresql://me:hush/a?b=hush@db/log", "postgresql://db/log?password=hush%20hush"])
def test_the_recorded_database_has_no_password(url):
    assert recorded_database(url).removesuffix("?password=[hidden]") == "postgresql://db/log"
