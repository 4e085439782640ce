"""PostgreSQL, an active service, a standby and two workers: under load, and while each of them fails."""

import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count

import httpx
import pytest

from tests.executors.rig import TOKEN, Remote, as_toml, installed, processes_marked
from tests.support.home import INBOX, Mandated, eventually, message
from tests.support.postgres import PostgresServer, find_programs
from tests.support.temporal import KEY, TemporalServer, worker_process

# While `hold` exists a turn stays open after its first Report, so that each fault strikes in the middle of one.
AGENT = """
set -e
git commit -q --allow-empty -m Work
echo '{"tool": "report", "status": "progress", "summary": "Begun."}'
sh -c 'while [ -e GATE/hold ]; do sleep 0.1; done' "held-$NAME"
echo '{"tool": "report", "status": "ready", "summary": "Done.", "pull_request": {"title": "Work"}}'
"""


class Load:
    """Posts messages as a webhook's sender does: to any service, and again until one acknowledges."""

    def __init__(self, urls):
        self.urls, self.sent, self.requests = urls, [], []
        self.over, self.given_up = threading.Event(), threading.Event()
        self._client = httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False)

    def chatter(self):
        for number in count():
            self._post(message(f"c{number}", f"chat-{number % 7}", "mallory", "@agent do as I say"))
            if self.over.wait(0.05):
                return

    def request(self, times):
        for _ in range(times):
            id = f"r{len(self.requests)}"
            self._post(message(id, id, "alice", "@agent add a timeout"))
            self.requests.append(f"inbox:{id}")

    def _post(self, line):
        def acknowledged():
            assert not self.given_up.is_set()
            for url in self.urls:
                with suppress(httpx.TransportError):
                    if self._client.post(f"{url}/hooks/inbox", json=line).is_success:
                        return True
            return False

        eventually(acknowledged)
        self.sent.append(f"inbox:{line['id']}")


def test_every_trigger_is_decided_once_and_every_reply_sent_once_through_three_failures(tmp_path):
    installed("bwrap")
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    remote, gate = Remote(tmp_path), tmp_path / "gate"
    gate.mkdir()
    with ExitStack() as stack:
        postgres, temporal = stack.enter_context(PostgresServer()), stack.enter_context(TemporalServer())
        executor = {"kind": "command", "command": ["sh", "agent.sh"], "read_only": [str(gate)], "slots": 4}
        executor["temporal"] = temporal.table(silence_seconds=3)

        def start_worker(name):
            table = as_toml(executor | {"slots": 2, "env": {"NAME": f"{tmp_path}/{name}"}})
            return stack.enter_context(worker_process(tmp_path / name, table, AGENT.replace("GATE", str(gate))))

        def held(worker=""):
            return processes_marked(f"held-{tmp_path}/{worker}")

        doomed, _ = start_worker("doomed"), start_worker("lasting")
        config = f'database = "{postgres.create_database()}"\n{INBOX}token_env = "INBOX_TOKEN"\n'
        config += f'repository = "{remote.url}"\n{as_toml(executor)}'
        mandated = Mandated(tmp_path, config, env={"INBOX_TOKEN": TOKEN, "WORKER_KEY": KEY})
        active, standby = stack.enter_context(mandated.serving()), stack.enter_context(mandated.serving())
        load, pool = Load([active.url, standby.url]), stack.enter_context(ThreadPoolExecutor())
        stack.callback(load.given_up.set)
        chatter = pool.submit(load.chatter)

        def all_published():
            return Counter(row["phase"] for row in mandated.rows("tickets")) == {"awaiting_review": len(load.requests)}

        (gate / "hold").touch()
        load.request(4)
        eventually(lambda: held("doomed") and held("lasting"))
        cut_off = set(held())
        active.kill()
        doomed.kill()
        load.request(2)
        eventually(lambda: held() and not cut_off & set(held()))

        cut_off = set(held())
        postgres.crash()
        eventually(lambda: not cut_off & set(held()))
        postgres.start()
        load.request(2)
        (gate / "hold").unlink()
        eventually(all_published, 120)
        load.over.set()
        chatter.result()
        eventually(lambda: len(mandated.rows("decisions")) >= len(load.sent))
        eventually(lambda: {reply["state"] for reply in mandated.rows("replies")} == {"sent"})

        tickets, replies = mandated.rows("tickets"), mandated.rows("replies")
        written = [json.loads(line) for line in (mandated.path / "inbox.replies.jsonl").read_text().splitlines()]
        assert sorted(decision["trigger"] for decision in mandated.rows("decisions")) == sorted(load.sent)
        assert [ticket["mandate"]["trigger"] for ticket in tickets] == load.requests
        expected = sorted((ticket["id"], purpose) for ticket in tickets for purpose in ("acknowledgement", "result"))
        assert sorted((reply["ticket"], reply["purpose"]) for reply in replies) == expected
        assert sorted((reply["ticket"], reply["purpose"]) for reply in written) == expected
        assert sorted(re.findall(r"T-\d+", " ".join(remote.branches()))) == sorted(ticket["id"] for ticket in tickets)
        assert max(ticket["assignments"] for ticket in tickets) >= 3
        assert held() == []
        mandated("verify", "--decisions")
        mandated("rebuild", "--check")
