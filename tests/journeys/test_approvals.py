"""A second person's approval, from the command line to a real repository."""

import json
import re

import httpx
import pytest

from executors.sandbox.standalone.lfs_filter import Pointer
from tests.executors.test_lfs import add_lfs_files, published_content
from tests.executors.test_signing import make_key
from tests.support.home import INBOX, Mandated, command_executor, message

POLICY = """
[sources.inbox]
allow = ["alice"]
approvals.infra = { paths = ["/infra", "migrations/"], by = ["alice", "dana"] }
"""
# The agent runs the shell line that follows `$` in the latest message, and reports ready unless it says `wip`.
AGENT = """
import subprocess
text = [turn["request"], *turn["inputs"]][-1]["text"]
put = 'set -e; put() { mkdir -p "$(dirname "$1")"; printf "$2\\\\n" > "$1"; git add -A; git commit -qm Change; }; '
subprocess.run(["sh", "-c", put + text.partition("$ ")[2]], check=True)
if "wip" not in text:
    call(tool="report", status="ready", summary="Done.", pull_request={"title": "A change"})
"""


class Shop(Mandated):
    def __init__(self, folder, remote, database="", commits=""):
        self.remote = remote
        remote.commit({"infra/main.tf": "small\n"})
        config = f"{database}{INBOX}repository = {json.dumps(remote.url)}\n{command_executor(AGENT, folder, commits)}"
        super().__init__(folder, config, POLICY)
        self.sent = 0

    def say(self, sender, text):
        self.sent += 1
        self.run(message(self.sent, 12, sender, text))

    def held(self):
        ticket = self.ticket()
        assert ticket["phase"] == "awaiting_approval", ticket
        return ticket["held"]["commit"]

    def pushed(self):
        return self.remote.git("for-each-ref", "--format=%(objectname)", "refs/heads/mandated/")


@pytest.fixture
def shop(tmp_path, remote):
    return Shop(tmp_path, remote)


def test_exactly_the_approved_commit_is_pushed_whatever_the_agent_has_done_since(tmp_path, remote, database):
    shop = Shop(tmp_path, remote, database, 'commits.signing_key_file = "key"')
    make_key(shop.path / "key")
    shop.say("alice", r"@agent $ put app.py new; put infra/main.tf 'open\0'; put infra/main.tf 'large\033[2J'")
    commit, diff = shop.held(), shop("diff", "T-1").out
    assert not shop.pushed()
    assert diff.index("+large\\x1b[2J") < diff.index("+open") < diff.index("+new")
    assert f"approve {commit[:12]}" in shop("status", status=1).out
    assert "waits for approval" in shop.one("why", "T-1")["answer"]

    shop.say("alice", "wip $ put infra/main.tf huge")
    shop.say("alice", f"approve {commit}")
    assert "its sender asked for this work" in shop.one("why", "inbox:3")["answer"]
    shop.say("dana", f"批准 {commit[:7]}")

    assert (shop.pushed(), shop.phase()) == (commit, "awaiting_review")
    assert "gpgsig" in remote.git("cat-file", "commit", commit)
    assert [(each["sender"], each["commit"]) for each in shop.ticket()["approvals"]] == [("dana", commit)]
    assert "dana approved" in shop.one("why", commit)["answer"]
    assert "no commit of T-1 waits" in shop("diff", "T-1", status=1).err
    assert "+large" in shop("diff", "T-1", "--commit", commit[:7]).out
    shop("verify", "--decisions")
    shop("rebuild", "--check")


def test_lfs_contents_wait_for_the_approval_too(shop):
    add_lfs_files(shop.remote, {"logo.bin": b"old\n"})
    shop.say("alice", "@agent $ put infra/map.bin approved")
    commit = shop.held()
    assert not Pointer.to(b"approved\n").find(shop.remote.path / "lfs")

    shop.say("alice", "wip $ put infra/map.bin later; rm -r .git/lfs")
    shop.say("dana", f"approve {commit}")

    assert published_content(shop.remote, shop.pushed(), "infra/map.bin") == b"approved\n"


