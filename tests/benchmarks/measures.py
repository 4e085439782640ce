"""Each measure yields its rows: what was measured, the figure, and the ratio that the target is about."""

import asyncio
import json
import re
import subprocess
from contextlib import ExitStack
from datetime import datetime
from itertools import count
from statistics import median, quantiles
from time import perf_counter, sleep
from urllib.parse import urlsplit

import httpx

from tests.benchmarks import (
    acknowledgement,
    audits,
    baselines,
    evidence,
    imports,
    large_repository,
    places,
    start_up,
    transcripts,
    upgrade,
    workloads,
)
from tests.benchmarks.everything import timing
from tests.benchmarks.workloads import POLICY, line, timed, write_lines
from tests.support.home import INBOX, Mandated, eventually, message
from tests.support.postgres import PostgresServer

PAGES = ("/", "/tickets", "/tickets/T-7", "/health", "/why?subject=T-7", "/log", "/decisions", "/label", "/rules")
PAGES += ("/policy", "/policy/edit", "/prompts")
PAGES += ("/decisions?sender=nobody", "/decisions?sent_until=2020-01", "/tickets?sender=nobody", "/label?queue=misses")
PAGES += ("/overview", "/overview?weeks=52&place=inbox", "/decisions?place=nowhere")
# One message has the first word, all have the second, and none the third.
SEARCHES = (workloads.RARE_WORD, "basket", "nothing")
PAGES += tuple(path + word for word in SEARCHES for path in ("/search?q=", "/tickets?search=", "/decisions?search="))


