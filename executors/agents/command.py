"""Drives an agent that reads one JSON object and prints its calls as lines of JSON."""

import re
from contextlib import suppress
from typing import Final

import anyio
import msgspec

from executors.agents.turn_context import TurnContext
from executors.port import Refusal
from executors.sandbox.transcript import TurnFailed, UnreadableLine

# Only the start of an overlong line is known, and `tool` may be its last key.
_REPORT: Final = re.compile(rb'"tool"\s*:\s*"report"|"(?:summary|pull_request)"\s*:')


async def drive(context: TurnContext) -> None:
    report_error = None
    async with context.start_agent() as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.feed, msgspec.json.encode(context.turn.briefing) + b"\n")
            tasks.start_soon(context.transcript.copy, agent.stderr)
            async for call in context.transcript.json_lines(agent.stdout, "tool"):
                if isinstance(call, UnreadableLine):
                    if call.line.lstrip().startswith(b"{") and _REPORT.search(call.line):
                        report_error = call.cause
                    continue
                report_error = None if call["tool"] == "report" else report_error
                with suppress(Refusal), context.transcript.host_call(call):
                    context.calls.count()
                    await context.call_host(call)
        if status := await agent.wait():
            raise TurnFailed(f"the agent exited with status {status}")
    # The agent believes that its Report was delivered, and there is no next turn in which to correct it.
    if report_error:
        raise TurnFailed(f"the agent's last Report could not be read: {report_error}")
