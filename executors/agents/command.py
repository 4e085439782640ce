"""Drives an agent that reads one JSON object and prints its calls as lines of JSON."""

import re
from typing import Final

import anyio
import msgspec

from executors.agents.turn_context import Stage
from executors.port import Refusal
from executors.sandbox.transcript import TurnFailed, Unreadable

# Of a line that is too long, only the beginning is known, and `tool` may come last.
_REPORT: Final = re.compile(rb'"tool"\s*:\s*"report"|"(?:summary|pull_request)"\s*:')


async def drive(stage: Stage) -> None:
    lost = None
    async with stage.start_agent() as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.feed, msgspec.json.encode(stage.turn.briefing) + b"\n")
            tasks.start_soon(stage.transcript.copy, agent.stderr)
            async for call in stage.transcript.sift(agent.stdout, "tool"):
                if isinstance(call, Unreadable):
                    lost = call.cause if call.line.lstrip().startswith(b"{") and _REPORT.search(call.line) else lost
                    continue
                lost = None if call["tool"] == "report" else lost
                stage.transcript.write(msgspec.json.encode(call).decode())
                stage.calls.take()
                try:
                    await stage.host.call(call)
                except Refusal as refusal:
                    stage.transcript.note(f"refused: {refusal}")
        if status := await agent.wait():
            raise TurnFailed(f"the agent exited with status {status}")
    # The agent takes its Report for delivered, and no turn would come in which to tell it otherwise.
    if lost:
        raise TurnFailed(f"the agent's last Report could not be read: {lost}")
