"""The SQL views that analysts may rely on. The tables beneath them may change with any release."""

from typing import Any

import sqlalchemy as sa

from eventlog.database import backend
from eventlog.schema import texts
from projections.tables import LIVE

_Query = sa.Select[*tuple[Any, ...]]


def create(connection: sa.Connection) -> None:
    for name, query in _queries(connection).items():
        sql = query.compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {sql}")


def drop(connection: sa.Connection) -> None:
    for name in _queries(connection):
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")


def _queries(connection: sa.Connection) -> dict[str, _Query]:
    # A text is read from where `redact` erases it, and never copied.
    text, decision = backend(connection).as_text(texts.c.body).label("text"), LIVE.decisions.c
    judged = _judged(text)
    return {
        "would_have_accepted": judged.where(decision.would_accept == sa.true()),
        "judged_messages": judged.add_columns(decision.outcome, decision.reason, decision.would_accept),
        "ticket_summary": _tickets(text),
        "merged_changes": _changes(),
        "token_usage": _tokens(),
    }


def _with_message(table: sa.Table) -> sa.Join:
    trigger = LIVE.triggers.c
    return table.join(LIVE.triggers.table, trigger.key == table.c.trigger).outerjoin(texts, texts.c.id == trigger.text)


def _judged(text: sa.Label[str]) -> _Query:
    trigger, decision = LIVE.triggers.c, LIVE.decisions.c
    return sa.select(
        (sa.literal("D-") + sa.cast(decision.number, sa.Text)).label("decision"),
        decision.at.label("decided_at"),
        decision.trigger,
        *trigger["sent_at", "source", "thread", "url", "sender"],
        text,
        decision.rules_json.label("rules"),
        *decision["policy", "label"],
        trigger.backfilled,
    ).select_from(_with_message(LIVE.decisions.table))


def _tickets(text: sa.Label[str]) -> _Query:
    trigger, ticket = LIVE.triggers.c, LIVE.tickets.c
    return sa.select(
        ticket.id.label("ticket"),
        *ticket["phase", "outcome", "executor", "policy"],
        ticket.trigger.label("request"),
        trigger.source,
        ticket.thread,
        trigger.url,
        trigger.sender.label("requester"),
        text,
        sa.func.coalesce(ticket.works_in, trigger.folded_place).label("place"),
        trigger.sent_at,
        *ticket["accepted_at", "first_pull_request_at", "ended_at"],
        ticket.shown_pull_request.label("pull_request"),
        sa.case((ticket.shown_pull_request.is_not(None), ticket.pull_request_url)).label("pull_request_url"),
        *ticket["turns", "tokens"],
    ).select_from(_with_message(LIVE.tickets.table))


def _changes() -> _Query:
    change = LIVE.changes.c
    return sa.select(
        *change["ticket", "request", "requester", "policy", "place", "pull_request", "url"],
        *change["merged_at", "merged_by", "merge_commit", "head", "executor", "agent", "model", "flagged", "flags"],
    )


def _tokens() -> _Query:
    used = LIVE.turn_tokens.c
    return sa.select(
        used.at.label("used_at"),
        sa.func.substr(used.at, 1, 7).label("month"),
        *used["ticket", "turn", "source", "requester", "place", "executor"],
        *used["tokens", "input_tokens", "output_tokens", "cost"],
    )
