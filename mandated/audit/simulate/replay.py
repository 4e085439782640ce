"""Replaying the recorded Decisions under a draft of the policy. It only reads."""

from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from typing import Final, NamedTuple

import sqlalchemy as sa

from eventlog import codec
from eventlog.database import as_bytes
from eventlog.events import DecisionMade
from eventlog.policy import Policy, canonical, policy_hash
from eventlog.schema import events, texts
from eventlog.texts import REDACTED
from mandated.audit.simulate.under_draft import Erased, Rejudge, Verdict, verdict_of
from mandated.engine.settings import affected_tickets
from mandated.queries.progress import Progress, unseen
from mandated.queries.shapes import Json
from projections.records import Trigger, number_of
from projections.snapshot import Snapshot

SHOWN: Final = 200
_PAGE: Final = 1_000
_SUMMARY_CHARACTERS: Final = 200
_LISTS: Final = ("flips", "needs_assessment", "redacted")


class _Recorded(NamedTuple):
    position: int
    made: DecisionMade
    trigger: Trigger


def simulate(
    state: Snapshot,
    draft: Policy,
    *,
    limit: int | None = None,
    progress: Progress = unseen,
    has_model: bool | None = None,
    shown: int | None = SHOWN,
) -> Json:
    """`limit` replays only the latest Decisions. Each list holds the latest `shown`; `counts` are of all.

    `has_model` says who would judge a message that no router has seen. None: a model, if the log shows one.
    """
    draft, total = canonical(draft), min(limit or state.global_state.decisions, state.global_state.decisions)
    first = state.global_state.decisions - total + 1
    if has_model is None:
        has_model = bool(state.global_state.model_requests.day)
    start = state.triggers[state.decisions[first].trigger].position if first > 1 else 0
    rejudge = Rejudge(state, draft, has_model=has_model, start=start)
    counts: Counter[str] = Counter()
    transitions: Counter[tuple[str, str]] = Counter()
    listed = {name: deque[tuple[_Recorded, Verdict | None]](maxlen=shown) for name in _LISTS}
    for page in _pages(state, first):
        for position, made, trigger, body in page:
            if trigger.decision != number_of(made.decision):
                counts["superseded"] += 1
                continue
            before, after = verdict_of(made), rejudge(position, made, trigger, partial(_text, body))
            if isinstance(after, str):
                counts[after] += 1
                listed[after].append((_Recorded(position, made, trigger), None))
            elif after == before:
                counts["unchanged"] += 1
            elif _word(after) == _word(before):
                counts["same_outcome"] += 1
            else:
                counts["flips"] += 1
                transitions[_word(before), _word(after)] += 1
                listed["flips"].append((_Recorded(position, made, trigger), after))
        state.flush()
        progress(counts.total(), total)
    return {
        "policy": policy_hash(draft),
        "in_force": state.global_state.policy,
        "ownership": "as_recorded",
        "counts": {"decisions": total, "left_out": first - 1}
        | {name: counts[name] for name in ("unchanged", "same_outcome", *_LISTS, "superseded")},
        "transitions": [{"from": old, "to": new, "count": count} for (old, new), count in transitions.most_common()],
        **{name: _rows(state, list(found)) for name, found in listed.items()},
        "tickets": [{"ticket": id, "reasons": reasons} for id, reasons in affected_tickets(state, draft).items()],
    }


def _pages(state: Snapshot, first: int) -> Iterator[list[tuple[int, DecisionMade, Trigger, bytes | None]]]:
    """The Decisions from that number on, each with its position, its Trigger and that Trigger's text."""
    triggers, last = state.tables.triggers, state.global_state.decisions
    query = (
        sa.select(events.c.position, events.c.version, as_bytes(events.c.data), triggers.c.record, texts.c.body)
        .join_from(events, triggers.table, triggers.c.key == events.c.subject)
        .outerjoin(texts, texts.c.id == triggers.c.text)
        .where(events.c.type == DecisionMade.type, events.c.position.between(sa.bindparam("a"), sa.bindparam("z")))
        .order_by(events.c.position)
    )
    for number in range(first, last + 1, _PAGE):
        span = {"a": state.decisions[number].position, "z": state.decisions[min(number + _PAGE - 1, last)].position}
        yield [
            (position, made, triggers.decode(record), body)
            for position, version, data, record, body in state.connection.execute(query, span).all()
            if isinstance(made := codec.decode(position, DecisionMade.type, version, data), DecisionMade)
        ]


def _text(body: bytes | None) -> str:
    if body is None:
        raise Erased
    return body.decode(errors="replace")


def _word(verdict: Verdict) -> str:
    return "would_accept" if verdict.would_accept else verdict.outcome


def _rows(state: Snapshot, found: list[tuple[_Recorded, Verdict | None]]) -> list[Json]:
    said = state.log.texts(recorded.trigger.text for recorded, _ in found)
    return [
        {
            "id": made.decision,
            "trigger": trigger.key,
            "thread": trigger.thread,
            "sender": trigger.sender,
            "sent_at": trigger.sent_at,
            "url": trigger.url,
            "text": said.get(trigger.text, REDACTED)[:_SUMMARY_CHARACTERS],
            "backfilled": trigger.backfilled,
            "before": _verdict_json(verdict_of(made)),
            "after": _verdict_json(after) if after else None,
        }
        for (_, made, trigger), after in found
    ]


def _verdict_json(verdict: Verdict) -> Json:
    return verdict._asdict() | {"rules": list(verdict.rules), "would_accept": verdict.would_accept}
