"""`replies`: what was sent to Threads, or waits to be sent."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import ReplyPurpose, ReplyState
from mandated.queries.answers import view_of
from mandated.queries.filters import Filter, ListQuery, ThreadKey, by_time_of_event
from projections.queries import lists
from projections.records import Reply
from projections.snapshot import Snapshot


class ReplyFilter(Filter, frozen=True, kw_only=True):
    ticket: Annotated[str | None, Meta(description="Of this Ticket.")] = None
    state: Annotated[ReplyState | None, Meta(description="In this state.")] = None
    purpose: Annotated[ReplyPurpose | None, Meta(description="With this purpose.")] = None
    thread: ThreadKey = None


class ReplyView(Struct):
    id: int
    at: Instant
    ticket: str | None
    thread: str
    purpose: ReplyPurpose
    text: str
    state: ReplyState


def reply_views(state: Snapshot, replies: Sequence[Reply]) -> list[ReplyView]:
    texts = state.reply_texts(replies)
    return [view_of(reply, ReplyView, text=text) for reply, text in zip(replies, texts, strict=True)]


def _matching(state: Snapshot, wanted: ReplyFilter, window: lists.Window) -> Iterator[list[Reply]]:
    ticket = wanted.ticket.upper() if wanted.ticket else None
    for page in lists.replies(state, window, ticket=ticket, reply_state=wanted.state, thread=wanted.thread):
        yield [reply for reply in page if wanted.covers(reply.at) and wanted.purpose in (None, reply.purpose)]


def _scan(state: Snapshot, wanted: ReplyFilter, window: lists.Window) -> Iterator[ReplyView]:
    for page in _matching(state, wanted, window):
        yield from reply_views(state, page)


def _count(state: Snapshot, wanted: ReplyFilter, window: lists.Window) -> int:
    return sum(map(len, _matching(state, wanted, window)))


REPLIES: Final = ListQuery("replies", ReplyFilter, ReplyView, _scan, lambda _, row: row.id, by_time_of_event, _count)
