"""Which message to label next. Precision and misses are estimated from the labels, so they must be a fair sample."""

from collections.abc import Collection

from projections.queries.label_queues import draw, label_queues
from projections.records import Decision, rules_group
from projections.snapshot import Snapshot


def next_to_label(state: Snapshot, *, matched: bool, rule: str | None, skipped: Collection[int]) -> Decision | None:
    """A random one among those that were judged by the rules in force, or else among the earlier ones."""
    queues = [each for each in label_queues(state) if bool(each.rules) == matched and rule in (None, *each.rules)]
    in_force = rules_group(state.policy_in_force)
    number = draw(state, [each for each in queues if each.group == in_force], skipped) or draw(state, queues, skipped)
    return state.decisions[number] if number else None
