"""The commit status, the facts of a merge and `changes --reconcile`, with the real service before a real Gitea."""

import httpx

from tests.journeys.test_github import CODES
from tests.support.home import Mandated, command_executor, eventually

SECRET = "the secret of the webhook"


def test_the_requester_cannot_merge_alone_and_a_merge_in_the_services_absence_is_found(gitea, gitea_shop, tmp_path):
    shop, path = gitea_shop, gitea_shop.path
    alice, bob, mallory = map(gitea.user, ("alice", "bob", "mallory"))
    shop.allow(bob)
    rule = {"rule_name": "main", "enable_status_check": True, "status_check_contexts": ["mandated"]}
    gitea.admin.post(f"{path}/branch_protections", **rule)
    config = f"""
        [sources.forge]
        kind = "gitea"
        bot = "agent"
        repositories = ["{shop.full_name}"]
        api_url = "{gitea.api_url}"
        token_env = "TOKEN"
        webhook_secret_env = "SECRET"
        poll_seconds = 0
        draft = false
        status_check = true
        {command_executor(f"TURNS = {str(tmp_path / 'turns')!r}" + chr(10) + CODES, tmp_path)}
        [server]
        listen = "127.0.0.1:0"
        panel_url = "https://agents.example.org"
    """
    environ = {"TOKEN": gitea.user("agent").token, "SECRET": SECRET}
    mandated = Mandated(tmp_path, config, '[sources.forge]\nallow = ["alice"]', environ)

    def status(commit):
        return (alice.get(f"{path}/commits/{commit}/status")["statuses"] or [{"status": None}])[0]

    def becomes(commit, state, words=""):
        eventually(lambda: (now := status(commit))["status"] == state and words in now["description"])

    def merge():
        return alice.http.post(f"{path}/pulls/2/merge", json={"Do": "squash"})

    def is_blocked():
        """Gitea also refuses a merge while it is still looking for conflicts."""
        return (
            eventually(lambda: (answer := merge()).is_success or "status checks" in answer.text)
            and not (alice.get(f"{path}/pulls/2")["merged"])
        )

    def approve(user, commit):
        user.post(f"{path}/pulls/2/reviews", event="APPROVED", commit_id=commit)

    with mandated.serving() as served:
        shop.add_webhook(f"{served.url}/hooks/forge", SECRET, ["issues", "pull_request", "status"])
        alice.post(f"{path}/issues", title="Login hangs", body="@agent add a timeout")
        eventually(lambda: mandated.phase() == "awaiting_review")
        head = alice.get(f"{path}/pulls/2")["head"]
        first = head["sha"]
        approve(alice, first)
        approve(mallory, first)
        becomes(first, "pending", "needs an approval")
        assert status(first)["target_url"] == "https://agents.example.org/why?subject=T-1"
        assert is_blocked()

        alice.post(f"{path}/statuses/{first}", context="mandated", state="failure", description="Forged")
        becomes(first, "pending", "needs an approval")
        approve(bob, first)
        becomes(first, "success")

        second = shop.commit(alice, {"more.txt": "Later\n"}, branch=head["ref"])
        becomes(second, "pending", "needs an approval")
        becomes(first, "pending")
        assert is_blocked()
        approve(bob, second)
        becomes(second, "success")

        other = shop.commit(alice, {"own.txt": "Mine\n"}, new_branch="own")
        alice.post(f"{path}/pulls", title="Mine", head="own", base="main")
        becomes(other, "success", "no work of the agent")
        assert "The list is complete" in mandated("changes", "--reconcile").out

    eventually(lambda: merge().is_success)
    # Gitea shows the branch's latest commit as the head, even of a pull request that is merged.
    shop.commit(alice, {"more.txt": "After the merge\n"}, branch=head["ref"])
    (missing,) = mandated.rows("changes", "--reconcile", status=1)
    assert (missing["pull_request"], missing["tickets"]) == (f"forge:{shop.full_name}#2", ["T-1"])

    with mandated.serving() as served:
        (row,) = eventually(lambda: mandated.rows("changes"))
        assert httpx.get(f"{served.url}/api/changes/reconcile").status_code == 401
    assert (row["head"], row["merged_by"], row["flags"]) == (second, "alice", ["foreign_commits", "unsandboxed"])
    reviews = {(each["by"], each["commit"]): each["fault"] for each in row["reviews"]}
    assert reviews == {("alice", first): "requester", ("mallory", first): "no_access", ("bob", second): None}
    assert "1 of the forge's 1 merges, and matches 1 of its 1 checkpoints" in mandated("changes", "--reconcile").out
    assert len((tmp_path / "turns").read_text().splitlines()) == 1

    gitea.admin.delete(f"{path}/branch_protections/main")
    shop.commit(gitea.user("agent"), {"own.txt": "With the bot's token\n"}, branch="own")
    eventually(lambda: [each["type"] for each in alice.get(f"{path}/issues/3/timeline")].count("pull_push") == 2)
    eventually(lambda: alice.http.post(f"{path}/pulls/3/merge", json={"Do": "merge"}).is_success)
    assert f"Missing from the log: forge:{shop.full_name}#3" in mandated("changes", "--reconcile", status=1).out
