"""Repositories with SHA-256 commit ids. `journeys/test_forges.py` takes one on Gitea from a request to its merge."""

import shutil
from dataclasses import dataclass

import pytest

from executors.port import Blocked, Refusal
from tests.executors.rig import Remote
from tests.executors.test_lfs import published_content
from tests.executors.test_repository import BRANCH, REF, Work
from tests.executors.test_signing import signing_work, verdicts
from tests.executors.test_submodules import hosting, link, remote_in, signing_team_with_lfs_and_a_submodule

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def sha256(monkeypatch):
    monkeypatch.setattr(Remote, "object_format", "sha256")


def replace_with_sha1(remote, folder):
    """Returns where the old repository went."""
    folder.mkdir()
    old = shutil.move(remote.path, folder / "old.git")
    shutil.move(type("Sha1", (Remote,), {"object_format": "sha1"})(folder).path, remote.path)
    return old


@dataclass
class Approval:
    """Holds what is pushed, until `commit` is given."""

    commit: str | None = None

    async def allows(self, push):
        if not self.commit:
            await push.keep()
            self.held = push.tip
        return bool(self.commit)

    async def starting(self, commits, files):
        pass


async def test_signed_commits_are_published_and_the_clone_follows_what_people_do(tmp_path):
    work = signing_work(tmp_path, sandbox="bubblewrap")
    work.change(base="trunk")
    await work.turn("put one; put two")
    first = await work.publish()
    work.remote.rewrite(BRANCH, "reset", "--hard", "HEAD~")
    theirs = work.remote.commit({"theirs": "x"}, to=REF, onto=BRANCH)

    await work.turn("test ! -e two; put three")
    second = await work.publish()

    assert work.on_branch() == (first.commits[0], theirs, second.commits[-1])
    assert ({len(id) for id in work.on_branch()}, verdicts(work)) == ({64}, ["G", "N", "G"])
    assert list(work.rig.home.glob("mirrors/earlier-*")) == []


async def test_workers_get_submodules_and_lfs_contents_and_a_person_is_told_of_a_replacement(tmp_path, temporal):
    team = signing_team_with_lfs_and_a_submodule(tmp_path, temporal, "public")

    async with team.worker("a"):
        assert (await team.turn("cat logo.bin lib/answer; put logo.bin")).endswith("logo\n42\n")
    async with team.worker("b"):
        await team.turn("put new")
        await team.publish()
        assert team.published() == ["logo.bin", "new"]
        assert published_content(team.remote, BRANCH, "logo.bin") == b"changed\n"

        replace_with_sha1(team.remote, tmp_path / "replacement")
        result = await team.run()
    assert (result.outcome, result.is_public, "was replaced" in result.cause) == ("not_started", True, True)


async def test_a_replaced_repository_blocks_a_ticket_and_loses_neither_its_held_nor_its_later_work(tmp_path):
    work, approval = Work(tmp_path, sandbox="none"), Approval()

    async def publish(review):
        return await work.rig.executor.publish("T-1", work.repository, None, work.rig.turns, review)

    await work.turn("put held")
    with pytest.raises(Refusal):
        await publish(approval)
    await work.turn("put later")
    base = work.remote.git("rev-parse", "trunk")

    old = replace_with_sha1(work.remote, tmp_path / "replacement")
    await work.refused("was replaced by one with another kind of commit ids", Blocked)
    result = await work.rig.run(repository=work.repository)
    assert (result.outcome, result.is_public, "was replaced" in result.cause) == ("not_started", True, True)
    assert [file.read_text() for file in work.rig.home.glob("mirrors/earlier-*/*.git/tips")] == [base]

    shutil.rmtree(work.remote.path)
    shutil.move(old, work.remote.path)
    assert (await publish(Approval(approval.held))).commits == work.on_branch() == (approval.held,)
    await work.publish()
    assert work.remote.git("diff", "--name-only", "trunk", BRANCH).split() == ["held", "later"]


async def test_neither_an_agent_nor_a_submodule_with_other_ids_replaces_the_mirror(tmp_path):
    work, library = Work(tmp_path, sandbox="none"), remote_in(tmp_path / "library")
    replace_with_sha1(library, tmp_path / "replacement")
    work.rig.executor.submodules = hosting(public=[library])
    link(work.remote, "lib", library.url, library.git("rev-parse", "trunk").ljust(64, "0"))

    said = await work.turn(f"cat; rm -rf .git; git init -q --object-format=sha1 -b {BRANCH}; put one")

    assert "could not fetch their commit" in said
    await work.refused("git cannot read your commits")
    assert list(work.rig.home.glob("mirrors/earlier-*")) == []
