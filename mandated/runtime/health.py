"""What needs a person now. Each query reads an index of open matters, so none grows with the log."""

import shutil
from collections.abc import Iterator
from typing import Any, Final, Literal, get_args

import msgspec
import sqlalchemy as sa

from eventlog.database import backend
from eventlog.instants import Instant, day_of
from eventlog.vocabulary import Phase
from executors.port import waiting_turns
from mandated.audit.shapes import Json
from mandated.audit.snapshot import Snapshot
from mandated.runtime import control, pending_stops
from mandated.runtime.backlog import Queue, oldest_waiting
from mandated.runtime.clock import log_time, seconds_between
from mandated.runtime.effects import SHOWS_IN_HEALTH
from mandated.runtime.installation import Installation
from projections.bookkeeping import attempts, cursors
from projections.records import Effect, Ticket
from projections.tables import LIVE

TicketKind = Literal["undelivered", "awaiting_answer", "blocked", "failed", "over_budget"]
Kind = Literal[
    "paused",
    "low_disk",
    "log_unwritable",
    "stop_unrecorded",
    "service_failing",
    "not_running",
    "delayed",
    "source_failing",
    "source_lagging",
    "stuck",
    "no_channel",
    "no_worker",
    "unavailable",
    "texts_dropped",
    "silent",
    "unscreened",
    TicketKind,
]

_SHOWN: Final = 20
_LIVE_PHASES: Final[tuple[Phase, ...]] = tuple(phase for phase in get_args(Phase) if phase != "ended")
_TICKET_WORDS: Final[dict[TicketKind, tuple[str, str]]] = {
    "undelivered": ("could not be started", "Mend the cause, then `mandated retry {id}`."),
    "awaiting_answer": ("has asked a question", "Answer on its Thread, or `mandated stop {id}`."),
    "blocked": ("is blocked", "Reply on its Thread, or `mandated retry {id}`, or stop it."),
    "failed": ("has failed", "See `mandated ticket {id}`, then retry or stop it."),
    "over_budget": ("has reached a budget", "`mandated retry {id}` renews the allowance."),
}
_EFFECT_WORDS: Final = {
    "reply": "Replies to {}",
    "resolve": "Resolving reviews on {}",
    "publish": "Publishing {}",
    "turn": "Preparing a turn of {}",
}

_decision, _ticket, _effect = LIVE.decisions.c, LIVE.tickets.c, LIVE.effects.c


class Condition(msgspec.Struct, frozen=True):
    kind: Kind
    subject: str
    """A Ticket's or Decision's id, a Source's name, `service`, or `others` for those that are not listed one by one."""
    message: str
    """The host's own words, like `advice`."""
    advice: str
    detail: str | None = None
    """An agent's or an outside system's words."""
    count: int = 1
    occasion: int = 0
    """Differs when the same thing befalls the same subject again."""
    replies: tuple[int, ...] = ()
    """The first of the replies that this is about. They can be withdrawn."""


class SourceHealth(msgspec.Struct, frozen=True):
    name: str
    caught_up_at: Instant | None = None
    """None, like the lag, for a Source that is not polled or has never been read."""
    lag_seconds: float | None = None
    error: str | None = None


def conditions(state: Snapshot, installation: Installation, shown: int = _SHOWN) -> list[Condition]:
    """The service's own come first. Of the Decisions, and of each phase, the latest `shown` are listed one by one."""
    stuck = list(_stuck_effects(state))
    stuck += list(_without_channel(state, installation, tried={condition.subject for condition in stuck}))
    return [
        *_of_progress(state, installation, explained={condition.subject for condition in stuck}),
        *_of_service(state, installation),
        *_of_sources(state, installation),
        *stuck,
        *_unavailable(state, shown),
        *_of_tickets(state, shown),
        *_needing_attention(state, shown),
    ]


def status_json(state: Snapshot, installation: Installation) -> Json:
    found, ledger = conditions(state, installation), state.ledger
    return {
        "ok": not found,
        "conditions": msgspec.to_builtins(found),
        "paused": ledger.paused,
        "head": state.log.head()._asdict(),
        "policy": ledger.policy,
        "mode": state.policy(ledger.policy).mode if ledger.policy else None,
        "decisions": ledger.decisions,
        "waiting_triggers": waiting_triggers(state),
        "tickets": tickets_by_phase(state),
        "sources": msgspec.to_builtins(sources(state, installation)),
    }


def tickets_by_phase(state: Snapshot) -> dict[Phase, int]:
    """The two phases that can grow without bound, `queued` and `ended`, follow from the rest and are not counted."""
    ledger, counted = state.ledger, [phase for phase in _LIVE_PHASES if phase != "queued"]
    query = sa.select(_ticket.phase, sa.func.count()).where(_ticket.phase.in_(counted)).group_by(_ticket.phase)
    live: dict[Phase, int] = dict.fromkeys(_LIVE_PHASES, 0)
    live.update((phase, count) for phase, count in state.connection.execute(query))
    return live | {"queued": ledger.live_tickets - sum(live.values()), "ended": ledger.tickets - ledger.live_tickets}


