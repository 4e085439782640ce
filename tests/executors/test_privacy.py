"""What an agent can read of repositories other than its own as it stands."""

import shutil

import pytest

from executors.port import Repository
from tests.executors.rig import Remote, Rig

pytestmark = pytest.mark.anyio

EVERYTHING = """
    for store in /mandated/origin.git .git; do git --git-dir=$store cat-file --batch --batch-all-objects; done |
        grep -a planted
    grep -rs planted /mandated/work /mandated/home; true
"""


def remote_in(folder):
    folder.mkdir()
    return Remote(folder)


def on(remote, ticket="T-1"):
    return {"ticket": ticket, "repository": Repository(url=remote.url, branch=f"mandated/{ticket}")}


async def wanted():
    return True


async def test_a_ticket_sees_neither_another_repository_nor_another_tickets_unpublished_commits(tmp_path):
    private, public, rig = remote_in(tmp_path / "private"), remote_in(tmp_path / "public"), Rig(tmp_path)
    private.commit({"key": "planted\n"})
    assert "planted" in await rig.output(EVERYTHING, **on(private, "T-2"))
    await rig.output("echo planted > draft; git add draft; git commit -qm Draft", **on(public, "T-3"))

    assert await rig.output(EVERYTHING, **on(public)) == ""


@pytest.mark.parametrize("files", [1, 200], ids=["loose", "in a pack"])
@pytest.mark.parametrize("from_an_older_release", [False, True])
async def test_what_was_force_pushed_away_is_gone_for_later_tickets(tmp_path, files, from_an_older_release):
    remote, rig = Remote(tmp_path), Rig(tmp_path)
    remote.commit({f"key{number}": f"planted {number}\n" for number in range(files)})
    await rig.output(**on(remote, "T-2"))
    remote.git("update-ref", "refs/heads/trunk", "trunk~")
    if from_an_older_release:
        next(rig.home.glob("mirrors/*.git/tips")).unlink()

    assert await rig.output(EVERYTHING, **on(remote)) == ""


async def test_work_on_top_of_a_branch_that_was_deleted_meanwhile_is_still_published(tmp_path):
    remote, rig = Remote(tmp_path), Rig(tmp_path)
    remote.commit({"topic": "theirs\n"}, to="refs/heads/topic")
    repository = Repository(url=remote.url, branch="mandated/T-1", start="refs/heads/topic")
    await rig.output("echo ours >> topic; git commit -qam Ours", repository=repository)
    remote.git("update-ref", "-d", "refs/heads/topic")
    remote.git("gc", "--prune=now")
    next(rig.home.glob("mirrors/*.git/refs/starts/T-1")).unlink()
    await rig.output(**on(remote, "T-2"))

    await rig.executor.publish("T-1", repository, wanted, 1)

    assert remote.git("show", "mandated/T-1:topic") == "theirs\nours"


async def test_a_ticket_whose_repository_changes_brings_nothing_along_and_loses_nothing(tmp_path):
    private, public, rig = remote_in(tmp_path / "private"), remote_in(tmp_path / "public"), Rig(tmp_path)
    private.commit({"key": "planted\n"})
    await rig.output("cp key ~/conversation; cp key draft", **on(private))

    assert "holds a repository that it no longer has" in (await rig.run()).cause
    text = await rig.output(f"cat; {EVERYTHING}", **on(public))

    assert "planted" not in text
    assert "repository has changed" in text
    assert next(rig.work.parent.glob("earlier-*/work/draft")).read_text() == "planted\n"


async def test_a_renamed_repository_keeps_the_tickets_directory(tmp_path):
    remote, rig = Remote(tmp_path), Rig(tmp_path)
    await rig.output("echo kept > draft", **on(remote))
    remote.url = shutil.move(remote.url, f"{remote.url}-renamed")

    assert await rig.output("cat draft", **on(remote)) == "kept\n"
