"""Submodules in a Ticket's clone, on this machine and on workers."""

import pytest

from executors.port import Blocked, Refusal, Repository, Submodule
from tests.executors.rig import Remote, _git
from tests.executors.test_lfs import add_lfs_files, published_content
from tests.executors.test_remote import Team
from tests.executors.test_repository import BRANCH, Work
from tests.executors.test_signing import make_key

pytestmark = pytest.mark.anyio


def remote_in(folder):
    folder.mkdir()
    return Remote(folder)


def link(remote, path, url, commit, **where):
    """A person adds a submodule, or moves it to another commit."""
    (remote.clone / path).mkdir(parents=True, exist_ok=True)
    for key, value in {"path": path, "url": url}.items():
        _git(remote.clone, "config", "--file=.gitmodules", f"submodule.{path}.{key}", value)
    _git(remote.clone, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return remote.commit({}, onto=None, **where)


def hosting(*, public=(), private=()):
    async def access(parent, url):
        if url not in [remote.url for remote in (*public, *private)]:
            raise Refusal("no Source hosts them")
        return Submodule(Repository(url=url, branch=""), url in [remote.url for remote in public])

    return access


def signing_team_with_lfs_and_a_submodule(tmp_path, temporal, visibility):
    library = remote_in(tmp_path / "library")
    team = Team(tmp_path, temporal, silence_seconds=20, commits={"signing_key_file": "key"})
    team.rig.executor.submodules = hosting(**{visibility: [library]})
    make_key(team.rig.home / "key")
    add_lfs_files(team.remote, {"logo.bin": b"logo\n"})
    link(team.remote, "lib", "../library/remote.git", library.commit({"answer": "42\n"}))
    return team


async def test_nested_submodules_are_there_read_only(tmp_path):
    library, inner = remote_in(tmp_path / "library"), remote_in(tmp_path / "inner")
    work = Work(tmp_path, submodules=hosting(private=[library, inner]))
    inner.commit({"deep": "deep\n"})
    add_lfs_files(library, {"data.bin": b"data\n"})
    pinned = link(library, "in ner", "../../inner/remote.git", inner.git("rev-parse", "trunk"))
    library.commit({"newer": "newer\n"})
    link(work.remote, "vendor/lib", "../library/remote.git", pinned)

    said = await work.turn("""
        git submodule --quiet update --init --recursive; git status --porcelain
        cat vendor/lib/data.bin 'vendor/lib/in ner/deep'; test ! -e vendor/lib/newer; test ! -w vendor/lib/login.py
        touch vendor/lib/built.o; put mine
    """)
    await work.publish()

    assert said.endswith("'vendor/lib'.\ndata\ndeep\n")
    assert work.remote.git("diff", "--name-only", f"trunk...{BRANCH}") == "mine"

    await work.turn("sed -i s/None/5/ 'vendor/lib/in ner/login.py'")
    await work.refused("not committed: 'vendor/lib/in ner/login.py'")
    await work.turn("cd vendor/lib; git -C 'in ner' checkout -q .; put changed")
    await work.refused(r"not committed: .*'vendor/lib/changed'")
    await work.turn("cd vendor/lib; put changed; cd ../..; git commit -qam Move")
    await work.refused("read-only: 'vendor/lib'")


async def test_an_agent_that_had_a_private_submodule_gets_no_turn_once_it_may_not_read_it(tmp_path):
    library = remote_in(tmp_path / "library")
    work = Work(tmp_path, sandbox="none", submodules=hosting(private=[library]))
    link(work.remote, "lib", library.url, library.git("rev-parse", "trunk"))
    await work.turn("cp lib/login.py ~")
    work.rig.executor.submodules = hosting()

    result = await work.rig.run(repository=work.repository)

    assert (result.outcome, result.is_public) == ("not_started", True)
    assert "private submodule" in result.cause
    await work.refused("private submodule", Blocked)
    await work.turn("test ! -e lib/login.py", ticket="T-2")


async def test_a_submodule_moves_with_the_branch_and_with_a_merge_of_the_base(tmp_path):
    library = remote_in(tmp_path / "library")
    work = Work(tmp_path, sandbox="none", submodules=hosting(public=[library]))
    link(work.remote, "lib", library.url, library.git("rev-parse", "trunk"))
    await work.turn("put mine")
    await work.publish()

    _git(work.remote.clone, "pull", work.remote.url, BRANCH)
    link(work.remote, "lib", library.url, library.commit({"newer": "newer\n"}), to=f"refs/heads/{BRANCH}")

    assert (await work.turn("cat lib/newer; put more")).endswith("\nnewer\n")
    await work.publish()

    _git(work.remote.clone, "push", work.remote.url, "HEAD:trunk")
    link(work.remote, "lib", library.url, library.commit({"newest": "newest\n"}))
    assert (await work.turn("git merge -q --no-edit origin/trunk; cat lib/newest; put last")).endswith("\nnewest\n")
    await work.publish()
    assert work.remote.git("diff", "--name-only", f"trunk...{BRANCH}").split() == ["last", "more"]


@pytest.mark.parametrize("theirs", [{"start": "refs/pull/7/head"}, {"base": "topic"}])
async def test_the_agent_is_told_of_each_submodule_that_is_left_out_and_can_publish(tmp_path, theirs):
    library, secret = remote_in(tmp_path / "library"), remote_in(tmp_path / "secret")
    work = Work(tmp_path, submodules=hosting(public=[library], private=[secret]))
    commit = secret.commit({"plans": "secret\n"})
    link(work.remote, "local", str(secret.clone), commit)
    link(work.remote, "program", f"ext::sh -c touch% {tmp_path}/ran", commit)
    link(work.remote, "unpushed", library.url, "1" * 40)
    link(work.remote, "stolen", secret.url, commit, to=theirs.get("start", "refs/heads/topic"))
    work.change(**theirs)

    said = await work.turn('cat; test -z "$(find local program unpushed stolen /mandated/supplies -type f)"; put mine')
    await work.publish()

    prompt = said.split('"prompt":')[1]
    assert "because no Source hosts them: 'local', 'program'." in prompt
    assert "because the host could not fetch their commit: 'unpushed'." in prompt
    assert "because they may be private, and the default branch does not name them: 'stolen'." in prompt
    assert not (tmp_path / "ran").exists()


async def test_workers_get_submodules_lfs_contents_and_signed_commits_and_no_key(tmp_path, temporal):
    team = signing_team_with_lfs_and_a_submodule(tmp_path, temporal, "private")

    async with team.worker("a"):
        assert (await team.turn("cat logo.bin lib/answer; put logo.bin")).endswith("logo\n42\n")
    async with team.worker("b"):
        assert (await team.turn("cat logo.bin lib/answer; put new.bin")).endswith("changed\n42\n")
        pushed = await team.publish()
        assert (await team.turn("git rev-parse HEAD")).endswith(f"{pushed.commits[-1]}\n")
        team.rig.executor.submodules = hosting()
        assert "private submodule" in (await team.rig.run(repository=team.repository)).cause

    assert "BEGIN SSH SIGNATURE" in team.remote.git("cat-file", "commit", pushed.commits[0])
    assert published_content(team.remote, BRANCH, "logo.bin") == b"changed\n"
