"""What a sender may do: whether the policy lists them, and whether they may direct or resume a Ticket."""

from typing import Final

from eventlog.arrivals import source_of
from eventlog.events import GateInputs, Mandate, NameBound
from eventlog.places import PlaceSettings, index_of, invites, is_team, may_work_in, settings_at
from eventlog.policy import Policy, as_listed, fold_case
from eventlog.vocabulary import ListName, SenderKind, Strength
from mandated.engine.authority.gate import ROW_BY_NAME, gate, strength_given
from mandated.engine.authority.names import entry_for, owns_name
from mandated.engine.authority.places import place_of, policy_name, request_place, same_place, settings_for, workplace
from mandated.engine.state import Events, Projected
from projections.records import Ticket, Trigger, binding_key

LIST_OF: Final[dict[SenderKind, ListName]] = {"person": "allow", "bot": "bots"}


def list_entry(policy: Policy, trigger: Trigger) -> tuple[str, ListName, str] | None:
    """The sender's name, if the Source lists it anywhere. Only `bots` counts for a bot, and `allow` for a person."""
    index, list = index_of(policy, trigger.source), LIST_OF.get(trigger.sender_kind)
    if index is None or list is None or trigger.sender is None:
        return None
    name = as_listed(trigger.sender, list)
    return (trigger.source, list, name) if name in index.bound_names[list] else None


def bind_name(state: Projected, policy: Policy, trigger: Trigger) -> Events:
    """Tie a listed name to the first account that uses it, so that nobody else can take the name over."""
    if trigger.backfilled or not trigger.sender_id:
        return
    if (entry := list_entry(policy, trigger)) and not state.bindings.get(binding_key(*entry)):
        source, list, name = entry
        yield NameBound(trigger=trigger.key, source=source, list=list, name=name, account=trigger.sender_id)


def listed_through(state: Projected, policy: Policy, trigger: Trigger, settings: PlaceSettings) -> str | None:
    """The sender's name or team on the list that holds under these settings of the Trigger's Source."""
    if (list := LIST_OF.get(trigger.sender_kind)) is None:
        return None
    return entry_for(state, policy, settings.allow if list == "allow" else settings.bots, trigger, list)


def is_listed(state: Projected, policy: Policy, trigger: Trigger) -> bool:
    """In the place where the message was written."""
    return listed_through(state, policy, trigger, settings_for(state, policy, trigger)) is not None


def is_listed_for(state: Projected, policy: Policy, mandate: Mandate, trigger: Trigger) -> bool:
    """Whether the sender is listed where they wrote, and could also have started this Mandate's work."""
    if not is_listed(state, policy, trigger):
        return False
    here, work = policy_name(state, place_of(state, trigger)), policy_name(state, workplace(state, mandate))
    if same_place(here, work) or invites(policy, here, work):
        return True
    if source_of(work) != trigger.source:
        return may_work_in(policy, here, work)
    asked_here = same_place(here, policy_name(state, request_place(state, mandate)))
    listed_there = listed_through(state, policy, trigger, settings_at(policy, work)) is not None
    return listed_there or (asked_here and may_work_in(policy, here, work))


def is_stranger(state: Projected, policy: Policy, trigger: Trigger) -> bool:
    return trigger.sender_kind != "ci" and not is_listed(state, policy, trigger)


def gate_inputs(state: Projected, policy: Policy, trigger: Trigger, works_in: str | None = None) -> GateInputs:
    """`works_in` is the other place in which the configuration has this message's work done."""
    place = place_of(state, trigger)
    entry = listed_through(state, policy, trigger, settings_at(policy, name := policy_name(state, place)))
    has_tickets = newest_stopped = False
    if not trigger.backfilled:
        thread = state.thread(trigger.thread)
        has_tickets = thread.owned_since is not None and thread.owned_since < trigger.position
        newest_stopped = has_tickets and bool(thread.owners) and state.tickets[thread.owners[-1]].outcome == "stopped"
    return GateInputs(
        source=trigger.source,
        scope=trigger.scope,
        sender_kind=trigger.sender_kind,
        listed=entry is not None,
        addressed=trigger.addressed is not None,
        stop=trigger.stop,
        has_tickets=has_tickets,
        newest_stopped=newest_stopped,
        backfilled=trigger.backfilled,
        public=trigger.public,
        team=entry if entry and is_team(policy, trigger.source, entry) else None,
        place=place if ":" in place else None,
        works_in=works_in,
        former_place=name if name != place else None,
        former_works_in=old if works_in and (old := policy_name(state, works_in)) != works_in else None,
    )


