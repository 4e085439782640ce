"""The commit status, the facts of a merge and `changes --reconcile`, before a fake GitHub."""

import re
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

from tests.fakes.github.server import TOKEN, WEBHOOK_SECRET
from tests.fakes.github.world import git
from tests.journeys.test_github import CODES
from tests.support.home import Mandated, command_executor, eventually

POLICY = '[sources.gh]\nallow = ["alice", "carol"]'


class Team:
    """Alice has asked for a change, and the agent has opened `pull`."""

    def __init__(self, github, shop, folder, settings="status_check = true"):
        self.github, self.shop, self.folder = github, shop, folder
        shop.writers |= {"alice", "bob"}
        environ = {"GH_TOKEN": TOKEN, "GH_SECRET": WEBHOOK_SECRET}
        self.mandated = Mandated(folder, self.config(settings), POLICY, environ)
        self.pull = self.ask()

    def config(self, settings, name="gh"):
        return f"""
            [sources.{name}]
            kind = "github"
            bot = "agent"
            repositories = ["acme/shop"]
            api_url = "{self.github.api_url}"
            token_env = "GH_TOKEN"
            webhook_secret_env = "GH_SECRET"
            write_seconds = 0
            settle_seconds = 0
            {settings}
            {command_executor(f"TURNS = {str(self.folder / 'turns')!r}" + chr(10) + CODES, self.folder)}
        """

    def ask(self, on=None):
        if on:
            self.github.comment(on, "alice", "@agent fix it")
        else:
            self.github.open_issue(self.shop, "alice", "Login hangs", "@agent fix it")
        self.deliver()
        return list(self.shop.issues.values())[-1]

    def deliver(self):
        event, payload = self.github.events[-1]
        self.mandated.run({"event": event, "payload": payload})

    def own_pull(self, branch, start=None, **options):
        if start:
            git(self.shop.folder, "branch", branch, start)
        else:
            self.github.commit(self.shop, branch, f"{branch}.txt", "Mine\n")
        return self.github.open_issue(self.shop, "alice", "Mine", branch=branch, **options)

    def approve(self, by, pull=None):
        self.github.review(pull or self.pull, by, "APPROVED")
        return (pull or self.pull).reviews[-1]

    def status(self, commit=None):
        found = [each for each in self.shop.statuses if each.sha == (commit or self.pull.sha)]
        return found[-1].outcome if found else None

    def after_run(self, pull=None):
        self.mandated.run()
        return self.status(pull and pull.sha)

    def findings(self, status=1):
        rows = [row for row in self.mandated.rows("changes", "--reconcile", status=status) if "finding" in row]
        return [row.get("state", row["finding"]) for row in rows]


@pytest.fixture
def team(github, shop, tmp_path):
    return Team(github, shop, tmp_path, "status_check = true\npoll_seconds = 0")


def test_only_a_standing_independent_approval_of_the_head_turns_it_green(team, github, shop):
    assert team.status() == "pending"
    for nobody in ("alice", "mallory", "helper[bot]"):
        team.approve(nobody)
    assert team.after_run() == "pending"
    assert len(shop.statuses) == 1

    review = team.approve("bob")
    assert team.after_run() == "success"
    shop.writers.remove("bob")
    assert team.after_run() == "pending"
    shop.writers.add("bob")
    github.dismiss(review, "alice")
    assert team.after_run() == "pending"

    team.approve("carol")
    assert team.after_run() == "success"
    team.mandated.apply('[sources.gh]\nallow = ["alice"]')
    assert team.after_run() == "pending"

    team.approve("bob")
    assert team.after_run() == "success"
    github.fail("GET", "/reviews$", 403)
    assert team.after_run() == "pending"
    assert team.after_run() == "success"
    github.close(team.pull, "alice")
    assert team.after_run() == "pending"
    assert "stays green" in team.mandated("stop", "T-1").err


