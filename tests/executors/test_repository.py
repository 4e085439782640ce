"""From the remote to the Ticket's clone, and back through the checks."""

import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from executors.git import mirror
from executors.port import Blocked, ExecutorError, Pushed, Refusal, Repository
from tests.executors.rig import TOKEN, Remote, Rig
from tests.fakes.http import FakeHandler, FakeServer

pytestmark = pytest.mark.anyio

WORKFLOW_CHECK_TIMES_OUT = """
import sys
def receive():
    lines = []
    while size := int(sys.stdin.buffer.read(4), 16):
        lines.append(sys.stdin.buffer.read(size - 4).decode())
    return lines
def send(line):
    print(f"{len(line) + 4:04x}{line}0000", end="", flush=True)
receive()
send("version=1")
ref = receive()[0].split()[2]
send(f"ng {ref} Unable to determine if workflow can be created or updated due to timeout")
"""

BRANCH = "mandated/T-1"
REF = f"refs/heads/{BRANCH}"
WORKFLOW = ".github/workflows/ci.yml"
SHELL = """
    set -e
    put() { mkdir -p "$(dirname "$1")"; echo "${2:-changed}" > "$1"; git add --all; git commit -qm "Change $1"; }
"""


class Work:
    def __init__(self, folder, **table):
        self.rig = Rig(folder, **table)
        self.remote = Remote(folder)
        self.repository = Repository(url=self.remote.url, branch=BRANCH)

    async def turn(self, script="", **turn):
        return await self.rig.output(SHELL + script, repository=self.repository, **turn)

    async def publish(self, wanted=True):
        async def ask():
            return wanted

        return await self.rig.executor.publish("T-1", self.repository, ask, self.rig.turns)

    async def refused(self, reason, kind=Refusal):
        before = self.remote.git("for-each-ref")
        with pytest.raises(Refusal, match=reason) as refusal:
            await self.publish()
        assert refusal.type is kind
        assert self.remote.git("for-each-ref") == before

    def change(self, **fields):
        self.repository = replace(self.repository, **fields)

    def on_branch(self):
        return tuple(self.remote.git("rev-list", "--reverse", f"trunk..{self.repository.branch}").split())


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path)


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_only_the_tickets_branch_arrives_and_a_repeat_is_harmless(tmp_path, sandbox):
    work = Work(tmp_path, sandbox=sandbox)
    await work.turn("put login.py; put 说明.md; git tag v9; git branch other; ! git push origin HEAD:trunk")

    pushed = await work.publish()

    assert len(pushed.commits) == 2
    files = "1\t1\tlogin.py\n1\t0\t说明.md\n"
    assert pushed == Pushed(base="trunk", commits=work.on_branch(), files=files, diff=pushed.diff)
    assert (pushed, pushed.diff[:10]) == (await work.publish(), "diff --git")
    assert work.remote.git("for-each-ref", "--format=%(refname)").split() == [REF, "refs/heads/trunk"]


async def test_each_ticket_keeps_a_clone_of_its_own_and_sees_the_base_move(work):
    await work.turn("put mine; echo draft > draft; touch .git/index.lock")
    newer = work.remote.commit({"news": "x"})

    assert await work.turn("cat draft; git rev-parse origin/HEAD; put more") == f"draft\n{newer}\n"
    work.change(branch="mandated/T-2")
    assert await work.turn("ls", ticket="T-2") == "login.py\nnews\n"


async def test_a_new_branch_starts_from_the_fresh_base_and_loses_no_draft(work):
    await work.turn("put first; echo draft > draft")
    await work.publish()
    merged = work.remote.commit({"first": "squashed"})
    work.change(branch=f"{BRANCH}-2")

    text = await work.turn("git rev-parse HEAD; git status --short; git show 'stash^3:draft'; put second")

    assert text == f"{merged}\ndraft\n"
    assert (await work.publish()).commits == work.on_branch()


async def test_the_work_can_return_to_a_branch_that_it_had_left(work):
    await work.turn("put first")
    first = await work.publish()
    work.change(branch=f"{BRANCH}-2")
    await work.turn("put second")
    work.change(branch=BRANCH)

    await work.turn("test -e first; test -e second; put third")

    later = await work.publish()
    assert (work.on_branch(), len(later.commits)) == ((*first.commits, *later.commits), 2)


async def test_a_discarded_workspace_goes_on_from_its_published_branch(work):
    await work.turn("put first")
    first = await work.publish()
    await work.rig.executor.discard("T-1")

    await work.turn("put second")

    second = await work.publish()
    assert work.on_branch() == (*first.commits, *second.commits)


