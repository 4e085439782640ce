"""The remote Executor and its workers, in this process, through a real Temporal server."""

import os
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import anyio
import msgspec
import pytest
from anyio.abc import SocketAttribute
from temporalio.client import Client

from executors.port import Image, Refusal, Repository, waiting_turns
from executors.remote.worker import running_worker
from executors.remote.worker_session import LastTurn, last_turn_file
from executors.sandbox.standalone import PYTHON
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings
from tests.executors.rig import PATH, TOKEN, Remote, Rig, processes_marked, until
from tests.executors.test_recording import check_calls_and_hosts
from tests.support.temporal import KEY, TemporalServer

pytestmark = pytest.mark.anyio

BRANCH = "mandated/T-1"
SHELL = """
    set -e
    put() { mkdir -p "$(dirname "$1")"; echo changed > "$1"; git add --all; git commit -qm "Change $1"; }
"""


class Team:
    """A service's Executor, and workers that run the script that each turn is given."""

    def __init__(self, folder, temporal, silence_seconds=6, **table):
        self.folder, self.agent = folder, folder / "agent.sh"
        self.agent.touch()
        self.table = {
            "kind": "command",
            "command": ["sh", str(self.agent)],
            "temporal": temporal.table(silence_seconds=silence_seconds),
        } | table
        self.remote = Remote(folder)
        self.repository = Repository(url=self.remote.url, branch=BRANCH, authorization=f"Bearer {TOKEN}")
        self.rig = self.service("first")

    def service(self, name):
        rig = Rig(self.folder / name, **self.table)
        rig.environ["WORKER_KEY"] = KEY
        return rig

    def take_over(self, rig):
        rig.turns, self.rig = self.rig.turns, rig

    @asynccontextmanager
    async def worker(self, name, key=KEY, min_free_bytes=0, **table):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        settings = msgspec.convert(self.table | table, ExecutorSettings)
        async with running_worker(settings, home, {"PATH": PATH, "WORKER_KEY": key}, min_free_bytes):
            yield home / "worker"

    async def run(self, script="", **turn):
        self.agent.write_text(SHELL + script)
        return await self.rig.run(**{"repository": self.repository} | turn)

    async def turn(self, script="", **turn):
        result = await self.run(script, **turn)
        assert result.outcome == "finished", (result, self.rig.transcript)
        return self.rig.transcript

    async def publish(self):
        async def wanted():
            return True

        return await self.rig.executor.publish("T-1", self.repository, wanted, self.rig.turns)

    def published(self):
        return self.remote.git("log", "--reverse", "--format=", "--name-only", f"trunk..{BRANCH}").split()


@pytest.fixture
def remote_team(tmp_path, temporal):
    return Team(tmp_path, temporal)


async def test_a_worker_records_the_same_calls_and_hosts(tmp_path, temporal):
    async def run(script, private_hosts):
        team = Team(tmp_path, temporal, private_hosts=private_hosts)
        async with team.worker("a"):
            await team.turn(script, repository=None)
        return team.rig.recorded

    await check_calls_and_hosts(run)


async def test_large_briefings_repositories_and_commits_travel_and_temporal_can_read_none(remote_team, temporal):
    remote_team.remote.commit({"large.txt": os.urandom(2_200_000).hex()})
    script = f"""
        wc -c; wc -c < large.txt; echo {TOKEN}; wc -c < /mandated/supplies/images/1.png
        head -c 2200000 /dev/urandom > noise; put login.py
        echo '{{"tool": "handback"}}'; echo '{{"tool": "report", "summary": "private-words"}}'
    """
    async with remote_team.worker("a") as store:
        image = Image(message="gh:1", name="shot", media_type="image/png", data=b"private-words")
        text = await remote_team.turn(script, history=[{"text": "private-words " * 160_000}], images=(image,))
    await remote_team.publish()

    assert int(text.split("\n")[1]) > 2_200_000
    assert "\n4400000\n[secret]\n13\n" in text
    assert not (store / "workspaces/T-1/supplies/images").exists()
    assert "refused: this Ticket does not own that message" in text
    assert remote_team.rig.host.calls == [{"tool": "report", "summary": "private-words"}]
    assert remote_team.published() == ["login.py", "noise"]
    assert list(store.glob("transcripts/*")) == []
    client, stored = await Client.connect(temporal.address), b""
    async for each in client.list_activities(""):
        described = await client.get_activity_handle(each.activity_id).describe(
            include_input=True, include_outcome=True
        )
        stored += b"".join(
            part.SerializeToString()
            for part in (described.raw_info, described.raw_input, described.raw_outcome)
            if part
        )
    assert len(stored) > 6_600_000
    assert [word for word in ("private-words", "login.py", TOKEN, KEY) if word.encode() in stored] == []


