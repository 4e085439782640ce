"""What people do to a Ticket's branch and to its base, with real git."""

import json

import pytest

from executors.git.mirror import Mirror
from executors.git.rejections import push_error
from executors.port import Blocked, ExecutorError, Refusal, Repository
from executors.sandbox.processes import ProcessResult
from tests.executors.test_repository import BRANCH, REF, WORKFLOW, Work

pytestmark = pytest.mark.anyio


class Story(Work):
    async def told(self, script=""):
        """What the host adds to the prompt of this turn."""
        await self.turn(f"cat > ~/briefing\n{script}")
        return json.loads((self.rig.work.parent / "home/briefing").read_text())["prompt"].removeprefix("Work well.")

    async def published(self, script):
        await self.turn(script)
        return await self.publish()

    def files(self):
        return set(self.remote.git("ls-tree", "--name-only", self.repository.branch).split()) - {".github", "login.py"}


@pytest.fixture
def work(tmp_path):
    return Story(tmp_path, sandbox="none")


async def test_a_commit_that_was_force_pushed_away_stays_gone(tmp_path):
    work = Story(tmp_path)
    first, second = (await work.published("put a; put b")).commits
    work.remote.git("update-ref", REF, first)

    assert "removed or rewrote" in await work.told(f"test ! -e b; put c; git merge -q --no-edit {second}")
    await work.refused("must stay gone")
    await work.turn()

    assert (await work.publish()).commits == work.on_branch()
    assert work.files() == {"a", "c"}
    assert await work.told() == ""


async def test_a_force_push_during_the_turn_keeps_only_the_new_work(work):
    await work.published("put a; put b")
    await work.turn("put c")
    work.remote.git("update-ref", REF, f"{REF}^")
    await work.refused("must stay gone")

    assert "applied on top" in await work.told()
    await work.publish()
    assert work.files() == {"a", "c"}


async def test_the_agent_is_told_before_it_publishes_an_amended_copy_of_a_removed_commit(work):
    await work.published("put a; put b")
    await work.turn("git commit -q --amend -m Better")
    work.remote.git("update-ref", REF, f"{REF}^")
    await work.refused("must stay gone")

    await work.published("git reset -q --hard HEAD^; put c")

    assert work.files() == {"a", "c"}


async def test_a_forks_commits_are_left_behind_once_they_were_squashed_into_the_base(work):
    work.remote.commit({"theirs": "x"}, to="refs/pull/7/head")
    work.change(start="refs/pull/7/head")
    await work.published("put a")
    work.remote.commit({"theirs": "x", "news": "x"})
    work.change(start=None)

    assert (await work.published("put b")).commits == work.on_branch()


async def test_the_log_stands_in_for_a_lost_record_of_the_branch(work):
    first, second = (await work.published("put a; put b")).commits
    (work.rig.work.parent / "checkout.json").unlink()
    work.remote.git("update-ref", REF, first)
    work.change(published=second)

    await work.published("put c")

    assert work.files() == {"a", "c"}


async def test_a_turn_starts_on_a_persons_commit_and_keeps_what_was_not_committed(work):
    await work.published("put a")
    await work.turn("echo edit >> a; echo draft > draft")
    theirs = work.remote.commit({WORKFLOW: "theirs\n"}, to=REF, onto=BRANCH)

    told = await work.told(f"test $(git rev-parse HEAD) = {theirs}; grep -q edit a; test -e draft; put b")

    assert "now includes them" in told
    assert (await work.publish()).commits == tuple(commit for commit in work.on_branch() if commit != theirs)


async def test_work_that_conflicts_with_a_persons_commit_is_set_aside(work):
    await work.published("put a")
    await work.turn("put a mine; echo draft >> login.py")
    theirs = work.remote.commit({"a": "theirs\n", "login.py": "theirs\n"}, to=REF, onto=BRANCH)

    told = await work.told(f"""
        test $(git rev-parse HEAD) = {theirs}; test -z "$(git status --short)"; test ! -e .git/CHERRY_PICK_HEAD
        git show before-update-3:a | grep -q mine; git show stash:login.py | grep -q draft
    """)

    assert "only on before-update-3" in told
    assert "git stash" in told