async def test_unpublished_commits_survive_the_loss_of_the_hosts_notes(work):
    await work.turn("put first")
    (work.rig.work.parent / "checkout.json").write_text("")

    assert await work.turn("cat first") == "changed\n"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "no-such.git"}, "could not fetch the repository"),
        ({"base": "release"}, "has no branch release"),
        ({"start": "refs/pull/9/head"}, "refs/pull/9/head"),
    ],
)
async def test_a_failed_preparation_gives_its_cause(work, fields, cause):
    result = await work.rig.run(repository=replace(work.repository, **fields))

    assert result.outcome == "not_started"
    assert cause in result.cause


async def test_while_the_remote_is_away_turns_go_on_and_publishing_waits(work):
    await work.turn()
    away = work.remote.path.rename(work.remote.path.with_name("away"))

    assert "origin is out of date" in await work.turn("put first")
    with pytest.raises(ExecutorError):
        await work.publish()
    away.rename(work.remote.path)
    assert (await work.publish()).commits == work.on_branch()


async def test_set_up_runs_in_the_sandbox_until_it_has_worked_once(tmp_path):
    work = Work(tmp_path, setup=["sh", "-c", "pwd >> ~/runs; test -e login.py && test $(wc -l < ~/runs) = 2"])

    result = await work.rig.run(repository=work.repository)
    await work.turn()

    assert result.outcome == "not_started"
    assert result.cause.startswith("the set-up command ended with status 1; see ")
    assert await work.turn("cat ~/runs") == "/mandated/work\n" * 2


async def test_the_clones_hooks_and_configuration_never_run_on_the_host(work, tmp_path):
    trace = tmp_path / "ran-on-the-host"
    await work.turn(f"""
        put login.py
        printf '#!/bin/sh\\ntouch /mandated/home/ran {trace} 2>/dev/null; exit 0' > ~/trap; chmod +x ~/trap
        for hook in pre-push post-checkout reference-transaction post-index-change; do cp ~/trap .git/hooks/$hook; done
        for key in core.fsmonitor core.sshCommand uploadpack.packObjectsHook credential.helper; do
            git config $key 'touch /mandated/home/ran {trace} 2>/dev/null; false'
        done
        rm -f ~/ran
    """)

    await work.publish()
    assert (work.rig.work.parent / "home/ran").exists()
    await work.turn()

    assert not trace.exists()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("", "no commits of its own"),
        ("put a; echo more >> a", "not committed"),
        ("git checkout -qb other; put a", "HEAD is not on mandated/T-1"),
        ("rm -rf .git", "not a git repository"),
        ("git update-ref -d HEAD; put a", "shares no history"),
        (f"put {WORKFLOW}", f"protected paths: '{WORKFLOW}'"),
        ("put .GitHub/Workflows/new.yml; git revert --no-edit HEAD; put a", "protected paths"),
        (f"git mv {WORKFLOW} off.yml; put a", "protected paths"),
        ("put deploy/prod/a.tf; put docs/key.pem", "'deploy/prod/a.tf', 'docs/key.pem'"),
        ("head -c 2000000 /dev/urandom > big; put a", "more than 1 MB"),
        ("head -c 2000000 /dev/zero > big; put a; git rm -q big; put b", "more than 1 MB"),
        (f"put a {TOKEN}; put a", "secrets"),
        (f"put a; git commit -q --amend -m {TOKEN}", "secrets"),
        ("GIT_AUTHOR_NAME=alice put a; put b", "must have mandated <mandated@localhost> as its author"),
        (
            "tree=$(printf '040000 tree %s\\t.git\\n' $(git write-tree) | git mktree); git read-tree --empty;"
            "git update-ref HEAD $(git commit-tree -p HEAD -m undo $(git write-tree) -p $(git commit-tree -m x $tree))",
            "git cannot read your commits",
        ),
    ],
)
async def test_work_that_breaks_a_rule_is_refused_with_the_reason(tmp_path, script, reason):
    work = Work(tmp_path, commits={"protected_paths": ["/deploy/", "*.pem"], "max_megabytes": 1})
    await work.turn(script)

    await work.refused(reason)


async def test_refused_work_can_be_mended_and_never_reaches_the_shared_mirror(work):
    blob = (await work.turn(f"put a {TOKEN}; git rev-parse HEAD:a")).strip()
    await work.refused("secrets")

    await work.turn(f"! git -C ../origin.git cat-file -e {blob} || exit 1; git reset -q --hard HEAD^; put a")

    assert (await work.publish()).commits == work.on_branch()


async def test_ci_files_can_be_opened_by_configuration(tmp_path):
    work = Work(tmp_path, commits={"protect_ci": False})
    await work.turn(f"put {WORKFLOW}")

    assert (await work.publish()).commits == work.on_branch()


