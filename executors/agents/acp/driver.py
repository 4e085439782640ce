"""One turn with an ACP agent: start it, continue or begin the conversation, prompt it, and let it go."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final, cast

import acp
import anyio
from acp.client import ClientSideConnection
from acp.schema import (
    AgentCapabilities,
    AllowedOutcome,
    DeniedOutcome,
    McpServerStdio,
    PermissionOption,
    RequestPermissionResponse,
    TextContentBlock,
)

from executors.agents.acp import tools
from executors.agents.acp.prompt import compose
from executors.agents.acp.transport import Wire
from executors.agents.acp.updates import Narration
from executors.agents.turn_context import Stage, spend
from executors.sandbox.processes import Child, NotStarted
from executors.sandbox.transcript import TurnFailed
from executors.sandbox.workspace import Conversation

_GREETING_SECONDS: Final = 120
_PARTING_SECONDS: Final = 2
# After this many, the conversation itself may be what the agent fails on.
_MAX_UNFINISHED_TURNS: Final = 2
# A reply that does not fit the protocol raises ValueError.
_BAD_REPLY: Final = (acp.RequestError, ValueError)


class _Client:
    """Offers the agent no files and no terminal: whatever it does, it does in its own process, in the sandbox."""

    async def request_permission(self, options: list[PermissionOption], **_: Any) -> RequestPermissionResponse:
        # Nobody is there to ask, and the sandbox is the limit.
        for kind in ("allow_once", "allow_always"):
            for option in options:
                if option.kind == kind:
                    return RequestPermissionResponse(
                        outcome=AllowedOutcome(outcome="selected", option_id=option.option_id)
                    )
        return RequestPermissionResponse(outcome=DeniedOutcome(outcome="cancelled"))


class _CannotContinue(Exception):
    """The agent exited or hung over the earlier conversation."""


async def drive(stage: Stage) -> None:
    try:
        await _converse(stage)
    except* _CannotContinue:
        stage.workspace.conversation.path.unlink()
        await _converse(stage)


async def _converse(stage: Stage) -> None:
    async with tools.offered(stage) as server, stage.start_agent() as agent, anyio.create_task_group() as tasks:
        wire = Wire(agent, stage.transcript)
        tasks.start_soon(wire.listen)
        tasks.start_soon(stage.transcript.copy, agent.stderr)
        async with _connected(wire, agent) as connection:
            conversation, continuing = await _greet(connection, stage, server)
            stage.workspace.conversation.write(Conversation(conversation.session, conversation.unfinished_turns + 1))
            await _prompt(connection, wire, stage, conversation.session, compose(stage.turn, continuing=continuing))
            stage.workspace.conversation.write(Conversation(conversation.session))
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def _connected(wire: Wire, agent: Child) -> AsyncIterator[ClientSideConnection]:
    connection = ClientSideConnection(cast(acp.Client, _Client()), wire)
    try:
        yield connection
    finally:
        # The end of its input tells the agent to save the conversation and exit.
        with anyio.move_on_after(_PARTING_SECONDS, shield=True):
            await connection.close()
            await agent.wait()


async def _greet(connection: ClientSideConnection, stage: Stage, server: McpServerStdio) -> tuple[Conversation, bool]:
    """The conversation, and whether it is an earlier turn's."""
    directory = str(stage.sandbox.inside(stage.workspace.work))
    continuing = False
    try:
        with anyio.fail_after(_GREETING_SECONDS):
            hello = await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
            earlier = stage.workspace.conversation.read()
            if earlier and earlier.unfinished_turns < _MAX_UNFINISHED_TURNS:
                continuing = True
                try:
                    if await _continue(connection, hello.agent_capabilities, earlier.session, directory, server):
                        return earlier, True
                except _BAD_REPLY as error:
                    stage.transcript.note(f"could not continue the conversation: {_explain(error)}")
            continuing = False
            stage.transcript.note("a new conversation begins")
            return Conversation((await connection.new_session(cwd=directory, mcp_servers=[server])).session_id), False
    except TimeoutError:
        problem = f"it gave no answer in {_GREETING_SECONDS} seconds"
    except ConnectionError:
        problem = "it exited"
    except _BAD_REPLY as error:
        problem = _explain(error)[:500]
    if continuing:
        stage.transcript.note(f"could not continue the conversation: {problem}")
        raise _CannotContinue
    raise NotStarted(f"the agent began no ACP session ({problem}); see {stage.transcript.path}")


async def _continue(
    connection: ClientSideConnection, able: AgentCapabilities | None, session: str, cwd: str, server: McpServerStdio
) -> bool:
    if able and able.session_capabilities and able.session_capabilities.resume is not None:
        await connection.resume_session(session_id=session, cwd=cwd, mcp_servers=[server])
    elif able and able.load_session:
        await connection.load_session(session_id=session, cwd=cwd, mcp_servers=[server])
    else:
        return False
    return True


async def _prompt(connection: ClientSideConnection, wire: Wire, stage: Stage, session: str, message: str) -> None:
    wire.narration = Narration(stage.transcript)
    try:
        answer = await connection.prompt(session_id=session, prompt=[TextContentBlock(type="text", text=message)])
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(_PARTING_SECONDS, shield=True), suppress(ConnectionError):
            await connection.cancel(session_id=session)
        raise
    except ConnectionError:
        raise TurnFailed("the agent exited in the middle of its turn") from None
    except _BAD_REPLY as error:
        stage.transcript.note(_explain(error))
        raise TurnFailed("the agent ended its turn with an error") from None
    finally:
        wire.narration.flush()
    if not stage.metered:
        await spend(stage.host, wire.tokens)
    if answer.stop_reason != "end_turn":
        raise TurnFailed(f"the agent stopped early ({answer.stop_reason})")


def _explain(error: Exception) -> str:
    return f"{error}: {error.data}" if isinstance(error, acp.RequestError) and error.data else str(error)
