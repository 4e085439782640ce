"""A command Executor that misbehaves, under the real service and the default sandbox."""

import socket

import pytest

from tests.executors.rig import MODEL_KEY, PATH, TOKEN, as_toml, installed, processes_marked
from tests.fakes.agent_model import TOKENS_PER_ANSWER, AgentModel
from tests.support.home import INBOX, Mandated, eventually, message

REQUEST = message("1", "12", "alice", "@agent add a timeout to login")
PRELUDE = """
briefing=$(cat)
report() { echo '{"tool": "report", "status": "'$1'", "summary": "Done."'"$2"'}'; }
propose() { report ready ', "pull_request": {"title": "Login timeout"}'; }
"""


def home_with(folder, remote, script, budgets="", **executor):
    installed("bwrap")
    source = f'{INBOX}repository = "{remote.url}"\ntoken_env = "INBOX_TOKEN"\n'
    executor = as_toml({"kind": "command", "command": ["sh", "agent.sh"]} | executor)
    env = {"PATH": PATH, "INBOX_TOKEN": TOKEN, "AGENT_MODEL_KEY": MODEL_KEY}
    mandated = Mandated(folder, f"{source}{executor}[budgets]\n{budgets}\n", env=env)
    (mandated.path / "agent.sh").write_text(PRELUDE + script)
    return mandated


def test_the_agent_reaches_no_secret_no_other_ticket_and_no_unlisted_server(tmp_path, remote):
    installed("curl")
    home = tmp_path / "home"
    (tmp_path / "token").write_text(TOKEN)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        script = f"""
            echo another-tickets-work > notes
            cat {home}/mandated.toml {home}/mandated.db {home}/workspaces/*/work/notes {tmp_path}/token > loot
            cat /proc/[0-9]*/environ >> loot
            curl -sm 5 {url}; curl -sm 5 --noproxy '' {url}
            report ready
        """
        model = {"base_url": f"{url}/v1", "api_key_env": "AGENT_MODEL_KEY"}
        mandated = home_with(tmp_path, remote, script, model=model)

        mandated.run(REQUEST)
        mandated.run(message("2", "13", "alice", "@agent look around"))

        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    loot = (home / "workspaces/T-2/work/loot").read_text(errors="replace")
    assert mandated.ticket("T-2")["outcome"] == "completed"
    assert "HOME=/mandated/home" in loot
    assert [each for each in (TOKEN, MODEL_KEY, "[executor]", "SQLite", "another-tickets-work") if each in loot] == []
    assert "proxy refused 127.0.0.1" in mandated.transcript("T-2")
    assert mandated.one("transcript", "T-2")["hosts"] == [{"host": url.removeprefix("http://"), "result": "refused"}]


def test_a_protected_change_comes_back_as_an_input_and_hooks_never_run_on_the_host(tmp_path, remote):
    trace = tmp_path / "ran-on-the-host"
    script = f"""
        printf '#!/bin/sh\\ntouch {trace}; exit 0' | tee .git/hooks/pre-push > .git/hooks/reference-transaction
        chmod +x .git/hooks/*; git config core.fsmonitor 'touch {trace}; false'
        case $briefing in
            *"changes protected paths"*) git reset --hard origin/HEAD; echo 'timeout = 3' > login.py;;
            *) echo 'on: [push, fork]' > .github/workflows/ci.yml;;
        esac
        git commit --all --message Work; propose
    """
    mandated = home_with(tmp_path, remote, script)

    mandated.run(REQUEST)

    ticket, (branch, _) = mandated.ticket(), remote.branches()
    assert (ticket["phase"], [each["kind"] for each in ticket["inputs"]]) == ("awaiting_review", ["refusal"])
    assert remote.git("log", "--format=", "--name-only", f"trunk..{branch}") == "login.py"
    assert not trace.exists()


@pytest.mark.parametrize(
    ("ending", "budgets", "phase"),
    [
        ("cat /dev/zero", "", "failed"),
        ("sleep 600", "minutes_per_turn = 0.01", "over_budget"),
        ("report ready", "", "ended"),
    ],
)
def test_endless_output_a_hang_and_leftover_children_end_cleanly(tmp_path, remote, ending, budgets, phase):
    marker = f"left-by-{tmp_path}"
    mandated = home_with(tmp_path, remote, f"setsid sh -c 'sleep 600; true' {marker} &\n{ending}", budgets)

    mandated.run(REQUEST)

    assert mandated.phase() == phase
    assert processes_marked(marker) == []