def waiting_triggers(state: Snapshot) -> int:
    return _count(state, LIVE.triggers.c.queue.is_not(None))


def sources(state: Snapshot, installation: Installation) -> list[SourceHealth]:
    known, now = {}, log_time(state.connection)
    for name, at, error in state.connection.execute(
        sa.select(cursors.c.source, cursors.c.caught_up_at, cursors.c.error)
    ):
        lag = max(0.0, round(seconds_between(at, now), 1)) if at else None
        known[name] = SourceHealth(name, at, lag, error)
    return [known.get(name, SourceHealth(name)) for name in installation.config.sources]


def free_bytes(installation: Installation) -> int:
    return shutil.disk_usage(installation.home.path).free


def duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
    return next((f"{seconds // size:,.0f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.0f} s")


def _count(state: Snapshot, *where: sa.ColumnElement[bool]) -> int:
    return state.connection.scalar(sa.select(sa.func.count()).where(*where)) or 0


def delayed(queue: Queue, seconds: float) -> Condition:
    what = "Judging messages" if queue.kind == "trigger" else _EFFECT_WORDS[queue.kind].format(queue.subject)
    advice = "A rate limit, or a service that does not answer, may be the cause. See `mandated doctor`."
    return Condition("delayed", queue.subject, f"{what}: no progress for {duration(seconds)}.", advice)


def _of_progress(state: Snapshot, installation: Installation, explained: set[str]) -> Iterator[Condition]:
    """Whether anything works off the queues. `explained` has the subjects whose wait another condition is about."""
    for id in dict.fromkeys(stop.ticket or "" for stop in pending_stops.saved(installation.home.path)):
        advice = f"The service records it once the log can be written. Without a service, `mandated stop {id}` does."
        yield Condition("stop_unrecorded", id, f"The stop of {id} is not in the log yet.", advice)
    try:
        report = control.report_of_service(installation.home)
    except TimeoutError:
        yield Condition("service_failing", "service", "The service does not answer.", "Restart it if that lasts.")
        return
    if report is not None:
        yield from (each for each in msgspec.convert(report, list[Condition]) if each.subject not in explained)
    elif not backend(state.connection).is_locked_elsewhere(state.connection):
        oldest = oldest_waiting(state, installation, serving=False)
        if positions := [position for queue, position in oldest.items() if queue.subject not in explained]:
            seconds = seconds_between(state.log.row(min(positions))[3], log_time(state.connection))
            if seconds > installation.config.health.max_lag_minutes * 60:
                message = f"No service is running, and work has been waiting for {duration(seconds)}."
                yield Condition("not_running", "service", message, "Start `mandated serve`, or `mandated run`.")


def _of_service(state: Snapshot, installation: Installation) -> Iterator[Condition]:
    if state.ledger.paused:
        yield Condition("paused", "service", "The service is paused.", "`mandated resume` releases it.")
    free, least = free_bytes(installation) // 1024**2, installation.config.health.min_free_megabytes
    if free < least:
        message = f"The home's disk has {free:,} MB free, so turns wait."
        yield Condition("low_disk", "service", message, f"They go on at {least:,} MB.")
    if dropped := state.ledger.dropped_texts.on(day_of(log_time(state.connection))):
        message = f"Strangers' text has reached its daily limit. Messages stored without their text: {dropped:,}."
        advice = "Block the senders at the Source, list them, or raise `stranger_megabytes_per_day` under [budgets]."
        yield Condition("texts_dropped", "service", message, advice, count=dropped)
    for id, cause in waiting_turns(installation.home.path).items():
        advice = "Start `mandated worker`, or see `mandated doctor`."
        yield Condition("no_worker", id, f"{id} waits for a worker.", advice, cause)


def _of_sources(state: Snapshot, installation: Installation) -> Iterator[Condition]:
    for source in sources(state, installation):
        name, lag = source.name, source.lag_seconds
        if source.error:
            advice = "It is tried again by itself. `mandated doctor` checks the credentials."
            yield Condition("source_failing", name, f"Reading {name} fails.", advice, source.error)
        elif lag is not None and lag > installation.config.health.max_lag_minutes * 60:
            message = f"{name} has not been read for {duration(lag)}."
            yield Condition("source_lagging", name, message, "See that `mandated serve` is running.")


def _stuck_effects(state: Snapshot) -> Iterator[Condition]:
    """A Channel's count as one, since they share a cause."""
    failing = state.connection.execute(attempts.select().where(attempts.c.failures >= SHOWS_IN_HEALTH)).all()
    state.effects.prefetch(row.effect for row in failing)
    groups: dict[tuple[str, str], list[tuple[Effect, sa.Row[Any]]]] = {}
    for row in failing:
        if (effect := state.effects.get(row.effect)) and effect.revision == row.revision:
            groups.setdefault((effect.kind, effect.source or effect.ticket or ""), []).append((effect, row))
    for (kind, subject), group in groups.items():
        worst = max((row for _, row in group), key=lambda row: row.failures)
        message = f"{_EFFECT_WORDS[kind].format(subject)} failed {worst.failures:,} times."
        replies = tuple(sorted(effect.place for effect, _ in group)[:_SHOWN]) if kind == "reply" else ()
        advice = "Mend the cause; it is tried again." + _how_to_withdraw(replies)
        if not replies:
            advice += f" `mandated stop {group[0][0].ticket}` gives it up, with the Ticket."
        yield Condition("stuck", subject, message, advice, worst.error, len(group), replies=replies)


def _how_to_withdraw(replies: tuple[int, ...]) -> str:
    return f" `mandated withdraw {replies[0]}` gives the oldest up." if replies else ""


def _without_channel(state: Snapshot, installation: Installation, tried: set[str]) -> Iterator[Condition]:
    # One seek for each Source. Its replies may have piled up for as long as the log is old.
    following = sa.select(sa.func.min(_effect.source)).where(_effect.kind == "reply")
    oldest = sa.select(_effect.place).where(_effect.kind == "reply")
    oldest = oldest.order_by(_effect.urgent, _effect.place).limit(_SHOWN)
    name = ""
    while name := state.connection.scalar(following.where(_effect.source > name)):
        source = installation.sources.get(name)
        if not (source and source.channel) and name not in tried:
            lack = "has no credentials to send them with" if source else "is no longer in the configuration"
            replies = tuple(state.connection.scalars(oldest.where(_effect.source == name)))
            advice = "`mandated replies --state waiting` lists them, and `mandated doctor` says what is missing."
            advice += _how_to_withdraw(replies)
            yield Condition("no_channel", name, f"Replies wait, because {name} {lack}.", advice, replies=replies)


def _unavailable(state: Snapshot, shown: int) -> Iterator[Condition]:
    unhandled = _decision.unhandled == sa.true()
    latest = state.decisions.find(LIVE.decisions.select.where(unhandled).order_by(_decision.number.desc()).limit(shown))
    if len(latest) == shown and (rest := _count(state, unhandled) - shown):
        advice = "`mandated reevaluate --unavailable`, or `mandated dismiss --unavailable`."
        yield Condition(
            "unavailable", "others", f"Earlier Decisions that are unavailable: {rest:,}.", advice, count=rest
        )
    for decision in reversed(latest):
        message = f"{decision.id} could not be judged ({decision.reason})."
        yield Condition("unavailable", decision.id, message, f"`mandated reevaluate {decision.id}`, or dismiss it.")


def _of_tickets(state: Snapshot, shown: int) -> Iterator[Condition]:
    for phase, (happened, advice) in _TICKET_WORDS.items():
        in_phase = _ticket.phase == phase
        latest = state.tickets.find(LIVE.tickets.select.where(in_phase).order_by(_ticket.number.desc()).limit(shown))
        if len(latest) == shown and (rest := _count(state, in_phase) - shown):
            message = f"Earlier Tickets in the phase {phase}: {rest:,}."
            yield Condition(phase, "others", message, f"`mandated tickets --phase {phase}` lists them.", count=rest)
        for ticket in reversed(latest):
            yield Condition(
                phase,
                ticket.id,
                f"{ticket.id} {happened}.",
                advice.format(id=ticket.id),
                need_of(state, ticket),
                occasion=ticket.question.reply if ticket.question else ticket.assignments + ticket.usage.turns,
            )


def _needing_attention(state: Snapshot, shown: int) -> Iterator[Condition]:
    wanted = _ticket.needs_attention == sa.true()
    latest = state.tickets.find(LIVE.tickets.select.where(wanted).order_by(_ticket.number.desc()).limit(shown))
    if len(latest) == shown and (rest := _count(state, wanted) - shown):
        message = f"Earlier Tickets with a message that may have gone unheard: {rest:,}."
        yield Condition("silent", "others", message, "They are listed once the later ones are dealt with.", count=rest)
    for ticket in reversed(latest):
        id, occasion = ticket.id, ticket.usage.turns
        if ticket.unscreened:
            message = f"{id} has a message that may mean stop, and the model could not check it."
            advice = f"Read it. Then `mandated stop {id}`, or `mandated retry {id}` to go on."
            yield Condition("unscreened", id, message, advice, state.text(state.triggers[ticket.unscreened].text))
        if ticket.silent:
            message = f"{id} ended its turn without a result or an answer."
            advice = f"See `mandated ticket {id}`. Then reply on its Thread, `mandated retry {id}`, or stop it."
            yield Condition("silent", id, message, advice, occasion=occasion)


def need_of(state: Snapshot, ticket: Ticket) -> str | None:
    if ticket.start_failure:
        return state.text(ticket.start_failure)
    if ticket.question and ticket.phase not in ("failed", "over_budget"):
        return state.text(ticket.question.text)
    return ticket.budget or (state.text(ticket.report.summary) if ticket.report else None)
