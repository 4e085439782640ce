"""A role's system prompt, for people to read."""

from typing import Literal

from eventlog.policy import policy_hash
from mandated.audit.shapes import Json
from mandated.audit.snapshot import Snapshot
from mandated.engine.commands import ticket_named
from mandated.runtime.briefing import executor_prompt
from mandated.runtime.installation import Installation
from mandated.runtime.repositories import destination_of


def system_prompt(
    state: Snapshot, installation: Installation, role: Literal["router", "executor"], ticket: str | None
) -> Json:
    """Without a Ticket, the executor's is that of an explicit request with a repository."""
    executor = installation.config.executor
    tools: Literal["mcp", "stdout"] = "mcp" if executor and executor.kind == "acp" else "stdout"
    prompts, policy = state.prompts_in_force(), state.policy(state.ledger.policy)
    version = state.ledger.policy or policy_hash(policy)
    if role == "router":
        text = prompts.router(policy, version)
    elif ticket:
        its = ticket_named(state, ticket)
        destination = destination_of(installation, its, state.triggers[its.mandate.trigger])
        text = executor_prompt(state, its, has_repository=bool(destination.url or destination.forge), tools=tools)
    else:
        text = prompts.executor(
            policy, version, ticket="T-0", strength="explicit", rules={}, has_repository=True, tools=tools
        )
    return {"role": role, "policy": version, "revisions": prompts.revisions, "prompt": text}
