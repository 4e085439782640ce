"""Repositories whose files git would convert, or that have odd names and modes."""

import os

import pytest

from tests.executors.rig import TOKEN, _git
from tests.executors.test_repository import BRANCH, Work

pytestmark = pytest.mark.anyio

WORKFLOW = ".github/workflows/ci.yml"
ODD = ['a "b" [c]*.txt', "line\nbreak.txt", "-dash.txt", "back\\slash.txt", "说明.txt", os.fsdecode(b"latin\xe9.txt")]
COUNT_CHANGES = "git add --all && echo $(git status --porcelain | wc -l) changed"
ATTRIBUTES = """
*.txt text
*.yml text eol=lf
*.bat text eol=crlf
*.c ident
*.rc working-tree-encoding=UTF-16
*.odd working-tree-encoding=no-such-encoding
*.ipynb filter=tidy diff=tidy merge=tidy
*.bin filter=lfs -text
"""


def commit_before_attributes(remote, files, attributes=ATTRIBUTES):
    """As when a team adds .gitattributes and does not convert the files that it has."""
    remote.commit(files)
    (remote.clone / ".git" / "info" / "attributes").write_text("* -text -ident -filter !working-tree-encoding\n")
    remote.commit({".gitattributes": attributes})


def changed(work):
    return work.remote.git("diff", "--name-only", f"trunk...{BRANCH}").split("\n")


async def test_files_that_git_would_convert_are_clean_and_only_the_agents_change_is_published(tmp_path):
    work = Work(tmp_path)
    files = dict.fromkeys(["dos.txt", "run.bat", WORKFLOW, *ODD], "one\r\ntwo\r\n") | {"mixed.bat": "one\r\ntwo\n"}
    files |= {"id.c": "$Id: 1234 $\n", "raw.rc": "\ufeffa\n", "x.odd": "a\n", "a.ipynb": "{}\n", "whole.bin": "bytes"}
    commit_before_attributes(work.remote, files | {"Case": "a\n", "case": "b\n"})

    said = await work.turn("""
        grep -o "filter is not set up: 'a.ipynb'"
        find . -name .git -prune -o -type f -exec touch {} +; test -z "$(git status --porcelain)"
        printf 'three\\r\\n' >> dos.txt; printf 'new\\r\\n' > new.txt; echo '[]' > a.ipynb; put case
    """)
    await work.publish()

    assert "filter is not set up" in said
    assert changed(work) == ["a.ipynb", "case", "dos.txt", "new.txt"]
    sizes = [work.remote.git("cat-file", "-s", f"{BRANCH}:{name}") for name in ("dos.txt", "new.txt")]
    assert sizes == [str(len("one\r\ntwo\r\nthree\r\n")), str(len("new\n"))]

    # Such a file can also arrive in the middle of a turn.
    work.remote.commit({"later.txt": "one\r\n"})
    await work.turn("git merge -q --no-edit origin/trunk; touch later.txt dos.txt")
    await work.publish()
    assert changed(work) == ["a.ipynb", "case", "dos.txt", "new.txt"]


async def test_modes_links_and_ignored_files_are_published_as_committed(tmp_path):
    work = Work(tmp_path)
    work.remote.commit({".gitignore": "*.log\n", ".gitattributes": "* text=auto\n"})
    await work.turn("""
        chmod +x login.py; ln -s ../nowhere link; echo kept > kept.log; echo ignored > other.log
        git add --force kept.log; put "$(printf 'odd\\351\\nname')"
    """)
    await work.publish()

    listing = work.remote.git("diff", "--raw", f"trunk...{BRANCH}").split("\n")
    assert {line.split("\t")[1]: line.split()[1] for line in listing} == {
        "kept.log": "100644",
        "link": "120000",
        "login.py": "100755",
        '"odd\\351\\nname"': "100644",
    }


@pytest.mark.parametrize(
    ("attributes", "content"),
    [
        ("text", "one\r\n"),
        ("eol=lf", "one\r\n"),
        ("crlf", "one\r\n"),
        ("text -diff", "\0one\r\n"),
        ("text=auto ident", "$Id: 1234 $\n"),
        ("-text working-tree-encoding=no-such-encoding", "one\n"),
    ],
)
async def test_each_attribute_that_converts_is_noticed_when_it_is_the_only_one(tmp_path, attributes, content):
    work = Work(tmp_path)
    commit_before_attributes(work.remote, {"deep/file": content}, f"file {attributes}\n")

    assert "0 changed" in await work.turn(f"touch deep/file; {COUNT_CHANGES}")


