"""The filters of the lists, as they are spelled in a query."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from eventlog.vocabulary import DecisionOutcome, DecisionReason, Label, Phase, ReplyPurpose, ReplyState, TicketOutcome
from mandated.queries.times import parse_time
from mandated.web.route import Arguments

F = TypeVar("F", bound=msgspec.Struct)

Number = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(gt=0, le=1_000, description="The size of the page.")]
Before = Annotated[Number | None, Meta(description="Where the page ends. The `Link` header gives the next value.")]
Latest = Annotated[
    Annotated[int, Meta(gt=0, le=2**62)] | None, Meta(description="Only the latest that many Decisions.")
]
At = Annotated[str | None, Meta(description="Show the past: a position in the log, or a time.")]
Since = Annotated[str | None, Meta(description="From this time on: 2026-03-01, 2026-03-01T09:30Z, or an age like 7d.")]
Until = Annotated[str | None, Meta(description="Before this time.")]
Sender = Annotated[str | None, Meta(description="A sender's name or account id.")]
Reason = Annotated[str | None, Meta(description="Why you are doing this. It goes into the log.")]
PolicyHash = Annotated[str | None, Meta(description="A version of the policy: its hash, or the first few digits.")]


class Period(Arguments, frozen=True, kw_only=True):
    since: Since = None
    until: Until = None


class TicketChoice(Period, frozen=True, kw_only=True):
    phases: tuple[Phase, ...] = msgspec.field(default=(), name="phase")
    outcome: TicketOutcome | None = None
    live: bool = False
    requester_removed: Annotated[bool, Meta(description="Whose sender the policy would no longer let in.")] = False
    source: str | None = None
    thread: str | None = None
    sender: Sender = None
    policy: PolicyHash = None


class DecisionChoice(Period, frozen=True, kw_only=True):
    would_accept: Annotated[bool, Meta(description="Those that were only observed.")] = False
    unmatched: Annotated[bool, Meta(description="Those that met the rules and passed none.")] = False
    unhandled: Annotated[bool, Meta(description="Unavailable, and neither dismissed nor judged again.")] = False
    outcome: DecisionOutcome | None = None
    reason: DecisionReason | None = None
    rule: str | None = None
    label: Label | None = None
    labelled: bool | None = None
    backfilled: bool | None = None
    source: str | None = None
    thread: str | None = None
    sender: Sender = None
    policy: PolicyHash = None


class TicketList(TicketChoice, frozen=True, kw_only=True):
    at: At = None
    limit: Limit = 100
    before: Before = None


class DecisionList(DecisionChoice, frozen=True, kw_only=True):
    at: At = None
    limit: Limit = 100
    before: Before = None


class TriggerList(Period, frozen=True, kw_only=True):
    waiting: bool = False
    source: str | None = None
    thread: str | None = None
    sender: Sender = None
    at: At = None
    limit: Limit = 100
    before: Before = None


class ReplyList(Period, frozen=True, kw_only=True):
    ticket: str | None = None
    state: ReplyState | None = None
    purpose: ReplyPurpose | None = None
    thread: str | None = None
    at: At = None
    limit: Limit = 100
    before: Before = None


def as_filter(given: Period, kind: type[F], **more: Any) -> F:
    values = {name: value for name, value in msgspec.structs.asdict(given).items() if name in kind.__struct_fields__}
    times = {name: parse_time(values[name]) for name in ("since", "until") if values[name] is not None}
    return kind(**values | times | more)