def strength_at_gate(state: Projected, policy: Policy, trigger: Trigger) -> Strength | None:
    return gate(gate_inputs(state, policy, trigger), policy).strength


def basis_holds(state: Projected, policy: Policy, mandate: Mandate) -> bool:
    """Whether this policy would still admit the Mandate's sender in the same way."""
    still_listed = not mandate.listed or is_listed(state, policy, state.triggers[mandate.trigger])
    return still_listed and settings_admit(state, policy, mandate)


def settings_admit(state: Projected, policy: Policy, mandate: Mandate) -> bool:
    """The part of the basis that does not depend on who the sender is."""
    request, place = state.triggers[mandate.trigger], policy_name(state, request_place(state, mandate))
    source = settings_at(policy, place).source
    if source is None or not may_work_in(policy, place, policy_name(state, workplace(state, mandate))):
        return False
    given = strength_given(ROW_BY_NAME[mandate.row], source, mandate.scope, public=request.public)
    return given in ("explicit", mandate.strength)


def is_requester(state: Projected, policy: Policy, mandate: Mandate, trigger: Trigger) -> bool:
    if trigger.source != mandate.source or trigger.sender is None or trigger.sender_kind != mandate.sender_kind:
        return False
    if mandate.sender_id or trigger.sender_id:
        return trigger.sender_id == mandate.sender_id
    # Without ids only the name is left, and for a listed name its binding decides.
    impostor = (entry := list_entry(policy, trigger)) and not owns_name(state, trigger, entry[1])
    return not impostor and fold_case(trigger.sender) == fold_case(mandate.sender or "")


def may_direct_ticket(state: Projected, policy: Policy, ticket: Ticket, trigger: Trigger) -> bool:
    if trigger.sender_kind != "person":
        return False
    return is_listed_for(state, policy, ticket.mandate, trigger) or (
        is_requester(state, policy, ticket.mandate, trigger) and basis_holds(state, policy, ticket.mandate)
    )


def may_resume(state: Projected, policy: Policy, ticket: Ticket, trigger: Trigger) -> bool:
    """This checks only the sender. The Mandate must also pass revalidation."""
    mandate = ticket.mandate
    entitled = is_listed_for(state, policy, mandate, trigger) or is_requester(state, policy, mandate, trigger)
    return entitled and trigger.ownable


def written_before_stop(state: Projected, trigger: Trigger) -> bool:
    """Whether a stop on its Thread was or may have been written after it, whichever of the two arrived first."""
    if not trigger.dated or trigger.backfilled:
        return False
    cutoff = state.thread(trigger.thread).cutoff
    return cutoff is not None and cutoff.covers(trigger)


def may_reach(state: Projected, policy: Policy, ticket: Ticket | None, trigger: Trigger) -> bool:
    """Whether the sender's words may reach the Ticket's Executor or, without a Ticket, the router."""
    if trigger.sender_kind == "ci" or _followups_are_open(state, policy, ticket, trigger):
        return True
    if trigger.notice and trigger.sender is None:
        return _may_reach_without_sender(state, policy, ticket, trigger)
    if trigger.sender_kind == "bot":
        return not trigger.public or is_listed(state, policy, trigger)
    return may_direct_ticket(state, policy, ticket, trigger) if ticket else is_listed(state, policy, trigger)


def _followups_are_open(state: Projected, policy: Policy, ticket: Ticket | None, trigger: Trigger) -> bool:
    """They must be open where the message is. A laxer place of the same Source is no way around the Ticket's own."""
    places = [place_of(state, trigger)]
    if ticket and ticket.mandate.source == trigger.source and state.thread(trigger.thread).key != ticket.pull_request:
        places.append(request_place(state, ticket.mandate))
    sources = (settings_at(policy, policy_name(state, place)).source for place in places)
    # A Source that left the policy has no setting, and removing it must not let more messages through.
    return all(source and source.takes_followups(public=trigger.public) for source in sources)


def _may_reach_without_sender(state: Projected, policy: Policy, ticket: Ticket | None, notice: Trigger) -> bool:
    """Strangers can delete their own comments and close their own issues, and the Source may not say who did."""
    if notice.notice == "recalled":
        deleted = state.triggers.get(notice.target or "")
        return deleted is not None and not deleted.notice and may_reach(state, policy, ticket, deleted)
    return not (notice.notice == "closed" and notice.public)
