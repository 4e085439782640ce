"""Which approvals of a pull request are independent reviews."""

import re
import sys
from collections.abc import Sequence
from typing import Final

from eventlog.arrivals import source_of
from eventlog.events import CheckedReview, LeftWork, Review
from eventlog.places import bound_names
from eventlog.policy import Policy, as_listed
from eventlog.thread_names import repository_of
from eventlog.vocabulary import ReviewFault
from mandated.engine.authority.senders import is_listed
from mandated.engine.state import Readable
from projections.records import Trigger, WorkLink, binding_key

_ABBREVIATED: Final = re.compile("[0-9a-f]{7,}")


def check_reviews(
    state: Readable, policy: Policy, thread: str, work: Sequence[WorkLink], head: str | None, reviews: Sequence[Review]
) -> tuple[CheckedReview, ...]:
    """The approvals that stand. One without a `fault` is an independent review of `head`.

    `work` is what `work_in` found for the pull request, and `reviews` are oldest first.
    """
    source = source_of(thread)
    # A repository that moved to another Source still has the same accounts.
    sources = {source, *(source_of(link.where) for link in work if link.kind == "pull_request")}
    requests = [request for link in work if (request := state.triggers.get(link.request))]
    tickets = [state.tickets[link.ticket] for link in work if not link.left_behind]
    directors = [state.triggers[key] for ticket in tickets for key in ticket.directors.values()]
    directors += [
        state.triggers[key] for link in work if (left := left_work_of(state, link)) for key in left.directed_by
    ]

    def check(review: Review, reviewer: Trigger) -> CheckedReview:
        def wrote(messages: list[Trigger]) -> bool:
            return any(each.source in sources and _same_person(each, reviewer) for each in messages)

        fault: ReviewFault | None = None
        if review.bot or as_listed(review.by, "bots") in bound_names(policy, source)["bots"]:
            fault = "bot"
        elif wrote(requests):
            fault = "requester"
        elif not (review.can_write or is_listed(state, policy, reviewer)):
            fault = "no_access"
        elif not (head and review.commit):
            fault = "unknown_commit"
        elif not same_commit(head, review.commit):
            fault = "other_commit"
        return CheckedReview(
            by=review.by, by_id=review.by_id, commit=review.commit, fault=fault, directed=wrote(directors)
        )

    standing: dict[str, list[tuple[int, Review, Trigger]]] = {}
    for order, review in enumerate(reviews):
        reviewer = _as_sender(state, thread, review)
        if review.against:
            standing.pop(reviewer.account, None)
        else:
            standing.setdefault(reviewer.account, []).append((order, review, reviewer))
    approvals = sorted(each for own in standing.values() for each in own)
    return tuple(dict.fromkeys(check(review, reviewer) for _, review, reviewer in approvals))


def left_work_of(state: Readable, link: WorkLink) -> LeftWork | None:
    request = state.triggers.get(link.request) if link.left_behind else None
    return request.left_behind.work if request and request.left_behind else None


def same_commit(one: str, other: str) -> bool:
    """An inbox line may shorten an id."""
    short, long = sorted((one.lower(), other.lower()), key=len)
    return short == long or (long.startswith(short) and _ABBREVIATED.fullmatch(short) is not None)


def _same_person(one: Trigger, other: Trigger) -> bool:
    if one.sender_id and other.sender_id:
        return one.sender_id == other.sender_id
    return as_listed(one.sender or "", "allow") == as_listed(other.sender or "", "allow")


def _as_sender(state: Readable, thread: str, review: Review) -> Trigger:
    """The review as a message, so that the rules on senders apply. A name alone means the account bound to it."""
    source = source_of(thread)
    binding = state.bindings.get(binding_key(source, "allow", as_listed(review.by, "allow")))
    place = repository_of(thread) or None
    return Trigger(
        position=sys.maxsize,
        key=thread,
        thread=thread,
        scope="",
        sender_kind="person",
        text=0,
        sent_at="",
        sender=review.by,
        sender_id=review.by_id or (binding.account if binding else None),
        place=None if state.thread(thread).latest else place,
    )
