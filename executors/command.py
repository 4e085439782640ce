"""Drives an agent that reads one JSON object and prints its calls as lines of JSON."""

import anyio
import msgspec

from executors.port import Refusal
from executors.stage import Stage
from executors.transcript import TurnFailed


async def drive(stage: Stage) -> None:
    async with stage.start_agent() as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.feed, msgspec.json.encode(stage.turn.briefing) + b"\n")
            tasks.start_soon(stage.transcript.copy, agent.stderr)
            async for call in stage.transcript.sift(agent.stdout, "tool"):
                stage.transcript.write(msgspec.json.encode(call).decode())
                stage.calls.take()
                try:
                    await stage.host.call(call)
                except Refusal as refusal:
                    stage.transcript.note(f"refused: {refusal}")
        if status := await agent.wait():
            raise TurnFailed(f"the agent exited with status {status}")
