"""The conditions that need a person now, each with advice on what to do."""

from collections.abc import Callable, Iterator, Mapping
from typing import Final, Literal

import msgspec

from eventlog.instants import Instant, day_of, seconds_between
from mandated.engine.work.budgets import describe
from mandated.queries import usage
from mandated.queries.earlier_commands import current_pause
from mandated.queries.forge_health import renames_that_matter, unreadable_teams
from projections.queries import health as sql
from projections.queries.backlog import Queue, oldest_waiting
from projections.queries.effect_queue import Tries, tried_effects
from projections.records import Effect, Ticket
from projections.snapshot import Snapshot

SHOWS_IN_HEALTH: Final = 3
"""After this many failures an effect needs a person."""


TicketKind = Literal["undelivered", "awaiting_approval", "awaiting_answer", "blocked", "failed", "over_budget"]
Kind = Literal[
    "paused",
    "proposal",
    "low_disk",
    "checkpoint_failing",
    "log_unwritable",
    "stop_unrecorded",
    "service_failing",
    "not_running",
    "delayed",
    "source_failing",
    "source_lagging",
    "team_unreadable",
    "place_renamed",
    "stuck",
    "no_channel",
    "no_worker",
    "model_failing",
    "unavailable",
    "texts_dropped",
    "spending",
    "silent",
    "unscreened",
    TicketKind,
]

_SHOWN: Final = 20
_TICKET_WORDS: Final[dict[TicketKind, tuple[str, str]]] = {
    "undelivered": ("could not be started", "Fix the cause, then `mandated retry {id}`."),
    "awaiting_approval": ("waits for approval", "`mandated diff {id}` shows the change."),
    "awaiting_answer": ("has asked a question", "Answer on its Thread, or `mandated stop {id}`."),
    "blocked": ("is blocked", "Reply on its Thread, or `mandated retry {id}`, or stop it."),
    "failed": ("has failed", "See `mandated ticket {id}`, then retry or stop it."),
    "over_budget": ("has reached a budget", "`mandated retry {id}` renews the budget."),
}
_EFFECT_WORDS: Final = {
    "reply": "Replies to {}",
    "resolve": "Resolving reviews on {}",
    "publish": "Publishing {}",
    "turn": "Preparing a turn of {}",
}


class Condition(msgspec.Struct, frozen=True):
    kind: Kind
    subject: str
    """A Ticket's or Decision's id, a Source's name, `service`, or `others` for those that are not listed one by one."""
    message: str
    """Written by this program, like `advice`."""
    advice: str
    detail: str | None = None
    """Written by an agent or an outside system."""
    count: int = 1
    occasion: int = 0
    """Differs when the same thing happens to the same subject again."""
    replies: tuple[int, ...] = ()
    """The first of the replies that this is about. They can be withdrawn."""


class SourceHealth(msgspec.Struct, frozen=True):
    name: str
    caught_up_at: Instant | None = None
    """None, like the lag, for a Source that is not polled or has never been read."""
    lag_seconds: float | None = None
    error: str | None = None


class HostStatus(msgspec.Struct, frozen=True, kw_only=True):
    """The facts that the conditions depend on and that the projections do not hold."""

    now: Instant
    """The log's time, which may be ahead of `clock`."""
    clock: Instant
    max_lag_seconds: float
    free_bytes: int
    min_free_megabytes: int
    sources: list[str]
    can_reply: Callable[[str], bool]
    """Whether a configured Source has credentials to send replies. Asking loads the Sources' code."""
    has_executor: bool
    has_model: bool = False
    checkpoint_failure: str | None = None
    unrecorded_stops: list[str]
    waiting_for_worker: Mapping[str, str | None]
    """Ticket ids, each with the cause."""
    service_conditions: list[Condition] | None
    """What the service reports about itself. None if no service runs, here or on another machine."""


NO_ANSWER: Final = Condition("service_failing", "service", "The service does not answer.", "Restart it if that lasts.")


