"""`ticket ID`: one Ticket in full."""

from typing import Final

from msgspec import Struct

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import LoggedEvent
from eventlog.vocabulary import InputKind, PolicyReason, ReportStatus, SenderKind
from mandated.queries.answers import extend, view_of
from mandated.queries.approvals import HeldView, VerdictView, held_view, verdict_views
from mandated.queries.tickets import TicketView, ticket_view
from mandated.queries.transcripts import failure_lines, recorded_turns
from mandated.queries.triggers import TriggerView, trigger_view
from mandated.queries.turns import TurnView, turn_views
from projections.queries.lists import inputs_of
from projections.records import Input, Ticket
from projections.snapshot import Snapshot

_INPUT_TEXTS: Final = {
    "recovery": "The last turn was interrupted. Look at what it left in the directory, and go on.",
    "rule_changed": "A rule under which this Ticket was accepted has changed. The Mandate stays in force.",
    "rule_disabled": "A rule under which this Ticket was accepted is no longer enabled. The Mandate stays in force.",
    "restored": "The policy admits this work again. Earlier notices that it did not no longer apply.",
    "auto_off": "Work like this is no longer accepted automatically. The Mandate stays in force.",
    "requester_removed": "Whoever asked for this could no longer start it today. The Mandate stays in force.",
}


class InputView(Struct):
    kind: InputKind
    trigger: str | None
    reason: PolicyReason | None
    owned: bool
    delivered: bool
    text: str
    note: str | None
    sender: str | None
    sender_kind: SenderKind | None
    listed: bool
    thread: str | None
    url: str | None
    facts: dict[str, str]


class ReportView(Struct):
    at: Instant
    assignment: str
    status: ReportStatus
    summary: str
    by_host: bool


class RevalidationView(Struct, rename={"issued_under": "from", "checked_against": "to"}):
    at: Instant
    trigger: str | None
    ok: bool
    reason: str | None
    issued_under: str
    checked_against: str | None


class TicketDetail(TicketView):
    request: TriggerView
    inputs: list[InputView]
    reports: list[ReportView]
    revalidations: list[RevalidationView]
    commits: list[str]
    held: HeldView | None
    approvals: list[VerdictView]
    turns: list[TurnView]
    transcripts: list[int]
    """The turns that have one."""
    last_lines: list[str]
    """The end of the latest turn's transcript, if that turn failed."""


def ticket_detail(state: Snapshot, ticket: Ticket) -> TicketDetail:
    story = state.events_about(ticket.id)
    request = state.triggers[ticket.mandate.trigger]
    pushed = (id for *_, event in story if isinstance(event, events.CommitsPushed) for id in event.commits)
    turns = turn_views(story)
    return extend(
        ticket_view(state, ticket),
        TicketDetail,
        request=trigger_view(request, state.text(request.text)),
        inputs=input_views(state, inputs_of(state, ticket.id)),
        reports=report_views(state, story),
        revalidations=[
            view_of(event, RevalidationView, at=at, ok=event.failure is None, reason=event.failure)
            for _, at, event in story
            if isinstance(event, events.MandateRevalidated)
        ],
        held=held_view(state, ticket),
        approvals=verdict_views(story),
        commits=list(dict.fromkeys(pushed)),
        turns=turns,
        transcripts=recorded_turns(state, ticket.id, turns),
        last_lines=failure_lines(state, ticket.id, turns),
    )


def report_views(state: Snapshot, story: list[LoggedEvent]) -> list[ReportView]:
    state.prefetch_texts(event.summary.id for *_, event in story if isinstance(event, events.ReportFiled))
    return [
        view_of(event, ReportView, at=at, summary=state.text(event.summary.id))
        for _, at, event in story
        if isinstance(event, events.ReportFiled)
    ]


def input_views(state: Snapshot, inputs: list[Input]) -> list[InputView]:
    state.triggers.prefetch(input.trigger for input in inputs if input.trigger)
    state.prefetch_texts(state.triggers[input.trigger].text for input in inputs if input.trigger)
    return [_input_view(state, input) for input in inputs]


def _input_view(state: Snapshot, input: Input) -> InputView:
    trigger = state.triggers[input.trigger] if input.trigger else None
    text = trigger.text if trigger else input.text
    return view_of(
        input,
        InputView,
        text=state.text(text) if text else _INPUT_TEXTS[input.reason or input.kind],
        note=state.text(input.text) if trigger and input.text else None,
        sender=trigger.sender if trigger else None,
        sender_kind=trigger.sender_kind if trigger else None,
        thread=trigger.thread if trigger else None,
        url=trigger.url if trigger else None,
        facts=(trigger.facts if trigger else None) or {},
    )
