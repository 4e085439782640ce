"""Renders the router's or the Executor's system prompt, for `prompt render`."""

from typing import Literal

from eventlog.places import settings_at
from eventlog.policy import policy_hash
from eventlog.untrusted import BadInput
from mandated.assessment.prompts import Prompts
from mandated.commands.explaining import place_named
from mandated.engine.authority.places import policy_name
from mandated.engine.commands import ticket_named
from mandated.engine.state import current_policy
from mandated.home.installation import Installation
from mandated.home.repositories import destination_of
from mandated.queries.answers import Json
from mandated.service.briefing import executor_prompt
from projections.snapshot import Snapshot


def system_prompt(
    state: Snapshot,
    installation: Installation,
    role: Literal["router", "executor"],
    ticket: str | None,
    place: str | None = None,
) -> Json:
    """Without a place, the router's has every rule. Without a Ticket, the executor's is that of an explicit request."""
    if place and role == "executor":
        raise BadInput("the executor's prompt has the place of its Ticket, so name that instead")
    prompts, policy = Prompts(state.saved_prompts()), current_policy(state)
    version = state.global_state.policy or policy_hash(policy)
    if role == "router":
        there = settings_at(policy, policy_name(state, place_named(state, installation, place))) if place else None
        text = prompts.router(there.policy if there else policy, version)
    elif ticket:
        found = ticket_named(state, ticket)
        destination = destination_of(installation, state, found)
        has_repository = bool(destination.url or destination.forge)
        settings = installation.config.all_executors.get(found.executor)
        text = executor_prompt(state, found, settings, has_repository=has_repository)
    else:
        text = executor_prompt(state, None, installation.config.executor, has_repository=True)
    return {"role": role, "policy": version, "revisions": prompts.revisions, "prompt": text}
