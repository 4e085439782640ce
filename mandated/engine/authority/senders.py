"""What a sender may do: whether the policy lists them, and whether they may direct or resume a Ticket."""

from typing import Final

from eventlog.events import GateInputs, Mandate, NameBound
from eventlog.policy import Policy, as_listed, fold_case
from eventlog.vocabulary import ListName, SenderKind, Strength
from mandated.engine.authority.gate import ROW_BY_NAME, gate, strength_given
from mandated.engine.state import Bindings, Events, Projected
from projections.records import Ticket, Trigger, binding_key

LIST_OF: Final[dict[SenderKind, ListName]] = {"person": "allow", "bot": "bots"}


def list_entry(policy: Policy, trigger: Trigger) -> tuple[str, ListName, str] | None:
    """The list that has the sender's name. Only `bots` counts for a bot, and only `allow` for a person."""
    source, list = policy.sources.get(trigger.source), LIST_OF.get(trigger.sender_kind)
    if source is None or list is None or trigger.sender is None:
        return None
    name = as_listed(trigger.sender, list)
    return (trigger.source, list, name) if name in getattr(source, list) else None


def bind_name(state: Projected, policy: Policy, trigger: Trigger) -> Events:
    """Tie a listed name to the first account that uses it, so that nobody else can take the name over."""
    if trigger.backfilled or not trigger.sender_id:
        return
    if (entry := list_entry(policy, trigger)) and not state.bindings.get(binding_key(*entry)):
        source, list, name = entry
        yield NameBound(trigger=trigger.key, source=source, list=list, name=name, account=trigger.sender_id)


def is_listed(state: Bindings, policy: Policy, trigger: Trigger) -> bool:
    entry = list_entry(policy, trigger)
    if entry is None:
        return False
    binding = state.bindings.get(binding_key(*entry))
    if binding is None:
        return True
    # A message that came before the binding gets the same answer, whenever it is judged.
    return trigger.sender_id == binding.account or (trigger.sender_id is None and trigger.position < binding.since)


def is_stranger(state: Bindings, policy: Policy, trigger: Trigger) -> bool:
    return trigger.sender_kind != "ci" and not is_listed(state, policy, trigger)


def gate_inputs(state: Projected, policy: Policy, trigger: Trigger) -> GateInputs:
    has_tickets = newest_stopped = False
    if not trigger.backfilled:
        thread = state.thread(trigger.thread)
        has_tickets = thread.owned_since is not None and thread.owned_since < trigger.position
        newest_stopped = has_tickets and bool(thread.owners) and state.tickets[thread.owners[-1]].outcome == "stopped"
    return GateInputs(
        source=trigger.source,
        scope=trigger.scope,
        sender_kind=trigger.sender_kind,
        listed=is_listed(state, policy, trigger),
        addressed=trigger.addressed is not None,
        stop=trigger.stop,
        has_tickets=has_tickets,
        newest_stopped=newest_stopped,
        backfilled=trigger.backfilled,
        public=trigger.public,
    )


def strength_at_gate(state: Projected, policy: Policy, trigger: Trigger) -> Strength | None:
    return gate(gate_inputs(state, policy, trigger), policy).strength


def basis_holds(state: Projected, policy: Policy, mandate: Mandate) -> bool:
    """Whether this policy would still admit the Mandate's sender in the same way."""
    source, request = policy.sources.get(mandate.source), state.triggers[mandate.trigger]
    if source is None or (mandate.listed and not is_listed(state, policy, request)):
        return False
    given = strength_given(ROW_BY_NAME[mandate.row], source, mandate.scope, public=request.public)
    return given in ("explicit", mandate.strength)


def is_requester(state: Bindings, policy: Policy, mandate: Mandate, trigger: Trigger) -> bool:
    if trigger.source != mandate.source or trigger.sender is None or trigger.sender_kind != mandate.sender_kind:
        return False
    if mandate.sender_id or trigger.sender_id:
        return trigger.sender_id == mandate.sender_id
    # Without ids only the name is left, and for a listed name its binding decides.
    impostor = list_entry(policy, trigger) and not is_listed(state, policy, trigger)
    return not impostor and fold_case(trigger.sender) == fold_case(mandate.sender or "")


def may_direct_ticket(state: Projected, policy: Policy, ticket: Ticket, trigger: Trigger) -> bool:
    if trigger.sender_kind != "person":
        return False
    return is_listed(state, policy, trigger) or (
        is_requester(state, policy, ticket.mandate, trigger) and basis_holds(state, policy, ticket.mandate)
    )


def may_resume(state: Projected, policy: Policy, ticket: Ticket, trigger: Trigger) -> bool:
    """This checks only the sender. The Mandate must also pass revalidation."""
    entitled = is_listed(state, policy, trigger) or is_requester(state, policy, ticket.mandate, trigger)
    return entitled and trigger.ownable


def written_before_stop(state: Projected, trigger: Trigger) -> bool:
    """Whether a stop on its Thread was written after it, whichever of the two arrived first."""
    return trigger.dated and not trigger.backfilled and trigger.sent_at < state.thread(trigger.thread).stop_written_at


def may_reach(state: Projected, policy: Policy, ticket: Ticket | None, trigger: Trigger) -> bool:
    """Whether the sender's words may reach the Ticket's Executor or, without a Ticket, the router."""
    source = policy.sources.get(trigger.source)
    # A Source that left the policy has no setting, and removing it must not let more messages through.
    if trigger.sender_kind == "ci" or (source and source.takes_followups(public=trigger.public)):
        return True
    if trigger.notice and trigger.sender is None:
        return _may_reach_without_sender(state, policy, ticket, trigger)
    if trigger.sender_kind == "bot":
        return not trigger.public or is_listed(state, policy, trigger)
    return may_direct_ticket(state, policy, ticket, trigger) if ticket else is_listed(state, policy, trigger)


def _may_reach_without_sender(state: Projected, policy: Policy, ticket: Ticket | None, notice: Trigger) -> bool:
    """Strangers can delete their own comments and close their own issues, and the Source may not say who did."""
    if notice.notice == "recalled":
        deleted = state.triggers.get(notice.target or "")
        return deleted is not None and not deleted.notice and may_reach(state, policy, ticket, deleted)
    return not (notice.notice == "closed" and notice.public)