def test_the_service_takes_a_green_back_even_while_it_is_paused(team, github, shop):
    def becomes(state):
        eventually(lambda: team.status() == state)

    with team.mandated.serving() as served:
        github.hook_url = f"{served.url}/hooks/gh"
        review = team.approve("bob")
        becomes("success")
        github.dismiss(review, "alice")
        becomes("pending")
        for forged in ("success", "failure"):
            github.status(shop, team.pull.sha, "Mandated", forged, by="alice")
            becomes("pending")

        team.mandated("pause")
        team.approve("bob")
        becomes("success")
        team.mandated.apply('[sources.gh]\nallow = ["carol"]')
        becomes("failure")
        team.mandated.apply('[sources.gh]\nallow = ["alice"]')
        becomes("success")
        team.mandated("stop", "T-1")
        becomes("failure")

        github.merge(team.pull, "alice")
        (row,) = eventually(lambda: team.mandated.rows("changes"))
        assert (row["head"], row["flags"]) == (team.pull.sha, ["after_stop", "unsandboxed"])
        token = team.mandated.one("token", "create", "ada", "--role", "auditor")["token"]
        headers = {"Authorization": f"Bearer {token}"}
        answer = httpx.get(f"{served.url}/api/changes/reconcile", headers=headers).json()
        assert (answer["ok"], answer["merges"], answer["matching_checkpoints"]) == (True, 1, 1)
        assert "The list is complete" in httpx.get(f"{served.url}/changes/reconcile", headers=headers).text
    assert all(row["sender_kind"] != "ci" for row in team.mandated.rows("triggers"))


def test_the_agents_commits_need_a_review_in_whichever_pull_request_they_are(team, github, shop):
    unrelated = team.own_pull("unrelated")
    team.approve("bob")
    twin = team.own_pull("twin", team.pull.sha)
    assert team.after_run() == "pending"
    assert shop.statuses[-2].description.startswith(f"#{twin.number}: T-1 needs")
    assert team.status(unrelated.sha) == "success"

    github.commit(shop, "twin", "more.txt", "On top\n")
    assert (team.after_run(), team.status(twin.sha)) == ("success", "pending")


def test_a_branch_that_took_a_merge_needs_a_review_although_it_was_rewritten(github, shop, tmp_path):
    team = Team(github, shop, tmp_path, "status_check = true\npoll_seconds = 0")
    feature = team.own_pull("feature")
    agents = team.ask(on=feature)
    assert (agents.base, team.status(feature.sha)) == ("feature", "success")

    github.merge(agents, "alice", squash=True)
    squashed = git(shop.folder, "commit-tree", "feature^{tree}", "-p", "main", "-m", "All in one")
    git(shop.folder, "update-ref", "refs/heads/feature", squashed)
    github.pushed(shop)

    assert team.after_run(feature) == "pending"
    team.approve("bob", feature)
    assert team.after_run(feature) == "success"

    github.merge(feature, "alice", squash=True)
    git(shop.folder, "branch", "-D", "feature")
    github.ahead = 60
    assert team.after_run(team.own_pull("feature")) == "success"


def test_a_persons_pull_request_needs_a_review_once_the_agent_has_pushed_to_it(github, shop, tmp_path):
    team = Team(github, shop, tmp_path, 'status_check = true\non_pull_request = "commit"')
    feature = team.own_pull("feature")

    assert team.ask(on=feature) is feature
    assert team.status(feature.sha) == "pending"
    github.merge(feature, "alice")
    assert team.findings() == ["missing"]


def test_polling_finds_a_merge_from_while_the_service_was_down_even_in_a_new_source(github, shop, tmp_path):
    team = Team(github, shop, tmp_path, "")
    github.close(team.pull, "alice")
    team.deliver()
    github.reopen(team.pull, "alice")
    first = team.pull.sha
    team.approve("bob")
    github.commit(shop, team.pull.branch, "more.txt", "Later\n")
    github.merge(team.pull, "alice")
    team.approve("carol").created += 5
    github.ahead = 600
    assert team.findings() == ["missing"]

    team.mandated.configure(team.config("poll_seconds = 0.1", "new"))
    with team.mandated.serving():
        (row,) = eventually(lambda: team.mandated.rows("changes"))

    assert (row["ticket"], row["head"], row["foreign_commits"]) == ("T-1", team.pull.sha, [team.pull.sha])
    assert [(each["by"], each["commit"], each["fault"]) for each in row["reviews"]] == [("bob", first, "other_commit")]
    assert team.findings(status=0) == []
    assert not shop.statuses


