"""Handing replies and resolutions to their Channels."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from eventlog.events import FirstQueued, ResolveEnded
from eventlog.masking import masked
from mandated.engine.intake.stops import decide_stops
from mandated.engine.state import Events, State
from mandated.engine.work.publishing import record_resolved
from mandated.engine.work.replies import record_sent, withdraw_replies
from mandated.home.failures import logged
from mandated.home.installation import Installation
from mandated.service.effects import queue
from mandated.service.jobs import Jobs
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from projections.records import Effect, Reply
from projections.tables import LIVE
from sources.port import Channel, Later, Outgoing, Undeliverable


class _Resolution(NamedTuple):
    effect: Effect
    thread: str
    facts: Mapping[str, str]
    last_try: bool
    """Its Ticket has ended, so nobody could withdraw it once it is stuck."""


class Deliveries:
    """One job for each Channel, so its writes go out one after another."""

    def __init__(self, writer: Writer, installation: Installation, jobs: Jobs, started_at: int) -> None:
        self._writer, self._installation, self._jobs = writer, installation, jobs
        self._started_at = started_at
        self._doubtful: set[int] = set()
        self._quiet_until: dict[str, float] = {}

    def due(self, state: Transaction) -> list[str]:
        """The Sources whose Channel is free and has something to do."""
        return [
            name
            for name, source in self._installation.sources.items()
            if source.channel
            and f"channel {name}" not in self._jobs
            and self._quiet_until.get(name, 0) <= time.monotonic()
            and (queue.due(state, "reply", 1, source=name) or queue.due(state, "resolve", 1, source=name))
        ]

    def start(self, sources: Sequence[str]) -> None:
        for name in sources:
            self._jobs.start(f"channel {name}", self._deliver, name, self._installation.sources[name].channel)

    def withdraw_orphans(self, state: Transaction) -> None:
        """Give up the resolutions of Sources that have left the configuration."""
        effect, configured = LIVE.effects.c, list(self._installation.sources)
        orphans = LIVE.effects.select.where(effect.kind == "resolve", effect.source.not_in(configured))
        for orphan in state.effects.find(orphans):
            state.run(_withdraw_resolution(state, orphan))

    async def _deliver(self, source: str, channel: Channel) -> None:
        try:
            while await self._send(source, channel) or await self._resolve(source, channel):
                pass
        except Later as later:
            self._quiet_until[source] = time.monotonic() + later.seconds

    async def _send(self, source: str, channel: Channel) -> bool:
        batch, outgoing = await self._writer.submit(lambda state: self._next_replies(state, source, channel.batch))
        if not batch:
            return False
        ids = [effect.place for effect in batch]
        self._doubtful.update(ids)
        try:
            await channel.send(outgoing)
        except Later:
            raise
        except Undeliverable as refusal:
            await self._writer.decide(withdraw_replies, ids, str(refusal))
            self._doubtful.difference_update(ids)
        except Exception as error:
            await self._failed(batch, logged(f"a reply on {outgoing[0].thread}", error))
        else:
            await self._writer.decide(record_sent, ids)
            self._doubtful.difference_update(ids)
        return True

    def _next_replies(self, state: Transaction, source: str, limit: int) -> tuple[list[Effect], list[Outgoing]]:
        # A stop withdraws what is unsent, so one that has arrived goes first.
        state.run(decide_stops(state))
        batch = queue.due(state, "reply", limit, source=source)
        state.replies.prefetch(effect.place for effect in batch)
        replies = [state.replies[effect.place] for effect in batch]
        state.tickets.prefetch(reply.ticket for reply in replies if reply.ticket)
        state.triggers.prefetch(reply.trigger for reply in replies if reply.trigger)
        state.threads.prefetch(reply.thread for reply in replies)
        secrets, texts = self._installation.secrets(), state.reply_texts(replies)
        return batch, [self._outgoing(state, r, masked(text, secrets)) for r, text in zip(replies, texts, strict=True)]

    def _outgoing(self, state: Transaction, reply: Reply, text: str) -> Outgoing:
        thread, trigger = state.thread(reply.thread).key, state.triggers[reply.trigger] if reply.trigger else None
        # Positions repeat in another home, or after a restore. With the microsecond of queuing they do not.
        first = reply.first_queued or FirstQueued(position=reply.id, at=reply.at)
        mark = sha256(f"{first.position} {first.at} {reply.thread}".encode()).hexdigest()[:20]
        return Outgoing(
            key=f"R-{first.position}-{mark}",
            ticket=reply.ticket,
            thread=thread,
            purpose=reply.purpose,
            text=text,
            # A Channel looks for an earlier attempt from this time on, by its own clock.
            queued_at=datetime.fromisoformat(first.at) - timedelta(seconds=self._writer.clock.ahead),
            in_reply_to=trigger.facts if trigger and trigger.facts and trigger.thread == thread else {},
            maybe_sent=reply.id <= self._started_at or reply.id in self._doubtful,
        )

    async def _resolve(self, source: str, channel: Channel) -> bool:
        def next_one(state: Transaction) -> _Resolution | None:
            for effect in queue.due(state, "resolve", 1, source=source):
                trigger = state.triggers[effect.trigger or ""]
                ended = not state.tickets[effect.ticket or ""].live
                last_try = ended and queue.failures_of(state, effect) + 1 >= queue.SHOWS_IN_HEALTH
                return _Resolution(effect, state.thread(trigger.thread).key, trigger.facts or {}, last_try)
            return None

        resolution = await self._writer.submit(next_one)
        if resolution is None:
            return False
        effect, thread, facts, last_try = resolution
        try:
            await channel.resolve(thread, facts)
        except Later:
            raise
        except Exception as error:
            cause = logged(f"resolving a review on {thread}", error)
            if last_try or isinstance(error, Undeliverable):
                await self._writer.decide(_withdraw_resolution, effect)
            else:
                await self._failed([effect], cause)
        else:
            await self._writer.decide(record_resolved, effect.ticket or "", effect.trigger or "")
        return True

    async def _failed(self, batch: list[Effect], cause: str) -> None:
        cause = masked(cause, self._installation.secrets())
        await self._writer.submit(lambda state: queue.note_failure(state, batch, cause))


def _withdraw_resolution(state: State, effect: Effect) -> Events:
    if effect.ticket and effect.trigger and effect.trigger in state.tickets[effect.ticket].unresolved:
        yield ResolveEnded(ticket=effect.ticket, trigger=effect.trigger, withdrawn=True)
