"""The real service and a real Gitea, while people merge, rename and push to branches."""

import pytest

from tests.support.home import Mandated, command_executor, eventually

# It commits a file for each turn, and waits before its Report for as long as the file `gate` exists.
AGENT = """
import os, subprocess, time
if not any(input["kind"] == "refusal" for input in turn["inputs"]):
    subprocess.run("f=agent-$(ls | grep -c agent-); echo > $f; git add .; git commit -qm Work", shell=True, check=True)
while os.path.exists(GATE):
    open(GATE + "-reached", "w").close()
    time.sleep(0.05)
call(tool="report", status="ready", summary="Done.", pull_request={"title": "The agent's", "body": "Done."})
"""


def home(tmp_path, shop):
    gitea, gate = shop.server, tmp_path / "gate"
    config = f"""
        [sources.forge]
        kind = "gitea"
        api_url = "{gitea.api_url}"
        bot = "agent"
        repositories = ["{shop.full_name}"]
        token_env = "GITEA_TOKEN"
        on_pull_request = "commit"
        poll_seconds = 0.3
        settle_seconds = 0
        {command_executor(f"GATE = {str(gate)!r}" + AGENT, tmp_path)}
    """
    policy = '[sources.forge]\nallow = ["alice"]\n'
    return Mandated(tmp_path, config, policy, {"GITEA_TOKEN": gitea.user("agent").token})


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_push_finishes_when_the_service_ends_in_its_middle(tmp_path, gitea, gitea_shop, ending):
    shop, alice, mandated = gitea_shop, gitea.user("alice"), home(tmp_path, gitea_shop)
    # It runs when Gitea has stored the commits, and has not moved the branch yet.
    pushes = shop.add_git_hook("update", "case $1 in refs/heads/*) echo $3 >> pushes; sleep 1; esac") / "pushes"
    with mandated.serving() as served:
        eventually(lambda: mandated.one("status", status=None)["sources"][0]["caught_up_at"])
        alice.post(f"{shop.path}/issues", title="Typo", body="@agent fix it")
        eventually(pushes.exists)
        getattr(served.process, ending)()
        served.process.wait()
    eventually(lambda: len(alice.get(f"{shop.path}/branches")) == 2, 20)

    with mandated.serving():
        eventually(lambda: mandated.phase() == "awaiting_review", 120)

    assert mandated.ticket()["commits"] == pushes.read_text().split()
    assert [each["purpose"] for each in mandated.rows("replies")] == ["acknowledgement", "result"]


def test_the_work_goes_where_people_expect_it(tmp_path, gitea, gitea_shop):
    shop, path, alice, gate = gitea_shop, gitea_shop.path, gitea.user("alice"), tmp_path / "gate"
    mandated = home(tmp_path, shop)
    shop.commit(alice, {"maint": "x"}, branch="main", new_branch="maint")
    shop.commit(alice, {"topic": "x"}, branch="maint", new_branch="topic")
    alice.post(f"{path}/pulls", title="Alice's", head="topic", base="maint")

    def replies(purpose):
        return [each["text"] for each in mandated.rows("replies") if each["purpose"] == purpose]

    def ask(number, purpose="result"):
        before = len(replies(purpose))
        alice.post(f"{path}/issues/{number}/comments", body="@agent do more")
        return eventually(lambda: replies(purpose)[before:], 120)[0]

    def files(branch):
        return {each["name"] for each in alice.get(f"{path}/contents", ref=branch)} - {"README.md", "maint"}

    with mandated.serving():
        eventually(lambda: mandated.one("status", status=None)["sources"][0]["caught_up_at"])
        ask(1)
        assert files("topic") == {"topic", "agent-0"}
        assert [pull["title"] for pull in alice.get(f"{path}/pulls")] == ["Alice's"]

        shop.commit(alice, {"hers": "x"}, branch="topic")
        gitea.admin.post(f"{path}/branch_protections", rule_name="topic", enable_push=False)
        assert "Not allowed to push to protected branch topic" in ask(1, "attention")
        assert (mandated.phase(), mandated.ticket()["usage"]["turns"]) == ("blocked", 2)
        gitea.admin.delete(f"{path}/branch_protections/topic")
        ask(1)
        assert files("topic") == {"topic", "hers", "agent-0", "agent-1"}

        # Someone else's pull request is squashed and deleted while the agent works on it.
        shop.commit(gitea.admin, {"other": "x"}, branch="maint", new_branch="other")
        gitea.admin.post(f"{path}/pulls", title="The owner's", head="other", base="maint")
        gate.touch()
        alice.post(f"{path}/issues/2/comments", body="@agent do more")
        eventually(gate.with_name("gate-reached").exists, 120)
        merge = {"Do": "squash", "delete_branch_after_merge": True}
        eventually(lambda: alice.http.post(f"{path}/pulls/2/merge", json=merge).is_success)
        gate.unlink()
        eventually(lambda: mandated.phase("T-2") == "awaiting_review", 120)
        pull = alice.get(f"{path}/pulls/3")
        assert pull["base"]["ref"] == "maint"
        assert [each["commit"]["message"] for each in alice.get(f"{path}/pulls/3/commits")] == ["Work\n"]

        gitea.admin.patch(f"{path}/branches/{pull['head']['ref']}", name="renamed")
        ask(3)
        assert files("renamed") == {"other", "agent-0", "agent-1"}

        alice.patch(f"{path}/pulls/3", state="closed")
        eventually(lambda: mandated.phase("T-2") == "ended")
        alice.patch(f"{path}/pulls/3", state="open")
        assert "/pulls/3" in ask(3)
        assert files("renamed") == {"other", "agent-0", "agent-1", "agent-2"}
        assert {each["name"] for each in alice.get(f"{path}/branches")} == {"main", "maint", "topic", "renamed"}