def test_an_approval_outlasts_a_rebase_and_not_another_change(shop):
    shop.say("alice", "@agent $ put infra/main.tf large")
    shop.say("dana", f"approve {shop.held()}")
    first, base = shop.pushed(), shop.remote.commit({"infra/dns.tf": "a person's\n"})

    shop.say("alice", "$ git rebase origin/HEAD; put app.py new")
    second = shop.pushed()
    assert (shop.remote.git("rev-parse", f"{second}~2"), shop.phase()) == (base, "awaiting_review")

    shop.say("alice", "$ put infra/main.tf huge")
    assert first != second == shop.pushed() != shop.held()


def test_every_way_to_change_a_guarded_path_is_held(shop):
    old = shop.remote.git("rev-parse", "trunk")
    shop.remote.commit({"infra/main.tf": "fixed\n"})
    commit = "git add -A; git commit -qm Change"
    for change, named in {
        f"git mv infra/main.tf main.tf; {commit}": "infra/main.tf",
        f"chmod +x infra/main.tf; {commit}": "infra/main.tf",
        f"ln -s . migrations; {commit}": "migrations",
        "put db/Migrations/1.sql drop; git revert --no-edit HEAD": "db/Migrations/1.sql",
        f"git reset --hard {old}; put app.py new; git merge --no-edit -s ours origin/HEAD": "infra/main.tf",
        r"""put "$(printf 'infra/\377')" odd""": r"infra/\udcff",
    }.items():
        shop.say("alice", f"@agent $ git reset --hard origin/HEAD; {change}")

        held = shop.one("diff", "T-1")
        assert (held["files"], held["commit"], shop.pushed()) == (f"- `{named}`", shop.held(), "")
        assert "diff --git" in held["diff"]


def test_a_restore_keeps_a_rejection_and_the_approval_that_followed_it(shop):
    shop.say("alice", "@agent $ put infra/main.tf large")
    shop("backup", backup := shop.folder / "backup.db")
    shop.say("dana", f"reject {shop.held()}: too large $ put infra/main.tf medium")
    commit = shop.held()
    shop("pause")
    shop.ingest(message("no", 12, "alice", f"approve {commit}"), message("yes", 12, "dana", f"approve {commit}"))

    shop("restore", backup)
    shop("resume")
    shop.run()

    assert shop.pushed() == commit
    assert "asked for this work" in shop.one("why", "inbox:no")["answer"]
    shop("verify", "--decisions")


def test_the_api_and_the_panel_show_the_held_change_as_text(shop):
    shop.say("alice", "@agent $ put infra/main.tf '<script>'")
    headers = {"authorization": f"Bearer {shop('token', 'create', 'ada', '--role', 'auditor').out.strip()}"}

    with shop.serving() as served, httpx.Client(base_url=served.url, headers=headers, trust_env=False) as client:
        assert client.get("/api/tickets/T-1/diff").json() == shop.one("diff", "T-1")
        for page in ("/tickets/T-1", "/tickets/T-1/diff"):
            assert "<ins>&lt;script&gt;</ins>" in client.get(page).text
        assert "alice or dana" in client.get("/").text


def test_doctor_reports_the_approvals_that_nobody_can_give(tmp_path):
    config = f'{INBOX}repository = "gh:acme/web"\n[sources.gh]\nkind = "github"\nbot = "agent"\n'
    policy = """
    [sources.inbox]
    allow = ["alice"]
    bots = ["renovate"]
    teams.none = []
    approvals.empty = { paths = ["a"], by = ["team:none", "renovate"] }
    approvals.own = { paths = ["a"], by = ["alice"] }
    approvals.fine = { paths = ["a"], by = ["alice", "dana"] }
    [sources.gh]
    approvals.bot = { paths = ["a"], by = ["agent"] }
    places."acme/*".approvals.far = { paths = ["a"], by = ["dana"] }
    """
    mandated = Mandated(tmp_path, config + 'repositories = ["acme/web"]\n', policy)

    found = [each for each in mandated.rows("doctor", status=1) if "nobody can give" in each["message"]]

    named = [(each["level"], re.search(r"approvals\.(\w+)", each["message"])[1]) for each in found]
    assert named == [("problem", "empty"), *(("warning", name) for name in ("own", "bot", "far")), ("problem", "bot")]