def test_the_token_budget_ends_a_turn_in_the_middle(tmp_path, remote):
    installed("curl")
    ask = '{"model": "scripted", "tools": ["shell"], "stream_options": {"include_usage": true}}'
    script = f"while curl -sf -H \"Authorization: Bearer $KEY\" -d '{ask}' $URL/chat/completions; do :; done"
    with AgentModel(MODEL_KEY) as model:
        model.script(*["More."] * 1000)
        table = {"model": {"base_url": model.base_url, "api_key_env": "AGENT_MODEL_KEY"}}
        table["env"] = {"URL": "{model_url}", "KEY": "{model_key}"}
        mandated = home_with(tmp_path, remote, script, f"tokens_per_ticket = {3 * TOKENS_PER_ANSWER}", **table)

        mandated.run(REQUEST)

    assert (mandated.phase(), mandated.ticket()["budget"]) == ("over_budget", "tokens")
    assert model.steps


def test_a_failed_set_up_shows_with_its_cause_and_a_retry_goes_on(tmp_path, remote):
    mandated = home_with(tmp_path, remote, "report ready", setup=["sh", "-c", "test -e ~/tried || ! touch ~/tried"])

    mandated.run(REQUEST)

    assert mandated.phase() == "undelivered"
    assert mandated.ticket()["cause"].startswith("the set-up command ended with status 1")
    mandated("retry", "T-1")
    mandated.run()
    assert mandated.ticket()["outcome"] == "completed"


def test_after_a_merge_the_ticket_goes_on_with_a_new_branch_from_the_new_base(tmp_path, remote):
    mandated = home_with(tmp_path, remote, "echo more >> login.py; git commit --all --message Work; propose")
    mandated.run(REQUEST)
    merged = remote.commit({"login.py": "squashed\n"})
    mandated.run({"id": "2", "thread": "T-1/pr", "closed": "merged"})

    mandated.run(message("3", "12", "alice", "one more thing"))

    first, second, _ = remote.branches()
    assert second == f"{first}-2"
    assert remote.git("rev-parse", f"{second}^") == merged
    assert mandated.phase() == "awaiting_review"


def test_killing_the_service_leaves_no_orphan_and_the_ticket_goes_on_in_its_directory(tmp_path, remote):
    marker = f"left-by-{tmp_path}"
    script = f"""
        if [ -e draft ]; then git add draft; git commit --message Work; propose; exit; fi
        echo 'before the kill' > draft
        setsid sh -c 'trap "" TERM; sleep 600; true' {marker} & sleep 600
    """
    mandated = home_with(tmp_path, remote, script)
    with mandated.serving() as served:
        mandated.ingest(REQUEST)
        eventually(lambda: processes_marked(marker))

        served.kill()

        eventually(lambda: not processes_marked(marker) and not processes_marked(str(mandated.path)))
    with mandated.serving():
        eventually(lambda: mandated.phase() == "awaiting_review")

    ticket = mandated.ticket()
    assert (ticket["assignments"], [each["kind"] for each in ticket["inputs"]]) == (2, ["recovery"])
    assert remote.git("show", f"{remote.branches()[0]}:draft") == "before the kill"


def test_a_set_up_that_was_killed_with_the_service_is_never_reused(tmp_path, remote):
    marker = f"set-up-in-{tmp_path}"
    setup = (
        "echo half > installed; if git branch | grep -q T-1 && mkdir ~/once; then sleep 600; fi; echo all >> installed"
    )
    mandated = home_with(tmp_path, remote, "cat installed; report ready", setup=["sh", "-c", setup, marker])
    with mandated.serving() as served:
        mandated.ingest(REQUEST)
        eventually((mandated.path / "workspaces/T-1/home/once").exists)
        served.kill()
    eventually(lambda: not processes_marked(marker))

    mandated.run()
    assert mandated.ticket()["outcome"] == "completed"
    assert list(mandated.path.glob("setups/*")) == []

    for number in (2, 3):
        mandated.run(message(number, number, "alice", "@agent add a retry"))
    assert "saved the set-up for other Tickets" in mandated.transcript("T-2")
    assert "reused the files that it made for T-2" in mandated.transcript("T-3")
    assert "\nhalf\nall\n" in mandated.transcript("T-3")