def test_reconciling_lists_what_the_bot_pushed_to_and_never_trusts_a_silent_forge(team, github, shop):
    pushed_to, alone = team.own_pull("one"), team.own_pull("two")
    shop.activity += [(github.now(), github.account(by), branch) for by, branch in (("agent", "one"), ("alice", "two"))]
    github.merge(pushed_to, "alice")
    github.merge(alone, "alice")

    (missing,) = team.mandated.rows("changes", "--reconcile", status=1)
    assert missing["pull_request"] == f"gh:acme/shop#{pushed_to.number}"
    team.mandated("changes", "--reconcile", "--until", "2020-01-01")

    for path in ("/pulls$", "/activity$"):
        github.fail("GET", path, 403)
        result = team.mandated("changes", "--reconcile", status=1)
        assert "could not be asked" in result.err
        assert not result.out
    team.mandated.env["GH_TOKEN"] = ""
    assert "no credentials" in team.mandated("changes", "--reconcile", status=1).err


def test_an_edited_or_removed_checkpoint_is_reported_as_such(team):
    body = team.pull.body
    line = re.search("<!-- mandated checkpoint .*", body)[0]
    for changed, expected in [
        (body.replace("\n", "\r\n") + "\nA note.", []),
        (body.replace('"position":', '"position":1'), ["edited"]),
        (body.replace("{", "["), ["edited"]),
        (body.replace(line, ""), ["removed"]),
    ]:
        team.pull.body = changed
        assert team.findings(status=int(bool(expected))) == expected

    team.pull.body = body
    (team.mandated.path / "signing.key").unlink()
    assert team.findings() == ["other_key"]


def test_checkpoints_show_a_cut_or_rewritten_log_and_a_restore_explains_them(team, github):
    mandated, backup, copy = team.mandated, team.folder / "backup.db", team.folder / "copy"
    mandated("backup", backup)
    shutil.copytree(mandated.path, copy)
    team.ask(on=team.pull)
    assert team.pull.body.count("mandated checkpoint") == 2
    assert team.findings(status=0) == []

    home, mandated.path = mandated.path, copy
    assert team.findings() == ["cut"]
    for _ in range(15):
        mandated("pause")
        mandated("resume")
    assert team.findings() == ["rewritten"]

    mandated.path = home
    mandated("restore", backup)
    assert team.findings(status=0) == ["restored"]

    with closing(sqlite3.connect(home / "mandated.db")) as database, database:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute("UPDATE events SET at = '2020-01-01T00:00:00.000000Z' WHERE position = 3")
    assert "damage" in team.findings()


def test_a_merge_waits_for_its_reviews_while_the_api_fails(github, shop, tmp_path):
    team = Team(github, shop, tmp_path, "poll_seconds = 0")
    team.approve("bob")
    with team.mandated.serving() as served:
        github.hook_url = f"{served.url}/hooks/gh"
        github.fail("GET", "/reviews$", 403)
        github.merge(team.pull, "alice")
        (row,) = eventually(lambda: team.mandated.rows("changes"))

    assert row["flags"] == ["unsandboxed"]


def test_reconciling_also_asks_or_names_a_repository_that_left_the_configuration(team, github):
    github.merge(team.pull, "alice")
    github.create_repository("acme/other")
    config = team.config("").replace("acme/shop", "acme/other")

    team.mandated.configure(config)
    assert team.findings() == ["missing"]

    team.mandated.configure(config.replace("sources.gh", "sources.new"))
    said = team.mandated("changes", "--reconcile").out
    assert "could not be asked: gh:acme/shop" in " ".join(said.split())
    assert "complete" not in said
