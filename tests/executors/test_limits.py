"""Programs that want more than their share. Each would stop by itself soon after the limit."""

import json
import os
import shutil
import subprocess
import sys

import anyio
import pytest

from executors.port import Repository
from executors.sandbox.limits import OverLimit
from executors.sandbox.standalone import PYTHON
from tests.executors.rig import PATH, Remote, Rig, as_toml, installed, until
from tests.support.home import INBOX, Mandated, message

pytestmark = pytest.mark.anyio

MEGABYTE = 1024**2
both_sandboxes = pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])


def python(code):
    return f"{PYTHON} -IS -c 'import mmap, os, threading, time\n{code}\ntime.sleep(600)'"


@both_sandboxes
@pytest.mark.parametrize(
    "script",
    [
        python('data = bytearray(b"x") * 150_000_000'),
        "for i in 1 2 3 4; do (setsid " + python('data = bytearray(b"x") * 30_000_000') + " &); done; sleep 600",
        python('file = os.memfd_create("x")\nfor _ in range(150): os.write(file, bytes(1_000_000))'),
        python("shared = mmap.mmap(-1, 150_000_000)\nfor _ in range(150): shared.write(bytes(1_000_000))"),
    ],
    ids=["one process", "detached processes", "a file in memory", "a shared mapping"],
)
async def test_too_much_memory_ends_the_turn(tmp_path, sandbox, script):
    result = await Rig(tmp_path, sandbox=sandbox, limits={"memory_megabytes": 100}).run(script)

    assert result.outcome == "failed"
    assert result.cause == "the agent used more than 100 MB of memory (memory_megabytes under [executor.limits])"


async def test_memory_that_forks_share_counts_once_and_reserved_memory_not_at_all(tmp_path):
    code = 'data, reserved = bytearray(b"x") * 40_000_000, mmap.mmap(-1, 2**30)\nos.fork(); os.fork(); time.sleep(1)'

    assert await Rig(tmp_path, limits={"memory_megabytes": 100}).output(python(f"{code}; os._exit(0)")) == ""


@both_sandboxes
@pytest.mark.parametrize(
    "script",
    [
        "for i in $(seq 50); do sleep 600 & done; wait",
        python("for _ in range(50): threading.Thread(target=time.sleep, args=(600,)).start()"),
    ],
    ids=["processes", "threads"],
)
async def test_too_many_processes_end_the_turn(tmp_path, sandbox, script):
    result = await Rig(tmp_path, sandbox=sandbox, limits={"processes": 32}).run(script)

    assert result.cause == "the agent ran more than 32 processes and threads (processes under [executor.limits])"


async def test_every_folder_in_memory_is_small_or_read_only(tmp_path):
    rig = Rig(tmp_path, read_only=[str(tmp_path)], limits={"tmp_megabytes": 2})

    text = await rig.output("""
        for folder in $(awk '$3 == "tmpfs" && $4 ~ /^rw/ {print $2}' /proc/mounts); do
            test -d $folder || continue
            head -c 5000000 /dev/zero 2>/dev/null > $folder/big
            echo $folder $(wc -c < $folder/big)
        done
        unshare --user true 2>/dev/null || echo no mounts of its own
    """)

    assert text.splitlines() == [f"/tmp {2 * MEGABYTE}", f"/dev/shm {2 * MEGABYTE}", "no mounts of its own"]


async def test_files_in_tmp_count_as_memory(tmp_path):
    rig = Rig(tmp_path, limits={"memory_megabytes": 50, "tmp_megabytes": 40})

    result = await rig.run("head -c 30000000 /dev/zero | tee /tmp/a > /dev/shm/b; sleep 600")

    assert "50 MB of memory" in result.cause


