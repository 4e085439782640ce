"""The search box. It opens what an id, a URL or a commit names, and otherwise looks for the words."""

import re
from typing import Final

from starlette.responses import RedirectResponse, Response

from eventlog.untrusted import BadInput
from mandated.audit.why.subjects import resolve
from mandated.engine.commands import ticket_named
from mandated.engine.state import Refused, Unknown
from mandated.queries.decisions import DECISIONS, DecisionFilter
from mandated.queries.tickets import TICKETS, TicketFilter
from mandated.queries.triggers import TRIGGERS, TriggerFilter
from mandated.web.arguments import PageEnd
from mandated.web.panel.paging import paged
from mandated.web.panel.rendering import address, page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot

_TICKETS_SHOWN: Final = 5
_EXCERPT: Final = 240
_BEFORE_THE_WORD: Final = 60


class Typed(PageEnd, frozen=True):
    q: str = ""


def results(call: HttpCall, state: Snapshot, given: Typed) -> Response:
    typed, whole, remark = given.q, call.http.url.path.endswith("/all"), None
    try:
        wanted = TriggerFilter(search=typed)
    except BadInput as error:
        return page("search.html", call, state, typed=typed, remark=str(error), messages=None)
    if not typed:
        return page("search.html", call, state, typed=typed, remark=None, messages=None)
    try:
        return RedirectResponse(_page_named(state, typed), 303)
    except (Refused, BadInput) as error:
        # Most searches are for words, and for those it is no news that they name nothing.
        if not isinstance(error, Unknown) or re.fullmatch(r"[TD]-[0-9]+|\S+://\S+", typed, re.IGNORECASE):
            remark = str(error)
    messages = paged(state, TRIGGERS, wanted, given.before, whole=whole)
    return page(
        "search.html",
        call,
        state,
        typed=typed,
        remark=remark,
        whole=whole,
        messages=messages,
        excerpts=[_excerpt(row.text, typed) for row in messages.rows],
        tickets=paged(state, TICKETS, TicketFilter(search=typed), None, whole=whole, size=_TICKETS_SHOWN),
        decisions=paged(state, DECISIONS, DecisionFilter(search=typed), None, whole=whole, size=1).total,
    )


def _page_named(state: Snapshot, typed: str) -> str:
    if re.fullmatch(r"[Tt]-[0-9]+", typed):
        return f"/tickets/{ticket_named(state, typed).id}"
    resolve(state, typed)
    return address("/why", subject=typed)


def _excerpt(text: str, typed: str) -> str:
    """The part around the first word, if the text spells it as it was typed. Otherwise the start."""
    at = text.lower().find(typed.split()[0].lower())
    start = at - _BEFORE_THE_WORD if at > _EXCERPT - _BEFORE_THE_WORD else 0
    return "…" * bool(start) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)
