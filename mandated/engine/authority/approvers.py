"""Whose `approve` or `reject` counts, and which rules still lack an approval. `verify` asks the same questions."""

from collections.abc import Iterable, Sequence
from typing import Final

from eventlog.events import Need
from eventlog.places import Scoped, approvals_at
from eventlog.policy import Approval, Policy, fold_case
from eventlog.vocabulary import VerdictFault
from mandated.engine.authority.guarded_paths import covers
from mandated.engine.authority.names import entry_for
from mandated.engine.state import Projected
from projections.records import Grant, HeldWork, Ticket, Trigger

MIN_DIGITS: Final = 7

Rules = dict[str, Scoped[Approval]]


def rules_at(policy: Policy, places: Iterable[str]) -> Rules:
    return {each.key: each for each in approvals_at(policy, *places)}


def is_in_by(state: Projected, policy: Policy, rule: Scoped[Approval], message: Trigger) -> bool:
    """A rule's names are accounts of its own Source, whatever someone is called in another."""
    if message.sender_kind != "person" or message.source != rule.source:
        return False
    return entry_for(state, policy, rule.rule.by, message) is not None


def rules_for_sender(state: Projected, policy: Policy, held: HeldWork, message: Trigger) -> tuple[str, ...]:
    """The touched rules that have the sender in `by`."""
    rules = rules_at(policy, held.places)
    keys = (need.rule for need in held.needs if need.rule in rules)
    return tuple(key for key in keys if is_in_by(state, policy, rules[key], message))


def valid_grants(state: Projected, policy: Policy, ticket: Ticket, rule: Scoped[Approval], need: Need) -> list[Grant]:
    """An approval lapses if its message is deleted, or if its sender may no longer approve."""
    given = ((grant, state.triggers[grant.trigger]) for grant in ticket.grants if covers(grant.need, need))
    return [grant for grant, message in given if not message.recalled and is_in_by(state, policy, rule, message)]


def missing(
    state: Projected, policy: Policy, ticket: Ticket, places: Sequence[str], needs: Iterable[Need]
) -> list[Scoped[Approval]]:
    """The touched rules that no valid approval covers."""
    rules = rules_at(policy, places)
    wanted = ((rules[need.rule], need) for need in needs if need.rule in rules)
    return [rule for rule, need in wanted if not valid_grants(state, policy, ticket, rule, need)]


def fault_of(state: Projected, policy: Policy, ticket: Ticket, message: Trigger) -> VerdictFault | None:
    """Why the message does not count for this Ticket. None if it does."""
    verdict, held = message.verdict, ticket.held_work
    if message.backfilled or message.recalled:
        return "backfilled" if message.backfilled else "recalled"
    if message.sender_kind != "person" or message.sender is None:
        return "not_a_person"
    if not ticket.owns_thread(state.thread(message.thread).key):
        return "other_thread"
    if held is None or held.commit == ticket.head:
        return "nothing_held"
    if verdict is None or len(verdict.commit) < MIN_DIGITS:
        return "too_short"
    if not held.commit.startswith(verdict.commit):
        return "other_commit"
    if sum(commit.startswith(verdict.commit) for commit in ticket.ever_held) > 1:
        return "ambiguous"
    if not rules_for_sender(state, policy, held, message):
        return "not_an_approver"
    if verdict.word == "reject":
        return None if verdict.complete else "no_reason"
    if _same_person(message, state.triggers[ticket.mandate.trigger]):
        return "requester"
    if any(_same_person(message, state.triggers[key]) for key in ticket.directors.values()):
        return "directed"
    if message.dated and (rejection := held.rejected.get(message.account)) and rejection.covers(message):
        return "rejected_since"
    return None if verdict.complete else "unclear"


def _same_person(one: Trigger, other: Trigger) -> bool:
    """If either has no account id, the name is enough, because a doubt must not let someone approve their own work."""
    if one.source != other.source:
        return False
    if one.sender_id and other.sender_id:
        return one.sender_id == other.sender_id
    return fold_case(one.sender or "") == fold_case(other.sender or "")