@both_sandboxes
@pytest.mark.parametrize(
    "script",
    [
        "head -c 30000000 /dev/zero > big; sleep 600",
        "head -c 30000000 /dev/zero > ~/big",
        "exec 3> big; rm big; head -c 30000000 /dev/zero >&3; sleep 600",
        python('os.posix_fallocate(os.open("big", os.O_CREAT | os.O_RDWR), 0, 30_000_000)'),
    ],
    ids=["a file", "and exits at once", "a deleted file", "reserved space"],
)
async def test_too_much_disk_ends_the_turn_and_the_next_one_finds_its_work_and_the_reason(tmp_path, sandbox, script):
    rig = Rig(tmp_path, sandbox=sandbox, limits={"disk_megabytes": 20})
    await rig.output("head -c 2000000 /dev/zero > earlier")

    result = await rig.run(f"echo edited > draft; {script}")

    assert result.outcome == "failed"
    assert result.cause.startswith("the agent used more than 20 MB of disk (disk_megabytes under [executor.limits])")
    assert await rig.output("cat > ~/briefing; ls . ; test ! -e ~/big") == "draft\nearlier\n"
    assert result.cause in json.loads((rig.work.parent / "home/briefing").read_text())["prompt"]
    assert "failed" not in await rig.output("cat")


@pytest.mark.parametrize("make", ["touch", "mkdir"])
@pytest.mark.parametrize("folder", [".", "/tmp"])
async def test_too_many_files_end_the_turn(tmp_path, make, folder):
    rig = Rig(tmp_path, limits={"files": 500})

    result = await rig.run(f"echo edited > draft; sleep 0.05; cd {folder}; seq 700 | xargs {make}; sleep 600")

    assert result.cause.startswith("the agent made more than 500 files (files under [executor.limits])")
    assert len(list(rig.work.iterdir())) < 500
    assert (rig.work / "draft").exists()


async def test_commits_outlive_the_clean_up_and_can_be_published(tmp_path):
    remote, rig = Remote(tmp_path), Rig(tmp_path, limits={"disk_megabytes": 8})
    repository = Repository(url=remote.url, branch="mandated/T-1")
    commit = "head -c 3000000 /dev/urandom > data; git add data; git commit -qm Data"

    result = await rig.run(f"{commit}; head -c 9000000 /dev/zero > .git/junk", repository=repository)

    # If the junk is caught while it is still small, the checked-out file goes too.
    assert any(f"the host deleted {count} of the files that it wrote" in result.cause for count in (1, 2))
    await rig.output("git fsck --no-dangling && git checkout -- data", repository=repository)

    async def wanted():
        return True

    assert len((await rig.executor.publish("T-1", repository, wanted, 2)).commits) == 1


async def test_a_directory_that_is_too_large_already_can_be_cleaned_up(tmp_path):
    await Rig(tmp_path).output("head -c 9000000 /dev/zero > big")

    await Rig(tmp_path, limits={"disk_megabytes": 5}).output("sleep 1; rm big")


async def test_setup_and_an_acp_agent_are_limited_too(tmp_path):
    hog = "for i in $(seq 50); do sleep 600 & done; wait"

    setup = await Rig(tmp_path, setup=["sh", "-c", hog], limits={"processes": 32}).run()
    agent = await Rig(tmp_path, kind="acp", limits={"processes": 32}).run(hog)

    assert (setup.outcome, agent.outcome) == ("not_started", "failed")
    assert setup.cause.startswith("the set-up command ran more than 32 processes")
    assert agent.cause.startswith("the agent ran more than 32 processes")


async def test_the_hosts_own_scripts_are_limited_too_since_they_run_the_agents_hooks(tmp_path):
    executor = Rig(tmp_path, sandbox="none", limits={"files": 500}).executor
    (workspace := executor._workspace("T-1")).create()
    (workspace.work / "file").touch()
    # Links take no inode, so the disk's free space does not give them away.
    links = [str(PYTHON), "-ISc", "import os; [os.link('file', str(number)) for number in range(600)]"]

    with pytest.raises(OverLimit, match="more than 500 files"):
        async with executor._sandbox(workspace).start(links, {}) as script:
            await script.wait()