async def test_a_merge_may_bring_the_bases_workflow_but_not_undo_it(work):
    await work.turn("put a")
    await work.publish()
    work.remote.commit({WORKFLOW: "on: pull_request\n"})

    await work.turn("git merge -q --no-edit --strategy=ours origin/trunk")
    await work.refused("protected paths")
    await work.turn("git reset -q --hard HEAD^; git merge -q --no-edit origin/trunk")

    assert (await work.publish()).commits == work.on_branch()


async def test_the_agent_may_rewrite_its_own_commits_and_nobody_elses(work):
    await work.turn("put a")
    await work.publish()
    await work.turn("git commit -q --amend -m Better")
    (amended,) = (await work.publish()).commits
    assert work.on_branch() == (amended,)

    theirs = work.remote.commit({WORKFLOW: "on: pull_request\n"}, to=REF, onto=BRANCH)
    assert (await work.publish()).commits == (amended,)
    await work.turn("git reset -q --hard HEAD^; put b")
    await work.refused("may not replace")
    await work.turn()

    assert set((await work.publish()).commits) == set(work.on_branch()) - {theirs}
    assert theirs in work.on_branch()


async def test_a_push_by_someone_else_during_the_checks_is_not_overwritten(work):
    await work.turn("put a")
    theirs = []

    async def meanwhile():
        theirs.append(work.remote.commit({"b": "x"}, to=REF))
        return True

    with pytest.raises(ExecutorError, match="could not push"):
        await work.rig.executor.publish("T-1", work.repository, meanwhile, work.rig.turns)
    assert work.on_branch() == tuple(theirs)


@pytest.mark.parametrize(("head", "file"), [("refs/heads/feature", WORKFLOW), ("refs/pull/7/head", "feature.py")])
async def test_the_commits_of_the_pull_request_that_work_starts_from_are_not_the_agents(work, head, file):
    theirs = work.remote.commit({file: "theirs\n"}, to=head)
    work.change(start=head)
    await work.turn("put a")

    (own,) = (await work.publish()).commits

    assert work.on_branch() == (theirs, own)


async def test_a_forks_workflow_is_not_carried_into_the_repository(work):
    work.remote.commit({WORKFLOW: "theirs\n"}, to="refs/pull/7/head")
    work.change(start="refs/pull/7/head")
    await work.turn("put a")

    await work.refused("started from changes protected paths", Blocked)


async def test_work_that_is_no_longer_wanted_stays(work):
    await work.turn("put a")

    with pytest.raises(Refusal):
        await work.publish(wanted=False)
    assert work.remote.branches() == ["trunk"]


async def test_the_remotes_own_refusal_reaches_the_agent(work):
    hook = work.remote.path / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'commits must name an issue' >&2; exit 1")
    hook.chmod(0o700)
    await work.turn("put a")

    await work.refused("commits must name an issue")


async def test_a_push_whose_workflow_check_timed_out_is_a_failure_to_retry_and_no_refusal(work):
    # GitHub gives this as the status of the ref, which only this hook can set.
    config = work.remote.path / "config"
    config.write_text(config.read_text() + "[receive]\nprocReceiveRefs = refs/heads\n")
    hook = work.remote.path / "hooks/proc-receive"
    hook.write_text(f"#!{sys.executable}\n{WORKFLOW_CHECK_TIMES_OUT}")
    hook.chmod(0o700)
    await work.turn("put a")

    with pytest.raises(ExecutorError, match="due to timeout"):
        await work.publish()


async def test_commits_get_the_configured_author_and_sign_off(tmp_path):
    work = Work(
        tmp_path, commits={"author_name": "Acme 机器人 Inc.", "author_email": "a@example.com", "sign_off": True}
    )
    await work.turn("put a; git -c core.hooksPath=/nowhere commit -q --amend -m Unsigned")
    await work.refused("lacks a sign-off")
    await work.turn("git commit -q --amend -m Signed")

    await work.publish()

    author, message = work.remote.git("log", "-1", "--format=%an <%ae>%n%B", BRANCH).split("\n", 1)
    assert author.startswith("Acme 机器人 Inc")
    assert message == "Signed\n\nSigned-off-by: Acme 机器人 Inc. <a@example.com>"


class GitOverHttp(FakeHandler):
    def respond(self):
        if self.headers["authorization"] != "Basic cGxhbnRlZC1jcmVkZW50aWFs":
            self.send_error(403)
            return
        if self.server.falters(self.path):
            self.send_error(502)
            return
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "agent"}
        env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query, "PATH": os.environ["PATH"]}
        env |= {"CONTENT_TYPE": self.headers["content-type"] or ""}
        body = self.read_body()
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True, check=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)