@pytest.mark.parametrize("how", [["rebase"], ["merge", "--no-edit"]])
async def test_a_person_may_update_the_branch_from_its_base(work, how):
    await work.published("put a")
    work.remote.commit({WORKFLOW: "newer\n", "news": "x"})
    theirs = work.remote.rewrite(BRANCH, *how, "origin/trunk")

    await work.published("")
    await work.published("put b")

    assert work.remote.git("rev-parse", f"{BRANCH}^") == theirs
    assert work.files() == {"a", "b", "news"}


async def test_a_merge_cannot_undo_a_persons_change_to_a_protected_path(work):
    await work.published("put a")
    work.remote.commit({WORKFLOW: "theirs\n"}, to=REF, onto=BRANCH)

    await work.turn(f"git reset -q --hard HEAD^; put b; git merge -q --no-edit -s ours origin/{BRANCH}")

    await work.refused("protected paths")


async def test_a_deleted_branch_does_not_come_back(work):
    await work.published("put a")
    await work.turn("put b")
    work.remote.git("update-ref", "-d", REF)
    await work.refused("deleted the branch", Blocked)

    await work.published("")

    assert work.files() == {"b"}


async def test_commits_that_were_force_pushed_off_the_base_are_left_behind(work):
    work.remote.commit({"secret": "x"})
    await work.published("put a")
    work.remote.git("update-ref", "refs/heads/trunk", "trunk^")
    await work.refused("earlier base")

    assert "rebased onto origin/trunk" in await work.told()
    assert (await work.publish()).commits == work.on_branch()
    assert work.files() == {"a"}


async def test_the_agent_resolves_a_conflict_with_a_new_base(work):
    old = work.remote.commit({"login.py": "topic\n"}, to="refs/heads/topic")
    work.change(base="topic")
    await work.turn("put login.py")
    work.change(base="trunk")

    assert f"git rebase --onto origin/trunk {old}" in await work.told("test ! -e .git/CHERRY_PICK_HEAD")
    await work.refused("earlier base")
    pushed = await work.published(f"git rebase -q -X theirs --onto origin/trunk {old}")

    assert pushed.commits == work.on_branch()


async def test_a_branch_with_a_persons_commit_is_not_rebased_and_the_requester_is_warned(work):
    work.remote.commit({"secret": "x"})
    await work.published("put a")
    theirs = work.remote.commit({"b": "x"}, to=REF, onto=BRANCH)
    work.remote.git("update-ref", "refs/heads/trunk", "trunk^")

    pushed = await work.published("put c")

    assert "Rebase it before you merge" in pushed.warning
    assert theirs in work.on_branch()


async def test_a_renamed_default_branch_is_followed(work):
    await work.turn("put a")
    work.remote.git("branch", "-m", "trunk", "main")

    assert (await work.publish()).base == "main"


@pytest.mark.parametrize(("name", "reason"), [("mandated", "while a branch mandated exists"), (BRANCH, "someone else")])
async def test_a_name_that_is_taken_needs_a_person(work, name, reason):
    await work.turn("put a")
    work.remote.commit({"b": "x"}, to=f"refs/heads/{name}")
    await work.refused(reason, Blocked)

    work.remote.git("branch", "-m", name, "elsewhere")

    assert (await work.publish()).commits == work.on_branch()


async def crash(work, monkeypatch, *, after_the_push):
    push = Mirror.push

    async def killed(*arguments, **options):
        if after_the_push:
            await push(*arguments, **options)
        raise OSError("killed")

    with monkeypatch.context() as patch, pytest.raises(ExecutorError):  # noqa: PT012
        patch.setattr(Mirror, "push", killed)
        await work.publish()


async def test_a_crash_right_after_the_push_changes_nothing(work, monkeypatch):
    await work.published("put a")
    await work.turn("git commit -q --amend -m Better")
    await crash(work, monkeypatch, after_the_push=True)
    work.change(closed=True)

    assert (await work.publish()).commits == work.on_branch()
    assert await work.told("put b") == ""
    await work.refused("merged or closed", Blocked)