def conditions(state: Snapshot, host: HostStatus, shown: int = _SHOWN) -> list[Condition]:
    """Those of the service come first. For Decisions and for each phase, the latest `shown` are listed one by one."""
    stuck = list(_stuck_effects(state, host))
    stuck += list(_without_channel(state, host, tried={condition.subject for condition in stuck}))
    return [
        *_queue_conditions(state, host, explained={condition.subject for condition in stuck}),
        *_service_conditions(state, host),
        *_source_conditions(state, host),
        *_forge_conditions(state),
        *stuck,
        *_spending(state, host, shown),
        *_proposals(state, shown),
        *_unavailable(state, shown),
        *_ticket_conditions(state, shown),
        *_needing_attention(state, shown),
    ]


def source_health(state: Snapshot, host: HostStatus) -> list[SourceHealth]:
    known = {
        name: SourceHealth(name, at, max(0.0, round(seconds_between(at, host.now), 1)) if at else None, error)
        for name, (at, error) in sql.polled_sources(state).items()
    }
    return [known.get(name, SourceHealth(name)) for name in host.sources]


def duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
    return next((f"{seconds // size:,.0f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.0f} s")


def delayed(queue: Queue, seconds: float) -> Condition:
    what = "Judging messages" if queue.kind == "trigger" else _EFFECT_WORDS[queue.kind].format(queue.subject)
    advice = "A rate limit, or a service that does not answer, may be the cause. See `mandated doctor`."
    return Condition("delayed", queue.subject, f"{what}: no progress for {duration(seconds)}.", advice)


def _queue_conditions(state: Snapshot, host: HostStatus, explained: set[str]) -> Iterator[Condition]:
    """Whether the queues move. `explained` has the subjects whose delay another condition already explains."""
    for id in host.unrecorded_stops:
        advice = f"The service records it once the log can be written. Without a service, `mandated stop {id}` does."
        yield Condition("stop_unrecorded", id, f"The stop of {id} is not in the log yet.", advice)
    if host.service_conditions is not None:
        yield from (each for each in host.service_conditions if each is NO_ANSWER or each.subject not in explained)
        return
    oldest = oldest_waiting(state, host.sources, has_executor=host.has_executor, serving=False)
    if positions := [position for queue, position in oldest.items() if queue.subject not in explained]:
        seconds = seconds_between(state.log.row(min(positions))[3], host.now)
        if seconds > host.max_lag_seconds:
            message = f"No service is running, and work has been waiting for {duration(seconds)}."
            yield Condition("not_running", "service", message, "Start `mandated serve`, or `mandated run`.")


def _service_conditions(state: Snapshot, host: HostStatus) -> Iterator[Condition]:
    if pause := current_pause(state):
        yield Condition(
            "paused", "service", "The service is paused.", "`mandated resume` starts it again.", f"Paused {pause}."
        )
    # Only a call can show that the model is back, so the condition ends when nothing is left to ask it about.
    problem = state.global_state.model_problem if host.has_model else None
    if problem and (sql.count_waiting_triggers(state) or sql.unhandled_decisions(state, 1)[0]):
        advice = "`mandated doctor` tests it. Once it works, reevaluate the messages that could not be judged."
        yield Condition("model_failing", "model", f"The latest call to the model failed: {problem}.", advice)
    free, least = host.free_bytes // 1024**2, host.min_free_megabytes
    if free < least:
        message = f"The home's disk has {free:,} MB free, so turns wait."
        yield Condition("low_disk", "service", message, f"They continue at {least:,} MB.")
    if failure := host.checkpoint_failure:
        advice = "Check `to` under [checkpoints]. It is retried automatically."
        yield Condition("checkpoint_failing", "service", "The hourly checkpoint could not be sent.", advice, failure)
    if dropped := state.global_state.dropped_texts.on(day_of(host.now)):
        message = f"Strangers' text has reached its daily limit. Messages stored without their text: {dropped:,}."
        advice = "Block the senders at the Source, list them, or raise `stranger_megabytes_per_day` under [budgets]."
        yield Condition("texts_dropped", "service", message, advice, count=dropped)
    for id, cause in host.waiting_for_worker.items():
        advice = "Start `mandated worker`, or see `mandated doctor`."
        yield Condition("no_worker", id, f"{id} waits for a worker.", advice, cause)


def _source_conditions(state: Snapshot, host: HostStatus) -> Iterator[Condition]:
    for source in source_health(state, host):
        name, lag = source.name, source.lag_seconds
        if source.error:
            advice = "It is retried automatically. `mandated doctor` checks the credentials."
            yield Condition("source_failing", name, f"Reading {name} fails.", advice, source.error)
        elif lag is not None and lag > host.max_lag_seconds:
            message = f"{name} has not been read for {duration(lag)}."
            yield Condition("source_lagging", name, message, "Check that `mandated serve` is running.")


def _forge_conditions(state: Snapshot) -> Iterator[Condition]:
    for source, name, team in unreadable_teams(state):
        if team.expired:
            effect = "has been unreadable for a day, so it admits and approves nobody"
        else:
            effect = "cannot be read. Its last known members count for a day"
        advice = "It is retried automatically. Check the team's name, and that the credentials may read it."
        message = f"The team {name} of {source} {effect}."
        yield Condition("team_unreadable", f"{source}:{name}", message, advice, team.cause, occasion=int(team.expired))
    for old, new in renames_that_matter(state):
        message = f"{old} was renamed to {new}. It keeps the settings of its old name."
        advice = "Make sure that the policy has the right table for the new name, then run `mandated policy apply`."
        yield Condition("place_renamed", new, message, advice)


def _stuck_effects(state: Snapshot, host: HostStatus) -> Iterator[Condition]:
    """All the failing replies of one Source make one condition, because they share a cause."""
    groups: dict[tuple[str, str], list[tuple[Effect, Tries]]] = {}
    for effect, tries in tried_effects(state, min_failures=SHOWS_IN_HEALTH):
        groups.setdefault((effect.kind, effect.source or effect.ticket or ""), []).append((effect, tries))
    for (kind, subject), group in groups.items():
        worst = max((tries for _, tries in group), key=lambda tries: tries.failures)
        message = f"{_EFFECT_WORDS[kind].format(subject)} failed {worst.failures:,} times."
        replies = tuple(sorted(effect.place for effect, _ in group)[:_SHOWN]) if kind == "reply" else ()
        advice = "Fix the cause. It is retried automatically." + _how_to_withdraw(replies)
        if not replies:
            first, _ = group[0]
            advice += f" `mandated stop {first.ticket}` cancels it and ends the Ticket."
        yield Condition("stuck", subject, message, advice, worst.error, len(group), replies=replies)


def _how_to_withdraw(replies: tuple[int, ...]) -> str:
    return f" `mandated withdraw {replies[0]}` cancels the oldest." if replies else ""


def _without_channel(state: Snapshot, host: HostStatus, tried: set[str]) -> Iterator[Condition]:
    for name in sql.sources_with_waiting_replies(state):
        configured = name in host.sources
        if not (configured and host.can_reply(name)) and name not in tried:
            lack = "has no credentials to send them with" if configured else "is no longer in the configuration"
            replies = sql.oldest_waiting_replies(state, name, _SHOWN)
            advice = "`mandated replies --state waiting` lists them, and `mandated doctor` says what is missing."
            advice += _how_to_withdraw(replies)
            yield Condition("no_channel", name, f"Replies wait, because {name} {lack}.", advice, replies=replies)


def _proposals(state: Snapshot, shown: int) -> Iterator[Condition]:
    proposals = list(state.global_state.proposals.items())
    if rest := len(proposals) - len(latest := proposals[-shown:] if shown else []):
        message = f"Earlier proposals that wait for a second person: {rest:,}."
        yield Condition("proposal", "others", message, "`mandated policy proposals` shows them.", count=rest)
    for hash, position in latest:
        message = f"Policy {hash[:12]} is proposed, and waits for a second person."
        advice = f"Read `mandated policy proposals`. Then `mandated policy approve {hash[:12]}`, or withdraw it."
        yield Condition("proposal", hash[:12], message, advice, occasion=position)


def _spending(state: Snapshot, host: HostStatus, shown: int) -> Iterator[Condition]:
    for each in [each for each in usage.limits(state, host.now, host.clock) if each.needs_warning][:shown]:
        used = f"{each.used:,} of {each.tokens_per_month:,} tokens"
        message = f"The spending limit {each.limit} is at {each.percent}% for {each.month}: {used}."
        advice = "At 100% its Tickets wait for the next month. See `mandated usage`, or raise `tokens_per_month`."
        occasion = int(each.month.replace("-", "")) * 2 + (each.percent >= 100)
        yield Condition("spending", each.limit, message, advice, occasion=occasion)


def _unavailable(state: Snapshot, shown: int) -> Iterator[Condition]:
    latest, rest = sql.unhandled_decisions(state, shown)
    if rest:
        advice = "`mandated reevaluate --unavailable`, or `mandated dismiss --unavailable`."
        message = f"Earlier Decisions that are unavailable: {rest:,}."
        yield Condition("unavailable", "others", message, advice, count=rest)
    for decision in latest:
        message = f"{decision.id} could not be judged ({decision.reason})."
        yield Condition("unavailable", decision.id, message, f"`mandated reevaluate {decision.id}`, or dismiss it.")


def _ticket_conditions(state: Snapshot, shown: int) -> Iterator[Condition]:
    for phase, (happened, advice) in _TICKET_WORDS.items():
        latest, rest = sql.tickets_in_phase(state, phase, shown)
        if rest:
            message = f"Earlier Tickets in the phase {phase}: {rest:,}."
            yield Condition(phase, "others", message, f"`mandated tickets --phase {phase}` lists them.", count=rest)
        for ticket in latest:
            message, need = f"{ticket.id} {happened}.", need_of(state, ticket)
            what_to_do = usage.HOW_A_HOLD_ENDS if ticket.spending_hold else advice.format(id=ticket.id)
            occasion = ticket.question.reply if ticket.question else ticket.assignments + ticket.usage.turns
            occasion += ticket.held_work.position if ticket.held_work else 0
            yield Condition(phase, ticket.id, message, what_to_do, need, occasion=occasion)


def _needing_attention(state: Snapshot, shown: int) -> Iterator[Condition]:
    latest, rest = sql.tickets_needing_attention(state, shown)
    if rest:
        message = f"Earlier Tickets with a message that may have been missed: {rest:,}."
        yield Condition("silent", "others", message, "They are listed once the later ones are dealt with.", count=rest)
    for ticket in latest:
        id, occasion = ticket.id, ticket.usage.turns
        if ticket.unscreened:
            message = f"{id} has a message that may mean stop, and the model could not check it."
            advice = f"Read it. Then `mandated stop {id}`, or `mandated retry {id}` to continue."
            yield Condition("unscreened", id, message, advice, state.text(state.triggers[ticket.unscreened].text))
        if ticket.silent:
            message = f"{id} ended its turn without a result or an answer."
            advice = f"See `mandated ticket {id}`. Then reply on its Thread, `mandated retry {id}`, or stop it."
            yield Condition("silent", id, message, advice, occasion=occasion)


def need_of(state: Snapshot, ticket: Ticket) -> str | None:
    """Why the Ticket waits for a person."""
    # It imports much of the Engine, which a `status` with nothing to show does not need.
    from mandated.queries.approvals import held_view

    if ticket.start_failure:
        return state.text(ticket.start_failure)
    if ticket.spending_hold:
        return usage.limit_reached(ticket.spending_hold)
    if ticket.phase == "awaiting_approval" and (held := held_view(state, ticket)):
        return held.summary
    if ticket.question and ticket.phase not in ("failed", "over_budget"):
        return state.text(ticket.question.text)
    if ticket.budget:
        cause = describe(ticket.budget, ticket.budget_limit)
        return f"{cause[0].upper()}{cause[1:]}."
    return state.text(ticket.report.summary) if ticket.report else None
