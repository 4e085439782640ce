"""Records as the JSON that users and Executors rely on."""

from typing import Any

import msgspec

from eventlog import events
from eventlog.store import LoggedEvent, StoredEvent
from projections.records import Decision, Input, Reply, Ticket, Trigger
from projections.snapshot import Snapshot

Json = dict[str, Any]


def trigger_json(trigger: Trigger, text: str) -> Json:
    return {
        "key": trigger.key,
        "thread": trigger.thread,
        "sender": trigger.sender,
        "sender_id": trigger.sender_id,
        "sender_kind": trigger.sender_kind,
        "addressed": trigger.addressed,
        "scope": trigger.scope,
        "text": text,
        "at": trigger.sent_at,
        "url": trigger.url,
        "labels": list(trigger.labels),
        "also": list(trigger.also),
        "notice": trigger.notice,
        "facts": trigger.facts or {},
        "waiting": trigger.waiting,
        "backfilled": trigger.backfilled,
        "public": trigger.public,
        "text_dropped": trigger.text_dropped,
    }


def decision_json(decision: Decision, trigger: Trigger) -> Json:
    return {
        "id": decision.id,
        "at": decision.at,
        "outcome": decision.outcome,
        "reason": decision.reason,
        "trigger": trigger.key,
        "thread": trigger.thread,
        "sender": trigger.sender,
        "strength": decision.strength,
        "via": decision.via,
        "rules": list(decision.rules),
        "would_accept": decision.would_accept,
        "policy": decision.policy,
        "tickets": list(decision.tickets),
        "dismissed": decision.dismissed,
        "label": decision.label,
        "backfilled": trigger.backfilled,
        "position": decision.position,
    }


def mandate_json(mandate: events.Mandate, *, withdrawn: bool) -> Json:
    return {
        "policy": mandate.policy,
        "strength": mandate.strength,
        "via": mandate.via,
        "rules": list(mandate.rules),
        "sender": mandate.sender,
        "sender_id": mandate.sender_id,
        "trigger": mandate.trigger,
        "decision": mandate.decision,
        "withdrawn": withdrawn,
    }


def ticket_json(state: Snapshot, ticket: Ticket) -> Json:
    ended_with_it = ticket.outcome in ("merged", "closed")
    pull_request = ticket.last_pull_request if ended_with_it else ticket.pull_request
    return {
        "id": ticket.id,
        "accepted_at": ticket.accepted_at,
        "thread": ticket.thread,
        "phase": ticket.phase,
        "outcome": ticket.outcome,
        "question": state.text(ticket.question.text) if ticket.question else None,
        "pull_request": pull_request,
        "pull_request_url": ticket.pull_request_url if pull_request else None,
        "threads": list(ticket.threads),
        "assignments": ticket.assignments,
        "mandate": mandate_json(ticket.mandate, withdrawn=ticket.withdrawn),
        "cause": state.text(ticket.start_failure) if ticket.start_failure else None,
        "budget": ticket.budget if ticket.phase == "over_budget" else None,
        "usage": {"turns": ticket.usage.turns, "tokens": ticket.usage.tokens},
    }


def ticket_events(state: Snapshot, ticket: Ticket) -> list[LoggedEvent]:
    return [each for each in state.log.about(ticket.id) if state.through is None or each.position <= state.through]


def ticket_detail_json(state: Snapshot, ticket: Ticket) -> Json:
    story, inputs = ticket_events(state, ticket), state.tables.inputs
    request = state.triggers[ticket.mandate.trigger]
    return ticket_json(state, ticket) | {
        "request": trigger_json(request, state.text(request.text)),
        "inputs": inputs_json(
            state, state.inputs.find(inputs.select.where(inputs.c.ticket == ticket.id).order_by(inputs.c.id))
        ),
        "reports": reports_json(state, story),
        "revalidations": [
            {
                "at": at,
                "trigger": event.trigger,
                "ok": event.failure is None,
                "reason": event.failure,
                "from": event.issued_under,
                "to": event.checked_against,
            }
            for _, at, event in story
            if isinstance(event, events.MandateRevalidated)
        ],
        "commits": list(
            dict.fromkeys(id for *_, event in story if isinstance(event, events.CommitsPushed) for id in event.commits)
        ),
    }


def reports_json(state: Snapshot, story: list[LoggedEvent]) -> list[Json]:
    return [
        {
            "at": at,
            "assignment": event.assignment,
            "status": event.status,
            "summary": state.text(event.summary.id),
            "by_host": event.by_host,
        }
        for _, at, event in story
        if isinstance(event, events.ReportFiled)
    ]


def inputs_json(state: Snapshot, inputs: list[Input]) -> list[Json]:
    state.triggers.prefetch(input.trigger for input in inputs if input.trigger)
    state.prefetch_texts(state.triggers[input.trigger].text for input in inputs if input.trigger)
    return [_input_json(state, input) for input in inputs]


_HOST_WORDS = {
    "recovery": "The last turn was interrupted. Look at what it left in the directory, and go on.",
    "rule_changed": "A rule under which this Ticket was accepted has changed. The Mandate stays in force.",
    "rule_disabled": "A rule under which this Ticket was accepted is no longer enabled. The Mandate stays in force.",
    "auto_off": "Work like this is no longer accepted automatically. The Mandate stays in force.",
    "requester_removed": "Whoever asked for this could no longer start it today. The Mandate stays in force.",
}


def _input_json(state: Snapshot, input: Input) -> Json:
    trigger = state.triggers[input.trigger] if input.trigger else None
    text = trigger.text if trigger else input.text
    return {
        "kind": input.kind,
        "trigger": input.trigger,
        "reason": input.reason,
        "owned": input.owned,
        "delivered": input.delivered,
        "text": state.text(text) if text else _HOST_WORDS[input.reason or input.kind],
        "note": state.text(input.text) if trigger and input.text else None,
        "sender": trigger.sender if trigger else None,
        "sender_kind": trigger.sender_kind if trigger else None,
        "listed": input.listed,
        "thread": trigger.thread if trigger else None,
        "url": trigger.url if trigger else None,
        "facts": (trigger.facts if trigger else None) or {},
    }


def reply_json(reply: Reply, text: str) -> Json:
    return {
        "id": reply.id,
        "at": reply.at,
        "ticket": reply.ticket,
        "thread": reply.thread,
        "purpose": reply.purpose,
        "text": text,
        "state": reply.state,
    }


def event_json(row: StoredEvent) -> Json:
    position, type, version, at, data, hash, _ = row
    return {"position": position, "type": type, "version": version, "at": at, "data": msgspec.Raw(data), "hash": hash}
