"""What recording costs a turn, and what a long record costs the commands that do not show it."""

import json
import sys
from contextlib import ExitStack, nullcontext
from datetime import datetime
from itertools import count
from pathlib import Path
from statistics import median
from unittest import mock

from tests.benchmarks.workloads import timed
from tests.support.home import INBOX, message

_AGENT = Path(__file__).parents[1] / "fakes/acp_agent.py"


def _home(new_home, *traits):
    command = json.dumps([sys.executable, "-IS", str(_AGENT), *traits])
    return new_home(f'{INBOX}[executor]\nkind = "acp"\nsandbox = "none"\ncommand = {command}\n')


def _ignore(writer, update):
    """Cheaper than a mock, which would flatter the result."""


def recording(new_home):
    """Each call starts a shell that prints one line, which is about the least that a real call does."""
    home, numbers = _home(new_home, "1000", "really"), count(1)

    def turn_seconds(*, records):
        number = next(numbers)
        with ExitStack() as stack:
            if not records:
                stack.enter_context(mock.patch("executors.agents.acp.updates.UpdateWriter.add", _ignore))
                stack.enter_context(mock.patch("mandated.service.effects.turns.recording", return_value=nullcontext()))
            home.run(message(number, number, "alice", "@agent run the tests"))
        assert len(home.one("transcript", f"T-{number}")["tool_calls"]) == 1000 * records
        turn = home.rows("log", "--subject", f"T-{number}", "--type", "turn")
        start, end = (datetime.fromisoformat(event["at"]) for event in turn)
        return (end - start).total_seconds()

    rounds = [(turn_seconds(records=False), turn_seconds(records=True)) for _ in range(8)][1:]
    bare, recorded = map(median, zip(*rounds, strict=True))
    name = "a turn with 1,000 tool calls, without and with recording"
    yield name, f"{bare:.2f} s, then {recorded:.2f} s", f"{recorded / bare:.3f} x"


def long_transcript(new_home):
    homes = [_home(new_home, calls) for calls in ("0", "100000")]
    for home in homes:
        home.run(message(1, 1, "alice", "@agent run the tests"))
    assert len(homes[1].one("transcript", "T-1")["tool_calls"]) == 100_000
    for command in (("why", "T-1"), ("ticket", "T-1"), ("rebuild",)):
        rounds = [[timed(home, *command).seconds for home in homes] for _ in range(5)]
        none, many = map(median, zip(*rounds, strict=True))
        name = f"`{command[0]}` with no and with 100,000 tool calls"
        yield name, f"{none * 1000:,.0f} ms, then {many * 1000:,.0f} ms", f"{many / none:.2f} x"
