"""Runs one turn of an ACP agent: start it, resume or create its session, send the prompt, and shut it down."""

from contextlib import suppress
from typing import Any, Final, cast

import acp
import anyio
from acp.client import ClientSideConnection as Connection
from acp.schema import (
    AgentCapabilities,
    AllowedOutcome,
    DeniedOutcome,
    McpServerStdio,
    PermissionOption,
    RequestPermissionResponse,
    TextContentBlock,
)

from eventlog.events import Agent
from executors.agents.acp import tools
from executors.agents.acp.prompt import build_prompt, image_blocks
from executors.agents.acp.transport import PipeTransport
from executors.agents.acp.updates import UpdateWriter
from executors.agents.turn_context import TurnContext, UsageRecorder
from executors.sandbox.processes import NotStarted
from executors.sandbox.transcript import TurnFailed
from executors.sandbox.workspace import SavedSession

_STARTUP_SECONDS: Final = 120
_SHUTDOWN_SECONDS: Final = 2
# After this many, the saved conversation may itself be why the agent fails, so a new one is started.
_MAX_UNFINISHED_TURNS: Final = 2
# A reply that does not fit the protocol raises ValueError.
_BAD_REPLY: Final = (acp.RequestError, ValueError)


class _AcpClient:
    """Offers the agent no file access and no terminal, so all that it does happens inside the sandbox."""

    async def request_permission(self, options: list[PermissionOption], **_: Any) -> RequestPermissionResponse:
        # Nobody is there to ask, so allow it. The sandbox limits what the agent can do.
        for kind in ("allow_once", "allow_always"):
            for option in options:
                if option.kind == kind:
                    allowed = AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return RequestPermissionResponse(outcome=allowed)
        return RequestPermissionResponse(outcome=DeniedOutcome(outcome="cancelled"))


class _ResumeFailed(Exception):
    """The agent exited or hung while loading the earlier conversation."""


async def drive(context: TurnContext) -> None:
    try:
        await _run_agent(context)
    except* _ResumeFailed:
        context.workspace.conversation.path.unlink()
        await _run_agent(context)


async def _run_agent(context: TurnContext) -> None:
    async with tools.serve_tools(context) as server, context.start_agent() as agent, anyio.create_task_group() as tasks:
        transport = PipeTransport(agent, context.transcript)
        tasks.start_soon(transport.listen)
        tasks.start_soon(context.transcript.copy, agent.stderr)
        connection = Connection(cast(acp.Client, _AcpClient()), transport)
        try:
            conversation, continuing, offers = await _open_session(connection, context, server)
            context.workspace.conversation.write(SavedSession(conversation.session, conversation.unfinished_turns + 1))
            # With a configured model, the proxy sees which one the agent really asks.
            if transport.model and not context.sandbox.settings.model:
                await context.host.identify(Agent(models=(transport.model,)))
            message: list[Any] = [TextContentBlock(type="text", text=build_prompt(context.turn, continuing=continuing))]
            if offers and offers.prompt_capabilities and offers.prompt_capabilities.image:
                message += image_blocks(context.turn, continuing=continuing)
            await _prompt(connection, transport, context, conversation.session, message)
            context.workspace.conversation.write(SavedSession(conversation.session))
        finally:
            # Closing its standard input tells the agent to save the conversation and exit.
            with anyio.move_on_after(_SHUTDOWN_SECONDS, shield=True):
                await connection.close()
                await agent.wait()
        tasks.cancel_scope.cancel()


async def _open_session(
    connection: Connection, context: TurnContext, server: McpServerStdio
) -> tuple[SavedSession, bool, AgentCapabilities | None]:
    """Return the session, whether it was resumed from an earlier turn, and what the agent can do."""
    directory = str(context.sandbox.inside(context.workspace.work))
    continuing = False
    try:
        with anyio.fail_after(_STARTUP_SECONDS):
            hello = await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
            if info := hello.agent_info:
                await context.host.identify(Agent(name=info.name, version=info.version))
            earlier = context.workspace.conversation.read()
            if earlier and earlier.unfinished_turns < _MAX_UNFINISHED_TURNS:
                continuing = True
                try:
                    if await _resume(connection, hello.agent_capabilities, earlier.session, directory, server):
                        return earlier, True, hello.agent_capabilities
                except _BAD_REPLY as error:
                    context.transcript.note(f"could not continue the conversation: {_explain(error)}")
            continuing = False
            context.transcript.note("a new conversation begins")
            session = await connection.new_session(cwd=directory, mcp_servers=[server])
            return SavedSession(session.session_id), False, hello.agent_capabilities
    except TimeoutError:
        problem = f"it gave no answer in {_STARTUP_SECONDS} seconds"
    except ConnectionError:
        problem = "it exited"
    except _BAD_REPLY as error:
        problem = _explain(error)[:500]
    if continuing:
        context.transcript.note(f"could not continue the conversation: {problem}")
        raise _ResumeFailed
    raise NotStarted(f"the agent did not start an ACP session ({problem}); see {context.transcript.command}")


async def _resume(
    connection: Connection, offers: AgentCapabilities | None, session: str, cwd: str, server: McpServerStdio
) -> bool:
    if offers and offers.session_capabilities and offers.session_capabilities.resume is not None:
        await connection.resume_session(session_id=session, cwd=cwd, mcp_servers=[server])
    elif offers and offers.load_session:
        await connection.load_session(session_id=session, cwd=cwd, mcp_servers=[server])
    else:
        return False
    return True


async def _prompt(
    connection: Connection, transport: PipeTransport, context: TurnContext, session: str, message: list[Any]
) -> None:
    transport.updates = UpdateWriter(context.transcript)
    try:
        answer = await connection.prompt(session_id=session, prompt=message)
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(_SHUTDOWN_SECONDS, shield=True), suppress(ConnectionError):
            await connection.cancel(session_id=session)
        raise
    except ConnectionError:
        raise TurnFailed("the agent exited in the middle of its turn") from None
    except _BAD_REPLY as error:
        context.transcript.note(_explain(error))
        raise TurnFailed("the agent ended its turn with an error") from None
    finally:
        transport.updates.flush()
    # With a configured model, the proxy has counted the tokens already.
    if not context.sandbox.settings.model:
        await UsageRecorder(context.host).record(transport.tokens, transport.output_tokens)
    if answer.stop_reason != "end_turn":
        raise TurnFailed(f"the agent stopped early ({answer.stop_reason})")


def _explain(error: Exception) -> str:
    return f"{error}: {error.data}" if isinstance(error, acp.RequestError) and error.data else str(error)