async def test_a_worker_holds_a_turn_to_its_own_limits_and_hands_over_the_commits(remote_team):
    async with remote_team.worker("a", limits={"disk_megabytes": 5}) as store:
        result = await remote_team.run("put login.py; head -c 9000000 /dev/zero > big; sleep 600")
    await remote_team.publish()

    assert result.cause.startswith("the agent used more than 5 MB of disk")
    assert not (store / "workspaces/T-1/work/big").exists()
    assert remote_team.published() == ["login.py"]


async def test_the_host_checks_what_a_worker_hands_over(remote_team):
    async with remote_team.worker("a"):
        for script, reason in [
            ("put .github/workflows/ci.yml", "protected paths"),
            (f"git reset -q --hard origin/HEAD; echo {TOKEN} > token; put login.py", "secrets"),
            ("echo more >> login.py", "not committed"),
        ]:
            await remote_team.turn(script)
            with pytest.raises(Refusal, match=reason):
                await remote_team.publish()

    assert remote_team.remote.branches() == ["trunk"]


async def test_an_acp_agent_spends_and_keeps_its_conversation_on_its_own_worker(tmp_path, temporal):
    agent = Path(__file__).parents[1] / "fakes/acp_agent.py"
    team = Team(tmp_path, temporal, kind="acp", command=[str(PYTHON), "-IS", str(agent), "resume"])
    async with team.worker("a") as one, team.worker("b") as other:
        for _ in range(3):
            await team.turn(repository=None)

    (methods,) = [*one.glob("workspaces/T-1/work/methods.txt"), *other.glob("workspaces/T-1/work/methods.txt")]
    assert methods.read_text().count("session/resume") == 2
    assert team.rig.host.tokens == 3 * 400


async def test_a_ticket_moves_with_its_commits_and_what_a_worker_kept_to_itself_is_not_lost(tmp_path, temporal):
    # Each move waits half of the silence for the worker that is gone.
    team = Team(tmp_path, temporal, silence_seconds=10)
    async with team.worker("a") as store:
        await team.turn("put one; echo draft > draft")
    async with team.worker("b"):
        moved = await team.turn("test ! -e draft; grep -o 'last commits known from turn 1'; put two")
    async with team.worker("a"):
        back = await team.turn("put three; git show stash^3:draft")
    await team.publish()

    assert "which did not run the last" in moved
    assert back.endswith("draft\n")
    assert team.published() == ["one", "two", "three"]
    assert TOKEN.encode() not in b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())


async def test_workers_follow_what_people_do_to_the_branch(tmp_path, temporal):
    team, ref = Team(tmp_path, temporal, silence_seconds=10), f"refs/heads/{BRANCH}"
    async with team.worker("a"):
        await team.turn("put one; put two")
        await team.publish()
        team.remote.commit({"theirs": "x"}, to=ref, onto=BRANCH)
        await team.turn("test -e theirs; put three")
        await team.publish()
    team.remote.git("update-ref", ref, f"{ref}~3")
    async with team.worker("b"):
        await team.turn("grep -q 'Do not bring them back'; put four")
    await team.publish()

    assert team.published() == ["one", "four"]


async def test_a_service_in_another_home_finds_the_work_and_none_publishes_stale_commits(remote_team):
    first = remote_team.rig
    async with remote_team.worker("a"), remote_team.worker("b"):
        await remote_team.turn("put one")
        remote_team.take_over(remote_team.service("second"))
        with pytest.raises(Refusal):
            await remote_team.publish()
        await remote_team.turn("put two")
        remote_team.take_over(first)
        with pytest.raises(Refusal, match="did not reach"):
            await remote_team.publish()
        await remote_team.turn()
    await remote_team.publish()

    assert remote_team.published() == ["one", "two"]


async def test_cancelling_ends_the_process_and_still_brings_the_transcript_and_the_commits(remote_team):
    marker = f"left-by-{remote_team.folder}"
    async with remote_team.worker("a"):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                remote_team.run, f"put one; echo working; setsid sh -c 'sleep 600; true' {marker} & sleep 600"
            )
            await until(lambda: processes_marked(marker))
            tasks.cancel_scope.cancel()

        assert processes_marked(marker) == []
    await remote_team.publish()

    assert "working" in remote_team.rig.transcript
    assert remote_team.published() == ["one"]


