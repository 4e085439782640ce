"""Tickets that start from the same commit share what `setup` made, and nothing that an agent made."""

import os
import shutil
import time
from contextlib import nullcontext

import anyio
import pytest
from msgspec.structs import replace

from executors.git.mirror import Heads
from executors.port import ExecutorError, Repository
from executors.sandbox.standalone import PYTHON
from executors.settings import ExecutorSettings
from executors.setup.key import result_key, starts_from_default_branch
from executors.setup.store import NotReusable, SetupLabel, SetupStore
from executors.setup.traces import TraceSearch
from tests.executors.rig import Remote, Rig, until
from tests.executors.test_lfs import add_lfs_files
from tests.executors.test_remote import Team
from tests.executors.test_submodules import hosting, link, remote_in

pytestmark = pytest.mark.anyio

RAN, REUSED = "the command ran", "set-up did not run: reused the files that it made for"
# Every name, kind, mode, link target, time and content, apart from git's own files.
DESCRIBE = """
    { find . ~ -name .git -prune -o -path . -o -path ~ -o -printf '%p %y %m %l %T@\\n'
      find . ~ -name .git -prune -o -type f -exec cksum {} +
      git diff-index --name-only HEAD; git status --porcelain; } | sort | sed 's/^/has /'
"""


class Shop:
    def __init__(self, folder, setup="echo fresh > installed", **table):
        self.rig, self.remote = Rig(folder, setup=["sh", "setup.sh"], **table), Remote(folder)
        (self.rig.home / "setup.sh").write_text(f"set -e; echo {RAN}\n{setup}")

    def repository(self, ticket, **fields):
        return Repository(url=self.remote.url, branch=f"mandated/{ticket}", **fields)

    async def run(self, ticket, script="", **fields):
        return await self.rig.run(f"set -e\n{script}", ticket=ticket, repository=self.repository(ticket, **fields))

    async def turn(self, ticket, script="", **fields):
        result = await self.run(ticket, script, **fields)
        assert result.outcome == "finished", (result, self.rig.transcript)
        return self.rig.transcript

    def work(self, ticket):
        return self.rig.home / "workspaces" / ticket / "work"

    def transcript(self, ticket):
        return "".join(file.read_text() for file in self.rig.home.glob(f"transcripts/{ticket}/*"))

    @property
    def saved(self):
        return list(self.rig.home.glob("setups/*"))


def described(transcript):
    return [line for line in transcript.split("\n") if line.startswith("has ")]


async def test_later_tickets_get_what_setup_made_and_nothing_that_an_agent_did_to_it(tmp_path):
    (private := tmp_path / "private").write_text("only for the host")
    setup = f"""
        {PYTHON} -m venv --without-pip .venv
        mkdir -p lib/empty lib/locked ~/.cache; echo fresh | tee lib/a lib/locked/b ~/.cache/c './-odd\\t
name' >/dev/null
        chmod 400 lib/locked/b; chmod 555 lib/locked; ln lib/a lib/same; mkfifo lib/pipe; truncate -s 20M lib/holes
        ln -s {private} lib/outside; ln -s /mandated/home/.cache lib/cache
        echo 'timeout = 1' | tee login.py edited/a >/dev/null
        rm -r gone was-file was-folder; mkdir was-file; ln -s lib was-folder
        git config core.hooksPath lib; git status >/dev/null
    """
    shop = Shop(tmp_path, setup)
    shop.remote.commit({"edited/a": "", "gone/a": "", "was-file": "", "was-folder/a": ""})
    poison = "echo poison | tee -a lib/a ~/.cache/c login.py new ~/.profile; git config core.hooksPath poison"
    check = """
        test "$(git config core.hooksPath)" = lib; test lib/a -ef lib/same; test ! -e lib/outside
        test "$(.venv/bin/python -c 'import sys; print(sys.prefix)')" = "$PWD/.venv"; git branch --show-current
    """

    first, second, third = [await shop.turn(f"T-{number}", DESCRIBE + check + poison) for number in (1, 2, 3)]

    assert [RAN in each for each in (first, second, third)] == [True, False, False]
    assert f"{REUSED} T-1 at " in third
    assert "`mandated transcript T-1 --turn 1`" in third
    assert "\nmandated/T-3\n" in third
    assert described(first) == described(second) == described(third)
    assert "has ./lib/pipe p 644 " in third
    assert shop.work("T-3").joinpath("lib/a").stat().st_nlink == 2
    (saved,) = shop.saved
    assert saved.stat().st_size < 1024**2
    assert b"only for the host" not in saved.read_bytes()
    # A later turn keeps the Ticket's own files.
    assert "set-up" not in await shop.turn("T-2", "grep -q poison lib/a")


async def test_a_workspace_in_which_anything_has_run_supplies_no_result(tmp_path):
    shop = Shop(tmp_path, "test -e ~/tried || { touch ~/tried; exit 1; }")

    assert (await shop.run("T-1")).outcome == "not_started"
    assert RAN in await shop.turn("T-1", "find . ~ -mindepth 1 -delete; touch ~/tried")
    shop.rig.home.joinpath("workspaces/T-1/set-up.json").unlink()
    assert RAN in await shop.turn("T-1")

    assert shop.saved == []


