"""Every command, route and page on two logs, one of which is ten times as long.

It counts processor time, without Python's start.
"""

import ctypes
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from pkgutil import walk_packages
from typing import NamedTuple

import httpx

import mandated
from tests.benchmarks.everything import cases, company
from tests.benchmarks.everything.command import run_command
from tests.benchmarks.workloads import Cost

_ROUNDS = 3
_ENOUGH_SECONDS = 0.4
_NOISE_SECONDS = 0.01
_SHOWN = 15


class Timing(NamedTuple):
    name: str
    small: Cost
    large: Cost

    @property
    def growth(self):
        return max(self.large.seconds, _NOISE_SECONDS) / max(self.small.seconds, _NOISE_SECONDS)

    def row(self, title):
        figure = f"{self.small.seconds * 1000:,.0f} ms, then {self.large.seconds * 1000:,.0f} ms"
        return f"{title}: `{self.name}`", f"{figure} and {self.large.megabytes:.0f} MB", f"{self.growth:.1f} x"


def _best(once):
    costs = [once()]
    while len(costs) < _ROUNDS and sum(cost.seconds for cost in costs) < _ENOUGH_SECONDS:
        costs.append(once())
    return min(costs)


def _commands(home, examples, commands):
    """Each runs in a copy of a process that has imported the whole product, so it has its own peak of memory."""
    context = multiprocessing.get_context("forkserver")
    modules = [each.name for each in walk_packages(mandated.__path__, "mandated.") if "__main__" not in each.name]
    context.set_forkserver_preload([*modules, "rich.table", "rich.console", "filelock"])

    def once(words):
        with ProcessPoolExecutor(1, context) as process:
            return Cost(*process.submit(run_command, ["--home", str(home.path), *examples.fill(words)]).result())

    return {f"mandated {' '.join(words)}": _best(partial(once, words)) for words in commands}


def _used_by(process):
    """Its processor time and its peak of memory so far."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return Cost(time.clock_gettime(clock.value), int(peak) / 1024)


def _routes(home, examples, requests):
    headers = {"authorization": f"Bearer {examples.operators_token}"}
    with (
        home.serving() as served,
        httpx.Client(base_url=served.url, headers=headers, trust_env=False, timeout=None) as client,
    ):

        def once(route, fields):
            given = {name: examples.fill(value) for name, value in fields.items()}
            path = re.sub(r"\{(\w+)(:path)?\}", lambda name: str(given.pop(name[1])), route.path)
            before = _used_by(served.process)
            response = client.request(route.method, path, **{"params" if route.method == "GET" else "json": given})
            assert response.is_success, (path, fields, response.text[:2000])
            after = _used_by(served.process)
            return Cost(after.seconds - before.seconds, after.megabytes)

        costs = {"mandated serve, with its start": _used_by(served.process)}
        return costs | {_name(route, fields): _best(partial(once, route, fields)) for route, fields in requests}


def _name(route, fields):
    return " ".join([route.method, route.path, *(f"{name}={value}" for name, value in fields.items())])


def costs_on(home, wanted=""):
    """By name, for the cases that match the pattern. Those that write come last."""
    examples = cases.Examples(home)
    reading, writing = (
        [words for words in commands if re.search(wanted, f"mandated {' '.join(words)}")]
        for commands in (cases.reading_commands(), cases.writing_commands())
    )
    requests = [each for each in cases.requests() if re.search(wanted, _name(*each))]
    return _commands(home, examples, reading) | _routes(home, examples, requests) | _commands(home, examples, writing)


def measure(new_home, size, wanted=""):
    small, large = (costs_on(company.fill(new_home, events), wanted) for events in (size // 10, size))
    timings = [Timing(name, small[name], large[name]) for name in small]
    flat = sum(each.growth < 2 for each in timings)
    yield (
        f"{len(timings)} cases on about {size // 10:,} and {size:,} events",
        f"{flat} grow less than twofold",
        "",
    )
    for title, key in (("slowest", lambda each: each.large.seconds), ("grows most", lambda each: each.growth)):
        yield from (each.row(title) for each in sorted(timings, key=key, reverse=True)[:_SHOWN])
    yield max(timings, key=lambda each: each.large.megabytes).row("most memory")
    yield from ((f"not timed: `{name}`", why, "") for name, why in cases.NOT_TIMED.items())