@both_sandboxes
async def test_a_script_that_should_only_read_cannot_write_or_is_counted(tmp_path, sandbox):
    executor = Rig(tmp_path, sandbox=sandbox, limits={"files": 500}).executor
    (workspace := executor._workspace("T-1")).create()
    writer = ["sh", "-c", "seq 600 | xargs touch; cd; seq 600 | xargs touch"]

    async def run():
        async with executor._sandbox(workspace).start(writer, {}, read_only=True) as script:
            return await script.finish(limit=0)

    if sandbox == "none":
        with pytest.raises(OverLimit, match="more than 500 files"):
            await run()
    else:
        assert "Read-only file system" in (await run()).error_text
        assert [*workspace.work.iterdir(), *workspace.agent_home.iterdir()] == []


async def test_the_kernel_would_end_the_agent_before_the_service(tmp_path):
    assert await Rig(tmp_path).output("cat /proc/self/oom_score_adj") == "1000\n"


def test_the_ticket_and_its_thread_say_which_limit_was_reached(tmp_path):
    command = ["sh", "-c", "head -c 9000000 /dev/zero > big; sleep 600"]
    table = {"kind": "command", "command": command, "sandbox": "none", "limits": {"disk_megabytes": 5}}
    mandated = Mandated(tmp_path, INBOX + as_toml(table))

    mandated.run(message(1, 12, "alice", "@agent add a timeout"))

    ticket, reply = mandated.ticket(), mandated.rows("replies")[-1]
    assert (ticket["phase"], reply["purpose"]) == ("failed", "attention")
    for text in (ticket["reports"][-1]["summary"], reply["text"]):
        assert "more than 5 MB of disk" in text


async def fill_small_disk(folder, sandbox, script):
    """Runs in a process of its own, where `folder` is a small disk. Another Ticket's turn runs meanwhile."""
    rig = Rig(folder, sandbox=sandbox, min_free_bytes=100 * MEGABYTE)
    other = rig.home / "workspaces/T-2/work"
    results = {}

    async def run_other():
        results["other"] = (await rig.run("touch on; until [ -e off ]; do sleep 0.05; done", ticket="T-2")).outcome

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_other)
        await until((other / "on").exists)
        (rig.home / "agent.sh").unlink()
        results["cause"] = (await rig.run(f"exec 2>&1; {script}")).cause
        (other / "off").touch()
    print(json.dumps(results | {"free": shutil.disk_usage(folder).free, "said": rig.transcript}))


def on_small_disk(folder, sandbox, script):
    code = (
        "import anyio, pathlib, sys; from tests.executors.test_limits import fill_small_disk;"
        "anyio.run(fill_small_disk, pathlib.Path(sys.argv[1]), *sys.argv[2:])"
    )
    disk = [installed("bwrap"), "--dev-bind", "/", "/", "--size", str(160 * MEGABYTE), "--tmpfs", folder]
    command = [*disk, "--die-with-parent", sys.executable, "-c", code, folder, sandbox, script]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PATH": PATH}))


@both_sandboxes
@pytest.mark.parametrize(
    "script",
    ["dd if=/dev/zero of=big bs=1M", "exec 3> big; rm big; cat /dev/zero >&3"],
    ids=["a file", "a deleted file"],
)
def test_the_turn_that_fills_the_disk_is_ended_before_it_is_full_and_no_other(tmp_path, sandbox, script):
    seen = on_small_disk(tmp_path, sandbox, script)

    assert seen["cause"].startswith("the agent was ended because the disk was nearly full (min_free_megabytes")
    assert "No space left" not in seen["said"]
    assert seen["free"] > 150 * MEGABYTE
    assert seen["other"] == "finished"


@both_sandboxes
def test_the_disk_cannot_be_taken_in_one_call(tmp_path, sandbox):
    seen = on_small_disk(tmp_path, sandbox, "fallocate -l 159M big || fallocate --keep-size -l 159M big")

    assert seen["said"].count("supported") == 2
    assert seen["free"] > 150 * MEGABYTE