async def test_setup_runs_again_after_a_new_tag_and_in_folders_that_someone_deleted(tmp_path):
    shop = Shop(tmp_path, "git describe --tags --always > version")
    await shop.turn("T-1")
    shop.remote.git("tag", "v2", "trunk")
    for folder in (shop.work("T-1"), shop.work("T-1").with_name("home")):
        shutil.rmtree(folder)

    assert RAN in await shop.turn("T-1", "grep -q v2 version")
    assert REUSED in await shop.turn("T-2", "grep -q v2 version")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (b"image: mandated-t-1-5f1c2a", NotReusable),
        (b"CREATE DATABASE shop_T_1_5F1C2A;", NotReusable),
        (b"key=a_turns-own-key", NotReusable),
        (b"TICKET=T-1\n", ExecutorError),
        (b"work/logs/T-1\0", ExecutorError),
        (b"for(i=T-1;i;)'GMT-1' mandated/T-12-5f1c2a T-12\n", None),
    ],
)
def test_a_trace_of_the_ticket_is_found_however_it_is_spelled_and_wherever_a_block_ends(text, found):
    for cut in range(len(text)):
        search = TraceSearch("T-1", "mandated/T-1-5f1c2a", ["a_turns-own-key"])
        with pytest.raises(found) if found else nullcontext():
            list(map(search.check, (text[:cut], text[cut:])))


async def test_a_ticket_on_somebodys_branch_supplies_no_result(tmp_path):
    shop = Shop(tmp_path)
    shop.remote.git("branch", "feature", "trunk")

    assert RAN in await shop.turn("T-1", base="feature", default_branch="trunk")
    assert shop.saved == []


@pytest.mark.parametrize(
    ("fields", "remote_branch", "shares"),
    [
        ({}, None, True),
        ({"base": "trunk", "default_branch": "trunk"}, None, True),
        ({"base": "trunk"}, None, False),
        ({"start": "refs/pull/7/head"}, None, False),
        ({"borrowed": True}, None, False),
        ({"published": "b" * 40}, None, False),
        ({}, "b" * 40, False),
    ],
)
def test_only_a_new_branch_from_the_default_branch_shares(fields, remote_branch, shares):
    repository = Repository(url="shop", branch="mandated/T-1", **fields)
    assert starts_from_default_branch(repository, Heads("trunk", "a" * 40, remote_branch)) is shares


def test_whatever_the_command_is_given_changes_the_key(tmp_path):
    shop = Shop(tmp_path)
    executor, workspace = shop.rig.executor, shop.rig.executor._workspace("T-1")
    settings = executor.settings

    def key(url="shop", refs=b"a HEAD", variables=(), **changes):
        executor.settings = replace(settings, **changes)
        mirror = executor._mirror(Repository(url=url, branch=""))
        return result_key(executor._sandbox(workspace, mirror), "trunk", refs, dict(variables))

    keys = [key(), key(url="other"), key(refs=b"b HEAD"), key(variables={"NPM_TOKEN": "new"})]
    keys += [key(setup=("true",)), key(network="open"), key(hosts=("example.org",)), key(read_only=("/usr",))]
    assert key() == keys[0]
    (shop.rig.home / "setup.sh").write_text("another script")
    keys.append(key())
    (workspace.supplies / "submodules").mkdir(parents=True)
    keys.append(key())
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("git commit -q --allow-empty -m Prepare", "it changed the clone's commits, refs or index"),
        ("git rm -q login.py", "it changed the clone's commits, refs or index"),
        ("git branch --show-current > ~/branch", "the name of the Ticket's branch"),
        ('echo "$KEY" > ~/key', "the turn's access to the model"),
        ("echo a > unreadable; chmod 0 unreadable", "work/unreadable: Cannot open"),
    ],
    ids=["commit", "index", "branch", "model-key", "unreadable"],
)
async def test_a_result_that_suits_only_its_own_ticket_is_not_reused(tmp_path, setup, reason):
    model = {"model": {"base_url": "http://model.invalid/v1"}, "env": {"KEY": "{model_key}"}}
    shop = Shop(tmp_path, setup, **model if "KEY" in setup else {})

    assert reason in await shop.turn("T-1")
    (saved,) = shop.saved
    assert saved.stat().st_size < 500
    if "branch" in setup:
        second = await shop.turn("T-2", "grep -q T-2 ~/branch")
        assert "the set-up of T-1 cannot be reused" in second


@pytest.mark.parametrize("table", [{"sandbox": "none"}, {"reuse_setup_hours": 0}], ids=["no-sandbox", "turned-off"])
async def test_nothing_is_saved_without_the_sandbox_or_if_reuse_is_off(tmp_path, table):
    shop = Shop(tmp_path, **table)

    assert RAN in await shop.turn("T-1")
    assert shop.saved == []


