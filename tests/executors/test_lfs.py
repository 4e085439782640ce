"""Git LFS, with the real git-lfs and Gitea."""

import os
import shutil
from pathlib import Path

import pytest

from executors.port import Blocked, Refusal
from executors.sandbox.standalone.lfs_filter import Pointer
from tests.executors.rig import TOKEN, installed
from tests.executors.test_repository import BRANCH, Work
from tests.fakes.http import FakeHandler, FakeServer

pytestmark = pytest.mark.anyio

ATTRIBUTES = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def add_lfs_files(remote, files):
    """Store them as git-lfs does for a remote in a folder."""
    installed("git-lfs")
    pointers = {name: Pointer.to(content) for name, content in files.items()}
    for name, pointer in pointers.items():
        file = pointer.file_in(remote.path / "lfs")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(files[name])
    remote.commit({".gitattributes": ATTRIBUTES} | {name: each.encode().decode() for name, each in pointers.items()})


def published_content(remote, branch, name):
    pointer = Pointer.parse(remote.git("show", f"{branch}:{name}").encode() + b"\n")
    return pointer.file_in(remote.path / "lfs").read_bytes()


class Counting(FakeHandler):
    def respond(self):
        self.server.requests.append(self.path)
        self.send(404)


async def test_on_gitea_the_agent_sees_contents_and_pushes_objects_whatever_lfsconfig_says(tmp_path, gitea):
    installed("git-lfs")
    shop, agent, work = gitea.create_repository(private=True, writers=["agent"]), gitea.user("agent"), Work(tmp_path)
    shop.commit(agent, {".gitattributes": ATTRIBUTES})
    shop.commit(agent, {"logo.bin": "old logo\n"})
    assert agent.http.get(f"{shop.path}/raw/logo.bin").text.startswith("version https://git-lfs")
    work.change(url=shop.clone_url, authorization=agent.authorization)

    said = await work.turn("cat logo.bin; git status --porcelain; yes new | head -c 200000 > logo.bin; put more.bin")
    await work.publish()

    def served(route, name):
        return agent.http.get(f"{shop.path}/{route}/{name}", params={"ref": BRANCH}).content

    assert said == "old logo\n"
    assert served("raw", "logo.bin") == Pointer.to(b"new\n" * 50_000).encode()
    assert (served("media", "logo.bin"), served("media", "more.bin")) == (b"new\n" * 50_000, b"changed\n")

    with FakeServer(Counting, requests=[]) as other:
        shop.commit(agent, {".lfsconfig": f"[lfs]\nurl = {other.origin}/lfs\n", "second.bin": "second\n"})
        work.change(branch="mandated/T-1-2")
        assert (await work.turn("put third.bin; cat second.bin")).endswith("second\n")
        with pytest.raises(Blocked, match=r"names another Git LFS server.*'third.bin'"):
            await work.publish()
    assert other.requests == []


async def test_contents_beyond_the_limit_or_missing_stay_pointers_and_the_agent_is_told(tmp_path):
    work = Work(tmp_path, sandbox="none", lfs_megabytes=0.01)
    add_lfs_files(work.remote, {"small.bin": b"small\n", "large.bin": bytes(20_000), "lost.bin": b"lost"})
    Pointer.to(b"lost").file_in(work.remote.path / "lfs").unlink()

    said = await work.turn("cat - small.bin; head -qn1 large.bin lost.bin; git mv large.bin b.bin; put small.bin")
    await work.publish()

    assert "at most 0.01 MB (lfs_megabytes): 'large.bin'." in said
    assert "did not deliver their contents: 'lost.bin'." in said
    assert said.endswith("small\n" + "version https://git-lfs.github.com/spec/v1\n" * 2)
    assert published_content(work.remote, BRANCH, "small.bin") == b"changed\n"


async def test_without_git_lfs_other_work_is_published_and_a_person_is_told_what_cannot_be(tmp_path):
    work = Work(tmp_path)
    add_lfs_files(work.remote, {"logo.bin": b"logo"})
    path, programs = work.rig.environ["PATH"], tmp_path / "programs"
    programs.mkdir()
    for name in ("git", "bwrap"):
        (programs / name).symlink_to(Path(shutil.which(name, path=path)).resolve())
    work.rig.environ["PATH"] = str(programs)

    assert "git-lfs is not installed" in await work.turn("cat; put login.py")
    await work.publish()
    await work.turn("put logo.bin")
    with pytest.raises(Blocked, match=r"'logo.bin': git-lfs is not installed"):
        await work.publish()

    work.rig.environ["PATH"] = f"{programs}{os.pathsep}{path}"
    with pytest.raises(Refusal, match="no longer wants"):
        await work.publish(wanted=False)
    assert not Pointer.to(b"changed\n").find(work.remote.path / "lfs")
    await work.publish()
    assert published_content(work.remote, BRANCH, "logo.bin") == b"changed\n"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo raw > a.bin; git -c filter.lfs.process= -c filter.lfs.required=false add .", "their bytes: 'a.bin'"),
        (f"printf '{Pointer.to(b'lost').encode().decode()}' > a.bin; git add .", "are missing: 'a.bin'"),
        (f"echo {TOKEN} > a.bin; git add .", "secrets.*'a.bin'"),
        ("head -c 200000 /dev/zero > a.bin; git add .", r"more than 0.1 MB.*'a.bin'"),
    ],
    ids=["raw-bytes", "no-content", "secret", "large"],
)
async def test_lfs_files_are_checked_like_others(tmp_path, script, reason):
    work = Work(tmp_path, sandbox="none", commits={"max_lfs_megabytes": 0.1})
    await work.turn(f"echo '{ATTRIBUTES}' > .gitattributes; git add .; {script}; git commit -qm Add")
    await work.refused(reason)
    assert list(work.remote.path.glob("lfs/objects/*/*/*")) == []