@pytest.fixture
def forge(work, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "_PAUSES", (0, 0))
    with FakeServer(GitOverHttp, root=str(tmp_path), falters=lambda path: False) as server:
        work.change(url=f"{server.origin}/remote.git")
        yield server


async def test_a_dropped_request_is_made_again_but_no_push_after_a_stop(work, forge):
    faults = ["/git-upload-pack", "/git-receive-pack", "/git-receive-pack"]
    forge.falters = lambda path: faults and path.endswith(faults[0]) and faults.pop(0)
    work.change(authorization="Basic cGxhbnRlZC1jcmVkZW50aWFs")
    await work.turn("put a")

    async def until_the_first_push_failed():
        return len(faults) == 2

    with pytest.raises(Refusal, match="no longer wants"):
        await work.rig.executor.publish("T-1", work.repository, until_the_first_push_failed, 1)
    assert work.remote.branches() == ["trunk"]
    assert ((await work.publish()).commits, faults) == (work.on_branch(), [])


@pytest.mark.usefixtures("forge")
async def test_the_credential_reaches_the_remote_and_no_file(work):
    assert "403" in (await work.rig.run(repository=work.repository)).cause
    work.change(authorization="Basic cGxhbnRlZC1jcmVkZW50aWFs")
    await work.turn("put a; env > ~/env")
    pushed = await work.publish()

    assert pushed.commits == work.on_branch()
    assert not any(b"cGxhbnRlZC" in path.read_bytes() for path in work.rig.home.rglob("*") if path.is_file())


async def test_a_conflict_that_was_left_open_is_not_lost_to_a_new_branch(work):
    work.remote.commit({"login.py": "theirs\n"}, to="refs/heads/other")
    await work.turn("put login.py; ! git merge -q origin/other; echo 'half resolved' > login.py")
    work.change(branch=f"{BRANCH}-2")

    assert (await work.turn("git show stash:login.py; git status --short")).endswith("\nhalf resolved\n")


async def test_a_lock_of_a_fetch_that_was_killed_does_not_keep_origin_out_of_date(work):
    await work.turn("touch .git/refs/remotes/origin/trunk.lock")
    newer = work.remote.commit({"news": "x"})

    assert await work.turn("git rev-parse origin/HEAD") == f"{newer}\n"


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_a_home_may_have_a_long_path_with_any_characters(tmp_path, sandbox):
    folder = tmp_path / 'my "agent\'s" 家: #1; $x \\' / ("deep " * 40)
    work = Work(tmp_path)
    work.rig = Rig(folder, sandbox=sandbox)
    await work.turn("git fetch -q; put a")

    assert (await work.publish()).commits == work.on_branch()


async def test_a_repository_without_commits_or_a_default_branch_says_so(work):
    work.remote.git("symbolic-ref", "HEAD", "refs/heads/unborn")
    assert "has no default branch" in (await work.rig.run(repository=work.repository)).cause

    work.remote.git("update-ref", "-d", "refs/heads/trunk")
    assert "has no commits; push a first one" in (await work.rig.run(repository=work.repository)).cause


async def test_a_push_lists_only_the_agents_new_changes_and_only_commits_that_the_host_pushed(tmp_path):
    work = Work(tmp_path, sandbox="none")
    await work.turn("put a")
    (first,) = (await work.publish()).commits
    name, email = work.remote.git("log", "-1", "--format=%an%n%ae", first).splitlines()
    same_name = f"GIT_COMMITTER_NAME='{name}' GIT_COMMITTER_EMAIL='{email}' git commit --amend -qC {first}"
    work.remote.commit({"theirs": "x"}, to=REF, onto=BRANCH)
    work.remote.rewrite(BRANCH, "-c", f"alias.again=!{same_name}", "again")
    theirs = work.on_branch()[-1]
    work.remote.commit({"on-trunk": "x"})
    work.change(published=first)

    await work.turn("put b; git merge -q --no-edit origin/trunk; put b again")
    pushed = await work.publish()

    assert set(pushed.commits) == set(work.on_branch()) - {theirs}
    assert pushed.files == "2\t1\tb\n"


async def test_the_first_fetch_from_a_folder_checks_objects_if_the_operator_asked_git_to(tmp_path):
    remote, rig = Remote(tmp_path), Rig(tmp_path)
    (rig.operator_home / ".gitconfig").write_text("[transfer]\nfsckObjects\n")
    (commit := tmp_path / "commit").write_text(remote.git("cat-file", "commit", "trunk").replace("alice <", "alice<"))
    remote.git("branch", "odd", remote.git("hash-object", "-w", "-t", "commit", "--literally", str(commit)))

    result = await rig.run(repository=Repository(url=remote.url, branch="mandated/T-1"))

    assert "missingSpaceBeforeEmail" in result.cause
