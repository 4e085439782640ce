"""Finding records by something other than their key: the start of a hash, a Thread, a URL or a label."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import Final

import sqlalchemy as sa

from eventlog.batches import batches
from eventlog.events import ApprovalIgnored
from eventlog.schema import events
from eventlog.store import PAGE
from projections.records import Decision, PolicyVersion, Ticket, Trigger
from projections.snapshot import Snapshot

_MAX_TRIGGERS: Final = 200


def policies_starting_with(state: Snapshot, prefix: str) -> list[PolicyVersion]:
    table = state.tables.policies
    return state.policies.find(table.select.where(table.c.hash.startswith(prefix, autoescape=True)))


def ticket_with_pull_request(state: Snapshot, url: str) -> Ticket | None:
    table = state.tables.tickets
    query = table.select.where(_in_lower_case(table.c.pull_request_url, lambda column: column == _lower(url)))
    return max(state.tickets.find(query), key=lambda ticket: ticket.number, default=None)


def latest_triggers_on(state: Snapshot, threads: Sequence[str]) -> list[Trigger]:
    c = state.tables.triggers.c
    return _triggers(state, c.thread.in_(threads), c.position.desc())


def triggers_on(state: Snapshot, threads: Iterable[str]) -> Iterator[Trigger]:
    table = state.tables.triggers
    for some in batches(threads, PAGE):
        yield from state.triggers.find(table.select.where(table.c.thread.in_(some)))


def latest_triggers_at(state: Snapshot, *urls: str) -> list[Trigger]:
    """Case is ignored, unless some have exactly this spelling."""
    c = state.tables.triggers.c
    where = _in_lower_case(c.url, lambda column: column.in_([_lower(url) for url in urls]))
    found = _triggers(state, where, c.position.desc())
    return [trigger for trigger in found if trigger.url in urls] or found


def triggers_at(state: Snapshot, urls: Collection[str]) -> Iterator[Trigger]:
    """All that have exactly one of these URLs."""
    table = state.tables.triggers
    for some in batches(set(map(_lower, urls)), PAGE):
        where = _in_lower_case(table.c.url, methodcaller("in_", some))
        yield from (each for each in state.triggers.find(table.select.where(where)) if each.url in urls)


def triggers_with_url_prefix(state: Snapshot, prefix: str) -> list[Trigger]:
    c = state.tables.triggers.c
    following = _triggers(state, _in_lower_case(c.url, lambda column: column > _lower(prefix)), sa.func.lower(c.url))
    return [trigger for trigger in following if _lower(trigger.url or "").startswith(_lower(prefix))]


def _in_lower_case(
    column: sa.Column[str], test: Callable[[sa.ColumnElement[str]], sa.ColumnElement[bool]]
) -> sa.ColumnElement[bool]:
    """Written so that the partial index on the column's lower case applies."""
    return sa.and_(column.is_not(None), test(sa.func.lower(column)))


def _lower(text: str) -> str:
    """Only ASCII letters, like the databases."""
    return text.encode().lower().decode()


def _triggers(state: Snapshot, where: sa.ColumnElement[bool], order: sa.SQLColumnExpression[object]) -> list[Trigger]:
    return state.triggers.find(state.tables.triggers.select.where(where).order_by(order).limit(_MAX_TRIGGERS))


def has_public_triggers(state: Snapshot, source: str) -> bool:
    trigger = state.tables.triggers.c
    query = sa.select(trigger.position).where(trigger.source == source, trigger.public == sa.true()).limit(1)
    return state.connection.scalar(query) is not None


def labelled_decisions(state: Snapshot) -> list[Decision]:
    table = state.tables.decisions
    return state.decisions.find(table.select.where(table.c.label.is_not(None)).order_by(table.c.number))


def triggers_before(state: Snapshot, trigger: Trigger, limit: int) -> list[Trigger]:
    """The latest live ones on its Thread, oldest first."""
    table, names = state.tables.triggers, state.thread(trigger.thread).names
    earlier = table.select.where(table.c.thread.in_(names), table.c.position < trigger.position, ~table.c.backfilled)
    return state.triggers.find(earlier.order_by(table.c.position.desc()).limit(limit))[::-1]


def ignored_verdicts(state: Snapshot, threads: Iterable[str]) -> list[str]:
    """The keys of the `approve` and `reject` messages on these Threads that did not count."""
    c = state.tables.triggers.c
    ignored = sa.select(c.key).where(events.c.subject == c.key, events.c.type == ApprovalIgnored.type)
    queries = (ignored.where(c.thread.in_(chunk)) for chunk in batches(threads, PAGE))
    return [key for query in queries for key in state.connection.scalars(query)]
