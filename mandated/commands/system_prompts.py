"""Renders the router's or the Executor's system prompt, for `prompt render`."""

from typing import Literal

from eventlog.policy import policy_hash
from mandated.assessment.prompts import Prompts
from mandated.engine.commands import ticket_named
from mandated.engine.state import current_policy
from mandated.home.installation import Installation
from mandated.home.repositories import destination_of
from mandated.queries.answers import Json
from mandated.service.briefing import executor_prompt
from projections.snapshot import Snapshot


def system_prompt(
    state: Snapshot, installation: Installation, role: Literal["router", "executor"], ticket: str | None
) -> Json:
    """Without a Ticket, the executor's is that of an explicit request with a repository."""
    prompts, policy = Prompts(state.saved_prompts()), current_policy(state)
    version = state.global_state.policy or policy_hash(policy)
    if role == "router":
        text = prompts.router(policy, version)
    elif ticket:
        found = ticket_named(state, ticket)
        destination = destination_of(installation, found, state.triggers[found.mandate.trigger])
        has_repository = bool(destination.url or destination.forge)
        settings = installation.config.all_executors.get(found.executor)
        text = executor_prompt(state, found, settings, has_repository=has_repository)
    else:
        text = executor_prompt(state, None, installation.config.executor, has_repository=True)
    return {"role": role, "policy": version, "revisions": prompts.revisions, "prompt": text}
