"""Builds the briefing: everything that an agent is told at the start of a turn."""

from collections.abc import Mapping, Sequence

from eventlog.arrivals import Arrival
from eventlog.events import CallRefused
from eventlog.policy import policy_hash
from executors.kinds import ExecutorSettings
from executors.port import Briefing
from mandated.assessment.prompts import Prompts
from mandated.engine.authority.places import settings_for
from mandated.engine.state import current_policy
from mandated.engine.work.replies import earlier_answers
from mandated.engine.work.visibility import as_seen, history, readable_backstory, text_of
from mandated.queries.answers import Json, as_dict, view_of
from mandated.queries.ticket import input_views, report_views
from mandated.queries.tickets import MandateView
from mandated.queries.triggers import trigger_view
from mandated.service.transaction import Transaction
from projections.records import RunningTurn, Thread, Ticket
from projections.snapshot import Snapshot


def executor_prompt(
    state: Snapshot, ticket: Ticket | None, settings: ExecutorSettings | None, *, has_repository: bool
) -> str:
    """Without a Ticket, the prompt for an explicit request."""
    policy, mandate = current_policy(state), ticket.mandate if ticket else None
    return Prompts(state.saved_prompts()).executor(
        settings_for(state, policy, state.triggers[mandate.trigger]).policy if mandate else policy,
        state.global_state.policy or policy_hash(policy),
        ticket=ticket.id if ticket else "T-0",
        strength=mandate.strength if mandate else "explicit",
        rules={name: state.policy(mandate.policy).rules[name] for name in mandate.rules} if mandate else {},
        has_repository=has_repository,
        tools="mcp" if settings and settings.kind == "acp" else "stdout",
    )


def brief(
    state: Transaction,
    ticket: Ticket,
    turn: RunningTurn,
    prompt: str,
    refusals: Sequence[int],
    backstory: Mapping[str, Sequence[Arrival]],
) -> Briefing:
    request = state.triggers[ticket.mandate.trigger]
    inputs = input_views(state, [state.inputs[id] for id in turn.inputs])
    for input in inputs:
        if input.trigger:
            input.text = as_seen(state.triggers[input.trigger], input.text)
    included = {request.key, *(input.trigger for input in inputs)}
    earlier: list[Json] = []
    omitted = 0
    for name in ticket.threads:
        messages, left_out = thread_messages(state, ticket, state.thread(name), backstory.get(name, ()))
        earlier += [message for message in messages if message["key"] not in included]
        omitted += left_out
    red = {each.key for found in backstory.values() for each in found if each.scope == "ci"}
    return Briefing(
        ticket=ticket.id,
        assignment=turn.assignment,
        mandate=as_dict(view_of(state.mandate(ticket), MandateView, withdrawn=ticket.withdrawn)),
        prompt=prompt,
        request=as_dict(trigger_view(request, text_of(state, request))),
        note=state.text(ticket.note) if ticket.note else None,
        history=earlier,
        history_omitted=omitted,
        inputs=list(map(as_dict, inputs)),
        refused=[
            {"call": state.text(event.call.id), "cause": state.text(event.cause.id)}
            for event in map(state.event, refusals)
            if isinstance(event, CallRefused)
        ],
        reports=list(map(as_dict, report_views(state, [state.log.read(position) for position in ticket.reports]))),
        answered=[{"trigger": key, "text": text} for key, text in earlier_answers(state, ticket)],
        failing_checks=[message["key"] for message in earlier if message["key"] in red],
    )


def thread_messages(
    state: Transaction, ticket: Ticket, thread: Thread, backstory: Sequence[Arrival]
) -> tuple[list[Json], int]:
    """What the Ticket may read there, and the number of older messages that are left out."""
    logged, omitted = history(state, ticket, thread)
    state.prefetch_texts(trigger.text for trigger in logged)
    messages = [(trigger, state.text(trigger.text)) for trigger in logged]
    if found := readable_backstory(state, ticket, thread, backstory):
        # If the agent may read the current version of the opening post, leave out the log's copy.
        current = {trigger.key for trigger, _ in found}
        messages = [message for message in messages if message[0].key not in current]
        messages = sorted(found + messages, key=lambda message: message[0].sent_at)
    return [as_dict(trigger_view(trigger, as_seen(trigger, text))) for trigger, text in messages], omitted