async def test_after_a_crash_a_push_is_repeated_only_if_it_never_arrived(work, monkeypatch):
    await work.turn("put a; put b")
    await crash(work, monkeypatch, after_the_push=False)
    await crash(work, monkeypatch, after_the_push=True)
    work.remote.git("update-ref", REF, f"{REF}^")

    await work.refused("must stay gone")
    await work.published("put c")

    assert work.files() == {"a", "c"}


@pytest.mark.parametrize("is_first", [True, False])
async def test_a_push_that_was_cut_off_before_the_branch_moved_loses_no_work(work, monkeypatch, is_first):
    await (work.turn if is_first else work.published)("put a")
    await work.turn("put b")
    await crash(work, monkeypatch, after_the_push=True)
    work.remote.git("update-ref", *(["-d", REF] if is_first else [REF, f"{REF}^"]))

    await work.refused("was interrupted", Blocked)
    await work.published("")

    assert work.files() == {"a", "b"}


async def test_a_borrowed_branch_only_moves_forward(work):
    theirs = work.remote.commit({WORKFLOW: "theirs\n"}, to="refs/heads/topic")
    work.change(branch="topic", borrowed=True)
    assert "requester's own pull request" in await work.told()
    await work.refused("no commits of its own")
    (first,) = (await work.published("put a")).commits
    assert work.on_branch() == (theirs, first)

    await work.turn("git commit -q --amend -m Better; put b")
    await work.refused("may not replace")
    _, second = (await work.published("")).commits
    assert work.on_branch() == (theirs, first, second)

    await work.turn("put c")
    work.remote.git("update-ref", "-d", "refs/heads/topic")
    await work.refused("no longer exists", Blocked)


async def test_unpublished_work_moves_along_when_a_borrowed_branch_is_merged(work):
    work.remote.commit({"theirs": "x"}, to="refs/heads/topic")
    work.change(branch="topic", borrowed=True)
    await work.published("put a")
    await work.turn("put b")
    work.remote.commit({"theirs": "squashed", "a": "squashed"})
    work.remote.git("update-ref", "-d", "refs/heads/topic")
    work.change(branch=BRANCH, borrowed=False)
    await work.refused("now belongs on")

    assert "were applied to this one" in await work.told()
    assert (await work.publish()).commits == work.on_branch()
    assert work.remote.git("diff", "--name-only", "trunk", BRANCH) == "b"


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        ("protected branch hook declined", "remote: error: Commits must have verified signatures.", Blocked),
        ("pre-receive hook declined", "remote: closed for the holidays", Blocked),
        ("pre-receive hook declined", "remote: error: GH001: Large files detected.", Refusal),
        ("failed to update ref", "remote: error: cannot lock ref 'x': is at 12ab but expected 34cd", ExecutorError),
        (None, "fatal: unable to access 'https://git.test/a.git/': The requested URL returned error: 403", Blocked),
        (None, "ERROR: Permission to acme/shop.git denied to agent.", Blocked),
        (
            None,
            "fatal: unable to access 'https://git.test/a.git/': The requested URL returned error: 502",
            ExecutorError,
        ),
    ],
)
def test_a_failed_push_goes_to_whoever_can_fix_it(status, said, kind):
    report = f"!\tx:y\t[remote rejected] ({status})\n" if status else ""

    error = push_error(ProcessResult(1, report.encode(), said), Repository(url="https://git.test/a.git", branch="b"))

    assert type(error) is kind
    assert said.split(": ")[-1] in str(error)
    assert kind is ExecutorError or "git.test" not in str(error)


def test_a_repository_that_git_does_not_find_needs_a_person():
    said = "remote: Repository not found\nfatal: repository 'https://git.test/a.git/' not found"

    error = push_error(ProcessResult(128, b"", said), Repository(url="https://git.test/a.git", branch="b"))

    assert (type(error), "write access" in str(error), "git.test" in str(error)) == (Blocked, True, False)