@pytest.mark.parametrize("first_ends", ["well", "stopped"])
async def test_a_ticket_waits_for_a_setup_that_is_running_on_its_commit(tmp_path, first_ends):
    shop = Shop(tmp_path, "while git branch | grep -q T-1 && [ ! -e ~/go ]; do sleep 0.05; done; touch installed")

    async def first(task_status):
        with anyio.CancelScope() as scope:
            task_status.started(scope)
            await shop.run("T-1")

    async with anyio.create_task_group() as tasks:
        turn = await tasks.start(first)
        await until(lambda: RAN in shop.transcript("T-1"))
        tasks.start_soon(shop.turn, "T-2")
        await until(lambda: "waiting for the set-up" in shop.transcript("T-2"))
        if first_ends == "well":
            shop.work("T-1").with_name("home").joinpath("go").touch()
        else:
            turn.cancel()

    assert (REUSED if first_ends == "well" else RAN) in shop.transcript("T-2")
    assert shop.work("T-2").joinpath("installed").exists()
    assert len(shop.saved) == 1


async def test_no_agent_starts_with_a_damaged_result_or_half_a_copy(tmp_path):
    (tools := tmp_path / "tools").mkdir()
    shop = Shop(tmp_path, read_only=[str(tools)])
    shop.rig.environ["PATH"] = f"{tools}:{shop.rig.environ['PATH']}"
    await shop.turn("T-1")
    (saved,) = shop.saved
    saved.write_bytes(saved.read_bytes().replace(b"fresh", b"\0" * 5))

    assert "the saved set-up of T-1 is damaged" in await shop.turn("T-2", "grep -q fresh installed")

    (tools / "tar").write_text("#!/bin/sh\ntouch work/half; exec sleep 600\n")
    (tools / "tar").chmod(0o755)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shop.run, "T-3")
        await until(shop.work("T-3").joinpath("half").exists)
        tasks.cancel_scope.cancel()
    (tools / "tar").unlink()

    assert f"{REUSED} T-2" in await shop.turn("T-3", "grep -q fresh installed; test ! -e half")

    (tools / "tar").write_text("#!/bin/sh\nexit 2\n")
    (tools / "tar").chmod(0o755)
    assert (await shop.run("T-4")).cause.startswith("copying the set-up of T-2 ended with status 1")
    assert "cannot be reused: copying it for T-4 failed" in await shop.turn("T-4", "grep -q fresh installed")


async def test_a_worker_reuses_a_setup_that_read_lfs_files_and_submodules(tmp_path, temporal):
    library = remote_in(tmp_path / "library")
    setup = ["sh", "-c", "cat data.bin lib/login.py > built; touch lib/built.o; git status >/dev/null"]
    team = Team(tmp_path, temporal, setup=setup)
    team.rig.executor.submodules = hosting(public=[library])
    add_lfs_files(team.remote, {"data.bin": b"data\n"})
    link(team.remote, "lib", library.url, library.git("rev-parse", "trunk"))

    async with team.worker("a") as store:
        await team.turn("echo poison > built", ticket="T-2", repository=replace(team.repository, branch="mandated/T-2"))
        team.rig.turns = 0
        said = await team.turn("cat built; test -e lib/built.o; git -C lib diff-index --quiet HEAD; put mine")
    await team.publish()

    assert f"{REUSED} T-2" in said
    assert "\ndata\ntimeout = None\n" in said
    assert team.published() == ["built", "mine"]
    assert len(list(store.glob("setups/*"))) == 1


async def test_the_store_keeps_to_its_size_and_age(tmp_path):
    settings = ExecutorSettings(kind="command", command=("true",), reuse_setup_megabytes=1)
    store, other = (SetupStore(tmp_path, name, settings, 0) for name in ("node", "node.old"))

    async def save(store, key, kilobytes, hours_ago=0):
        async def blocks():
            yield bytes(kilobytes * 1024)

        await store.save(key, SetupLabel(ticket="T-1", turn=1), blocks())
        os.utime(tmp_path / f"{store.executor}.{key}", (time.time() - hours_ago * 3600,) * 2)

    (tmp_path / "killed.draft").touch()
    os.utime(tmp_path / "killed.draft", (0, 0))
    await save(other, "kept", 900, hours_ago=5)
    await save(store, "expired", 1, hours_ago=25)
    assert store.open("expired") is None
    for key, hours_ago in (("a", 3), ("b", 2), ("c", 1)):
        await save(store, key, 400, hours_ago)
    with pytest.raises(NotReusable, match=r"larger than reuse_setup_megabytes \(1\)"):
        await save(store, "large", 1024)
    with pytest.raises(OSError, match="too little free space"):
        await save(SetupStore(tmp_path, "node", settings, 2**60), "no-room", 1)

    assert sorted(file.name for file in tmp_path.iterdir()) == ["node.b", "node.c", "node.old.kept"]