async def test_conversion_stays_off_for_a_file_whose_staged_version_needs_none(tmp_path):
    work = Work(tmp_path)
    commit_before_attributes(work.remote, {"dos.txt": "one\r\n"})
    await work.turn("echo two > dos.txt; git add dos.txt")

    assert "0 changed" in await work.turn(f"git reset -q --hard; touch dos.txt; {COUNT_CHANGES}")


@pytest.mark.parametrize(
    ("before", "after", "size"),
    [
        ("ident", "", 5),
        ("working-tree-encoding=UTF-16", "", 5),
        ("text eol=crlf", "", 5),
        ("", "working-tree-encoding=UTF-16", 12),
    ],
)
@pytest.mark.parametrize("move", ["push", "new branch"])
async def test_files_follow_attributes_that_change_between_turns(tmp_path, before, after, size, move):
    work = Work(tmp_path)
    commit_before_attributes(work.remote, {"deep/file": "$Id$\n"}, "")
    work.remote.commit({"deep/.gitattributes": f"file {before}\n"})
    await work.turn("put mine")
    await work.publish()
    if move == "push":
        await work.turn("put unpublished; echo kept >> mine")
        work.remote.commit({"deep/.gitattributes": f"file {after}\n"}, onto=BRANCH, to=f"refs/heads/{BRANCH}")
    else:
        work.remote.commit({"deep/.gitattributes": f"file {after}\n"})
        work.change(branch="mandated/T-1-2")

    said = await work.turn("touch deep/file; echo $(wc -c < deep/file) bytes; cat mine || true; put more")
    await work.publish()

    assert f"{size} bytes" in said
    assert ("kept" in said) == (move == "push")
    assert work.remote.git("show", f"{work.repository.branch}:deep/file") == "$Id$"


async def test_a_file_that_is_not_in_its_encoding_does_not_decide_for_the_others(tmp_path):
    work = Work(tmp_path)
    files = {f"{number}.rc": "a\n" for number in range(5)}
    for name in ("1-raw.rc", "raw.rc"):
        (work.remote.clone / name).write_bytes(b"\xe9\n")
    commit_before_attributes(work.remote, files)

    said = await work.turn(f"touch *.rc; echo $(cat ?.rc | wc -c) bytes; {COUNT_CHANGES}")

    assert "30 bytes" in said
    assert "0 changed" in said


# git checks out 100 files or more in parallel.
@pytest.mark.parametrize("others", [0, 100])
async def test_a_name_that_is_too_long_for_this_machine_stays_in_the_commits(tmp_path, others):
    work = Work(tmp_path)
    work.remote.commit({f"file-{number}": "" for number in range(others + 1)})
    content, clone = work.remote.git("rev-parse", "trunk:login.py"), work.remote.clone
    for name in ("长" * 100, f"docs/{'长' * 100}/page"):
        _git(clone, "update-index", "--add", "--cacheinfo", f"100644,{content},{name}")
        _git(clone, "update-index", "--skip-worktree", name)
    work.remote.commit({".gitattributes": "* text=auto\n"}, onto=None)

    assert "could not finish" not in await work.turn("put mine")
    await work.publish()

    assert changed(work) == ["mine"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("put 'a\nb'; echo more >> 'a\nb'; chmod +x login.py", r"not committed: 'a\\nb', 'login.py'\."),
        ("put small; head -c 200000 /dev/urandom > noise; put a", r"more than 0.1 MB.*: 'noise'\."),
        ("put small; head -c 200000 /dev/zero > zeros; put a", r"more than 0.1 MB.*: 'zeros'\."),
        (f"put settings.py {TOKEN}; put settings.py", r"secrets.*Look at 'settings.py'\."),
        ("echo 'keys/* filter=git-crypt' > .gitattributes; put keys/new", r"in clear: 'keys/new'\."),
        ("git init -q inner; (cd inner; put a); put b", r"submodules, which are read-only: 'inner'\."),
    ],
    ids=["uncommitted", "large", "large-when-unpacked", "secret", "encrypted", "nested-repository"],
)
async def test_a_refusal_names_its_files(tmp_path, script, reason):
    work = Work(tmp_path, sandbox="none", commits={"max_megabytes": 0.1})
    await work.turn(script)
    await work.refused(reason)


async def test_a_repository_cannot_make_the_host_run_a_filter_of_the_operators(tmp_path):
    work, ran = Work(tmp_path), tmp_path / "ran"
    drivers = f'[filter "tidy"]\nclean = touch {ran}\nsmudge = touch {ran}\n[diff "tidy"]\ntextconv = touch {ran}\n'
    (work.rig.operator_home / ".gitconfig").write_text(drivers)
    work.remote.commit({".gitattributes": "* filter=tidy diff=tidy\n"})

    await work.turn(f"put login.py; git config core.fsmonitor 'touch {ran}'")
    await work.publish()

    assert changed(work) == ["login.py"]
    assert not ran.exists()
