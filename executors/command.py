"""Drives an agent that reads one JSON object and prints its calls as lines of JSON."""

import re
from typing import Any, Final

import anyio
import msgspec

from eventlog.untrusted import BadInput, parse
from executors.port import Refusal
from executors.stage import Stage
from executors.transcript import TurnFailed

_POSSIBLE_CALL: Final = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*+(\{.*"tool".*)\n?', re.MULTILINE)
_OBJECT: Final = msgspec.json.Decoder(dict[str, Any])


async def drive(stage: Stage) -> None:
    async with stage.start_agent() as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.feed, msgspec.json.encode(stage.turn.briefing) + b"\n")
            tasks.start_soon(stage.transcript.copy, agent.stderr)
            async for block in stage.transcript.lines(agent.stdout):
                await _take(block, stage)
        if status := await agent.wait():
            raise TurnFailed(f"the agent exited with status {status}")


async def _take(block: bytes, stage: Stage) -> None:
    written = 0
    for line in _POSSIBLE_CALL.finditer(block):
        stage.transcript.write(block[written : line.end()].decode(errors="replace"))
        written = line.end()
        try:
            call = parse(line[1], _OBJECT)
        except BadInput as error:
            stage.transcript.note(f"not a call: {error}")
            continue
        if "tool" in call:
            stage.count_call()
            try:
                await stage.host.call(call)
            except Refusal as refusal:
                stage.transcript.note(f"refused: {refusal}")
    if written < len(block):
        stage.transcript.write(block[written:].decode(errors="replace"))