async def test_a_turn_survives_dropped_connections_to_temporal_and_each_call_is_applied_once(tmp_path, temporal):
    connections, port = [], int(temporal.address.split(":")[1])

    async def copy(source, target):
        with suppress(anyio.BrokenResourceError):
            async for data in source:
                await target.send(data)

    async def relay(near):
        async with near, await anyio.connect_tcp("127.0.0.1", port) as far, anyio.create_task_group() as copying:
            connections.append(copying.cancel_scope)
            copying.start_soon(copy, near, far)
            copying.start_soon(copy, far, near)

    async def drop_connections():
        for count in (2, 5, 8):
            await until(lambda count=count: len(team.rig.host.calls) >= count)
            for connection in connections:
                connection.cancel()

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as tasks:
        address = f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        table = temporal.table(address=address, silence_seconds=10)
        team = Team(tmp_path, SimpleNamespace(table=lambda **_: table))
        tasks.start_soon(listener.serve, relay)
        tasks.start_soon(drop_connections)
        async with team.worker("a"):
            await team.turn("""for n in $(seq 10); do echo '{"tool": "answer", "n": '$n'}'; done""", repository=None)
        tasks.cancel_scope.cancel()

    assert [call["n"] for call in team.rig.host.calls] == list(range(1, 11))
    assert len(connections) > 2


async def test_both_sides_give_a_turn_up_when_temporal_is_lost(tmp_path):
    marker = f"left-by-{tmp_path}"

    async def lose_temporal():
        await until(lambda: processes_marked(marker))
        server.close()

    with ExitStack() as server:
        team = Team(tmp_path, server.enter_context(TemporalServer()), silence_seconds=4)
        async with team.worker("a"), anyio.create_task_group() as tasks:
            tasks.start_soon(lose_temporal)
            result = await team.run(f"sh -c 'sleep 600; true' {marker}", repository=None)
            await until(lambda: not processes_marked(marker))

    assert result.outcome == "interrupted"
    assert result.cause.startswith("nothing was heard from")


async def test_a_turn_waits_visibly_for_a_worker_that_has_the_key_and_room(remote_team):
    def waits(words):
        return words in waiting_turns(remote_team.rig.home).get("T-1", "")

    assert [finding.level for finding in await remote_team.rig.executor.check()] == ["warning"]
    async with anyio.create_task_group() as tasks:

        async def run():
            await remote_team.turn("echo done", repository=None)
            tasks.cancel_scope.cancel()

        async with remote_team.worker("stranger", key="x" * 32):
            tasks.start_soon(run)
            await until(lambda: waits("another key"))
        async with remote_team.worker("cramped", min_free_bytes=2**62):
            await until(lambda: waits("disk space"))
        async with remote_team.worker("a"):
            await anyio.sleep_forever()

    assert "waiting for a worker: a worker has another key" in remote_team.rig.transcript
    assert waiting_turns(remote_team.rig.home) == {}


async def test_a_missing_key_is_named_before_anything_is_sent(remote_team):
    remote_team.rig.environ["WORKER_KEY"] = "short"

    result = await remote_team.run()

    assert result.outcome == "not_started"
    assert result.cause.startswith("WORKER_KEY, named under [executor.temporal], must hold at least 32")


async def test_a_worker_that_is_shut_down_interrupts_its_turn_and_hands_the_commits_over(remote_team):
    marker, results = f"left-by-{remote_team.folder}", []

    async def run():
        results.append(await remote_team.run(f"put one; sh -c 'sleep 600; true' {marker}"))

    async with anyio.create_task_group() as tasks, remote_team.worker("a"):
        tasks.start_soon(run)
        await until(lambda: processes_marked(marker))
    await remote_team.publish()

    assert (results[0].outcome, processes_marked(marker), remote_team.published()) == ("interrupted", [], ["one"])


async def test_a_worker_removes_an_old_workspace_only_if_the_service_has_its_commits(remote_team):
    folder = remote_team.folder / "a/worker/workspaces"
    for ticket, handed_over, is_old in [("T-1", True, False), ("T-2", False, True), ("T-3", True, True)]:
        (workspace := Workspace(folder / ticket)).create()
        last_turn_file(workspace).write(LastTurn(1, handed_over))
        os.utime(last_turn_file(workspace).path, (0, 0) if is_old else None)

    async with remote_team.worker("a"):
        await until(lambda: not (folder / "T-3").exists())

    assert sorted(path.name for path in folder.iterdir()) == ["T-1", "T-2"]


async def test_commits_follow_a_ticket_from_a_worker_to_this_machine_and_back(remote_team):
    remote = remote_team.rig
    local = Rig(remote_team.folder / "first", command=remote_team.table["command"])
    async with remote_team.worker("a", network="open"):
        await remote_team.turn("put one")
        remote_team.take_over(local)
        await remote_team.turn("put two")
        remote_team.take_over(remote)
        await remote_team.turn("put three")
    # The clone on this machine lacks the last commit.
    remote_team.take_over(local)
    await remote_team.publish()

    assert remote_team.published() == ["one", "two", "three"]
    assert [(agent.name, agent.open_network, bool(agent.worker)) for agent in remote.host.agents] == [
        ("agent.sh", True, True)
    ] * 2