class Bench:
    def __init__(self, folder, new_database, events, cases=""):
        self._events, self._cases = events, cases
        self._folder, self._new_database, self._numbers = folder, new_database, count()
        self.triggers = int(events / workloads.EVENTS_PER_TRIGGER)
        self.large = None

    def _path(self):
        return self._folder / str(next(self._numbers))

    def home(self, config=INBOX, **options):
        return Mandated(self._path(), self._new_database() + config, POLICY, **options)

    def filled(self, triggers):
        home = self.home()
        return home, write_lines(home.folder / "in.jsonl", map(line, range(1, triggers + 1)))

    def peer(self):
        return baselines.measure(baselines.Peer, self._path())

    def beside_peer(self, work):
        """The machine's speed drifts, so the peer is measured just before and just after."""
        before, result, after = self.peer(), work(), self.peer()
        return result, baselines.Rates(*((one + other) / 2 for one, other in zip(before, after, strict=True)))

    def baselines(self):
        for name, kind in (("raw `sqlite3`", baselines.Limit), ("the peer", baselines.Peer)):
            rates = baselines.measure(kind, self._path())
            yield f"{name}: single and grouped commands, replayed events", " / ".join(f"{r:,.0f}" for r in rates), ""

    def throughput(self):
        home, file = self.filled(self.triggers)
        run, peer = self.beside_peer(lambda: timed(home, "run", file))
        events, rate, self.large = home.one("log", "--limit", 1)["position"], self.triggers / run.seconds, home
        yield "`run FILE`", f"{rate:,.0f} Triggers/s, {run.megabytes:.0f} MB", f"{rate / peer.grouped:.2f} x grouped"
        if (database := home.path / "mandated.db").exists():
            yield "disk for a Trigger", f"{database.stat().st_size / self.triggers / 1000:.2f} kB", ""
        for command in ("rebuild", "verify"):
            cost, peer = self.beside_peer(lambda command=command: timed(home, command))
            speed = events / cost.seconds
            yield (
                f"`{command}`",
                f"{speed:,.0f} events/s, {cost.megabytes:.0f} MB",
                f"{speed / peer.replay:.2f} x replay",
            )
        draft = home.write("draft.toml", 'mode = "auto"\n' + POLICY.replace('"timeout"', '"basket"'))
        simulated = self.triggers / timed(home, "policy", "simulate", draft).seconds
        yield "`policy simulate`", f"{simulated:,.0f} Triggers/s", f"{simulated / rate:.2f} x `run`"

    def both_databases(self):
        """A fifth of the log on PostgreSQL, against the same on SQLite."""
        lines = [line(number) for number in range(1, self.triggers // 5 + 1)]
        requests = [workloads.webhook(number) for number in range(1, 5_001)]

        def seconds(database):
            home = Mandated(self._path(), database() + INBOX, POLICY)
            commands = ("run", write_lines(home.folder / "in.jsonl", lines)), ("rebuild",), ("verify",)
            found = {f"`{command[0]}`": timed(home, *command).seconds for command in commands}
            with _for_webhooks(Mandated(self._path(), database() + workloads.GITHUB, POLICY)).serving() as served:
                return found | {"webhooks": asyncio.run(_post(served.url, requests))[0]}

        with PostgresServer(durable=True) as server:
            sqlite, postgres = seconds(str), seconds(lambda: f'database = "{server.create_database()}"\n')
        for name, taken in postgres.items():
            figure = f"{taken:.1f} s, against {sqlite[name]:.1f} s"
            yield f"{name} on PostgreSQL", figure, f"{sqlite[name] / taken:.2f} x SQLite's rate"

    def growth(self):
        """A tenth of the log against all of it, in turns."""
        small, file = self.filled(self.triggers // 10)
        timed(small, "run", file)
        homes, numbers = (small, self.large), count(self.triggers * 5, 5)

        def compared(name, seconds_on, rounds):
            little, much = map(median, zip(*([seconds_on(home) for home in homes] for _ in range(rounds)), strict=True))
            return name, f"{little * 1000:,.0f} ms, then {much * 1000:,.0f} ms", f"{much / little:.2f} x"

        for command in ("why", "ticket"):
            yield compared(f"`{command}`", lambda home, command=command: timed(home, command, "T-7").seconds, 7)
        yield compared("one more Trigger", lambda home: timed(home, "run", home.lines(line(next(numbers)))).seconds, 7)
        with ExitStack() as stack:
            clients = {}
            for home in homes:
                token = home("token", "create", "bench", "--role", "operator").out.strip()
                url, headers = stack.enter_context(home.serving()).url, {"authorization": f"Bearer {token}"}
                clients[home] = stack.enter_context(httpx.Client(base_url=url, headers=headers, trust_env=False))

            def load(path):
                return lambda home: clients[home].get(path).raise_for_status().elapsed.total_seconds()

            pages = [compared(f"the panel's page that slows most, `{path}`", load(path), 15) for path in PAGES]
        yield max(pages, key=lambda row: float(row[2].split()[0]))

    def webhooks(self):
        home = _for_webhooks(self.home(workloads.GITHUB))
        requests = [workloads.webhook(number) for number in range(1, 10_001)]
        with home.serving() as served:
            (seconds, waits), peer = self.beside_peer(lambda: asyncio.run(_post(served.url, requests)))
        assert len(home.rows("triggers")) == len(requests)
        rate, p99 = len(requests) / seconds, quantiles(waits, n=100)[98] * 1000
        yield (
            "signed webhooks, 16 connections",
            f"{rate:,.0f}/s, p99 {p99:.0f} ms",
            f"{rate / peer.single:.2f} x single",
        )

    def acknowledgement(self):
        return acknowledgement.measure(self.home)

    def counts(self):
        """In this process, so that start-up does not flatter the smaller count."""

        def one_thread(size):
            home = self.home()
            file = home.lines(*(line(number) | {"thread": 1} for number in range(5, size + 5)))
            return _seconds(lambda: home("run", file))

        def policy_change(size):
            home = self.home()
            home.run(*(line(number * 5) for number in range(size)))
            return _seconds(lambda: home.apply(POLICY.replace("alice", "carol"), "--json"))

        for name, seconds in (
            ("messages on one Thread", one_thread),
            ("live Tickets in a policy change", policy_change),
        ):
            few, many = min(map(seconds, [1_000] * 3)), min(map(seconds, [10_000] * 2))
            yield f"1,000 and 10,000 {name}", f"{few:.2f} s, then {many:.2f} s", f"{many / few:.1f} x"

    def audits(self):
        return audits.measure(self.large)

    def evidence(self):
        return evidence.measure(self.home(), self.triggers)

    def upgrade(self):
        return upgrade.measure(self._path(), self._new_database(), self.triggers)

    def imports(self):
        return imports.measure(self.home, self.triggers)

    def everything(self):
        def new_home(config):
            return Mandated(self._path(), self._new_database() + config, policy=None)

        return timing.measure(new_home, self._events // 5, self._cases)

    def start_up(self):
        return start_up.measure(self.home())

    def recording(self):
        return transcripts.recording(self.home)

    def long_transcript(self):
        return transcripts.long_transcript(self.home)

    def places(self):
        return places.measure(self.home, self.triggers // 10)

    def large_repository(self):
        for attributes in ("", "* text=auto\n*.sh text eol=lf\n"):
            yield from large_repository.start(self.home, self._path(), attributes)
        yield from large_repository.setup(self.home, self._path())

    def turn_start(self):
        home = self.home(INBOX + '[executor]\nkind = "command"\ncommand = ["true"]\nsandbox = "none"\n')
        home.run(*(line(number * 5) for number in range(1_000)))
        assert len(home.rows("tickets", "--phase", "idle")) == 1_000
        repository, git = self._path(), ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost"]
        subprocess.run([*git, "init", "--quiet", repository], check=True)
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", "Begin"], cwd=repository, check=True)
        head, numbers = (home.path / "mandated.toml").read_text().partition("[sources")[0], count(1_001)
        for name, source in (("an empty directory", ""), ("a first clone", f'repository = "{repository}"\n')):
            home.configure(head + INBOX + source + '[executor]\nkind = "command"\ncommand = ["date", "+began %s.%N"]\n')
            with home.serving():
                waits = [_accept_to_start(home, f"T-{next(numbers)}") for _ in range(15)]
            yield f"from `accept` to the sandboxed process, with {name}", f"{median(waits):.3f} s", ""


def _for_webhooks(home):
    home.env |= {"SECRET": workloads.SECRET}
    home.apply(POLICY + 'sources.gh.allow = ["alice"]')
    return home


def _seconds(work):
    start = perf_counter()
    work()
    return perf_counter() - start


def _accept_to_start(home, id):
    home.ingest(message(id, id, "alice", "@agent fix this"))
    sleep(0.8)  # Asking would take a core from what is being timed.
    eventually(lambda: home.phase(id) == "idle")
    ticket = home.ticket(id)
    began = re.search(r"began (\d+\.\d+)", home.transcript(id))
    return float(began[1]) - datetime.fromisoformat(ticket["accepted_at"]).timestamp()


async def _post(url, requests):
    """Raw sockets, since an HTTP client would cost more than the service."""
    pending, waits = iter(requests), []

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        for request in pending:
            sent = perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            waits.append(perf_counter() - sent)
            assert json.loads(body)["stored"] == 1, body
        writer.close()

    start = perf_counter()
    await asyncio.gather(*(connection() for _ in range(16)))
    return perf_counter() - start, waits
