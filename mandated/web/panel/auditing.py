"""The auditor's pages: why, and the log."""

import json
from typing import Final

from starlette.responses import Response

from eventlog.untrusted import BadInput
from mandated.audit.why.answer import why
from mandated.engine.commands import decision_named, reevaluation_obstacle
from mandated.engine.state import Refused
from mandated.queries.events import EventFilter, list_events
from mandated.web.api import audit
from mandated.web.arguments import Arguments, PageEnd
from mandated.web.panel.rendering import fragment, page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot

_EVENTS: Final = 30


class OptionalSubject(Arguments, frozen=True):
    subject: str | None = None


def question(call: HttpCall, state: Snapshot, given: OptionalSubject) -> Response:
    try:
        told = why(state, given.subject) if given.subject else None
    except (Refused, BadInput) as unknown:
        return page("why.html", call, state, told=None, problem=str(unknown))
    decision = decision_named(state, told.decision.id) if told and told.decision else None
    again = decision and not reevaluation_obstacle(state, decision)
    return page("why.html", call, state, told=told, problem=None, may_reevaluate=again)


def log(call: HttpCall, state: Snapshot, given: PageEnd) -> Response:
    rows = list_events(state.log, EventFilter(last=given.before and given.before - 1), _EVENTS)
    events = [
        {"position": position, "type": type, "at": at, "data": _indented(data), "hash": hash, "subject": subject}
        for position, type, _, at, data, hash, subject in rows
    ]
    return page("log.html", call, state, events=events[::-1], head=state.log.head())


def _indented(data: bytes) -> str:
    """An event that was tampered with is shown as it is."""
    text = data.decode(errors="replace")
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    except ValueError:
        return text


def verdict(call: HttpCall, given: audit.Verification) -> Response:
    return fragment("verdict.html", call, verdict=audit.verify(call, given))
