"""A real service and real workers, each a process, through a real Temporal server."""

import signal
from contextlib import ExitStack

import pytest

from tests.executors.rig import Remote, as_toml, installed, processes_marked
from tests.support.home import INBOX, Mandated, eventually, message
from tests.support.temporal import KEY, worker_process

REQUEST = message("1", "12", "alice", "@agent add a timeout to login")
PRELUDE = """
report() { echo '{"tool": "report", "status": "'$1'", "summary": "'"$2"'"'"$3"'}'; }
propose() { report ready "$1" ', "pull_request": {"title": "Login timeout"}'; }
put() { echo changed > $1; git add $1; git commit -qm "Change $1"; }
"""


class Team:
    def __init__(self, folder, temporal, stack):
        self._folder, self._stack = folder, stack
        self.remote, self.marker = Remote(folder), f"left-by-{folder}"
        self.linger = f"setsid sh -c 'trap \"\" TERM; sleep 600; true' {self.marker} &"
        self._table = as_toml(
            {"kind": "command", "command": ["sh", "agent.sh"], "temporal": temporal.table(silence_seconds=3)}
        )
        config = f'{INBOX}repository = "{self.remote.url}"\n{self._table}'
        self.mandated = Mandated(folder, config, env={"WORKER_KEY": KEY})

    def worker(self, name, script):
        return self._stack.enter_context(worker_process(self._folder / name, self._table, PRELUDE + script))

    def published(self):
        return self.remote.git("log", "--reverse", "--format=", "--name-only", f"trunk..{self.remote.branches()[0]}")

    def summaries(self):
        return [report["summary"] for report in (self.mandated.ticket() or {"reports": []})["reports"]]


@pytest.fixture
def worker_team(tmp_path, temporal):
    installed("bwrap")
    with ExitStack() as stack:
        yield Team(tmp_path, temporal, stack)


def test_a_lost_workers_ticket_goes_on_elsewhere_from_its_last_commits_and_its_late_calls_change_nothing(worker_team):
    mandated = worker_team.mandated
    script = f"""
        await() {{ until [ -e $1 ]; do sleep 0.1; done; }}
        put one; report progress Begun; await more; put two; {worker_team.linger}
        await wake; report dropped Late; touch spoke; sleep 600
    """
    late = worker_team.worker("late", script)
    with mandated.serving():
        late.await_start()
        mandated.ingest(REQUEST)
        eventually(lambda: worker_team.summaries() == ["Begun"])
        worker_team.worker("other", "put three; propose Done")
        saved = mandated.path / "workspaces/T-1/commits.json"
        work = late.home / "worker/workspaces/T-1/work"
        (work / "more").touch()
        branch = next((work / ".git/refs/heads/mandated").glob("T-1-??????"))
        eventually(lambda: processes_marked(worker_team.marker) and branch.read_text().strip() in saved.read_text())
        eventually(lambda: "Begun" in mandated.transcript())

        late.process.send_signal(signal.SIGSTOP)
        eventually(lambda: mandated.phase() == "awaiting_review")
        (work / "wake").touch()
        eventually((work / "spoke").exists)
        late.process.send_signal(signal.SIGCONT)
        eventually(lambda: late.said("the service fell silent"))

        assert processes_marked(worker_team.marker) == []
    ticket = mandated.ticket()
    assert (ticket["phase"], ticket["assignments"], worker_team.summaries()) == (
        "awaiting_review",
        2,
        ["Begun", "Done"],
    )
    assert worker_team.published().split() == ["one", "two", "three"]
    first, second = (turn["text"] for turn in mandated.rows("transcript", "T-1"))
    assert "interrupted: nothing was heard from" in first
    assert "Done" in second


def test_a_turn_ends_on_its_worker_when_the_service_dies_and_when_a_person_stops_it(worker_team):
    mandated = worker_team.mandated
    script = f"[ -e draft ] && report progress Found; touch draft; {worker_team.linger} sleep 600"
    with mandated.serving() as served:
        mandated.ingest(REQUEST)
        eventually(lambda: "T-1 waits for a worker" in mandated("status", status=None).out)
        worker = worker_team.worker("worker", script)
        eventually(lambda: processes_marked(worker_team.marker))
        assert mandated.one("status")["ok"]

        served.kill()

        eventually(lambda: not processes_marked(worker_team.marker))
    with mandated.serving():
        eventually(lambda: worker_team.summaries() == ["Found"] and processes_marked(worker_team.marker))

        mandated("stop", "T-1")

        eventually(lambda: worker.said("turn 2 interrupted"))
        assert processes_marked(worker_team.marker) == []
    assert (mandated.ticket()["outcome"], mandated.ticket()["assignments"]) == ("stopped", 2)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (INBOX, "a worker needs the service's [executor] and [executor.temporal] tables"),
        ('[executor]\nkind = "command"\ncommand = ["sh"]\ntemporal = {address = "x:1", key_env = "UNSET"}\n', "UNSET"),
    ],
    ids=["no table", "no key"],
)
def test_a_worker_that_could_run_no_turn_says_why_and_does_not_start(tmp_path, config, cause):
    assert cause in Mandated(tmp_path, config)("worker", status=1).err


def test_a_worker_serves_the_executor_that_it_is_told_to(tmp_path, monkeypatch):
    served = []

    async def work(settings, *_):
        served.append(settings.temporal.task_queue)

    monkeypatch.setattr("mandated.cli.service._work", work)
    table = '[executors.NAME]\nkind = "command"\ncommand = ["sh"]\n'
    table += 'temporal = {address = "127.0.0.1:1", key_env = "K", task_queue = "NAME"}\n'
    mandated = Mandated(tmp_path, INBOX + table.replace("NAME", "go") + table.replace("NAME", "node"), None)

    assert "with --executor" in mandated("worker", status=1).err
    assert "did you mean `node`?" in mandated("worker", "--executor", "nod", status=1).err
    mandated("worker", "--executor", "node")
    assert served == ["node"]
