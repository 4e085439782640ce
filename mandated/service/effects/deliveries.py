"""The effects that go through a Source's Channel: sending replies and resolving review comments."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Final

from eventlog.events import FirstQueued
from eventlog.instants import after
from eventlog.masking import masked
from mandated.engine.work.publishing import record_resolved
from mandated.engine.work.replies import record_sent, withdraw_replies
from mandated.home.installation import Installation
from mandated.queries.health import SHOWS_IN_HEALTH
from mandated.service.effects import queue
from mandated.service.effects.runner import Attempt, Handler
from mandated.service.transaction import Transaction
from projections.queries import effect_queue
from projections.records import Effect, EffectKind, Reply
from projections.thread_keys import has_lost_name, place_id_of
from sources.port import Outgoing, Undeliverable

_RECENT_SECONDS: Final = 3


@dataclass
class Replies(Handler):
    kind = "reply"
    refusals = (Undeliverable,)
    started_at: int
    """The log's position when the service started. An earlier service may have sent the replies before it."""
    _maybe_sent: set[int] = field(default_factory=set, init=False)

    def due(self, state: Transaction) -> list[Effect]:
        return _next_for_each_channel(state, self.installation, "reply")

    def attempt(self, state: Transaction, effect: Effect) -> Attempt[None] | None:
        channel = self.installation.sources[effect.source].channel
        if not (channel and (batch := queue.due(state, "reply", channel.batch, source=effect.source))):
            return None
        ids = [each.place for each in batch]
        outgoing = self._read(state, ids)
        place_ids = {
            each.thread: place_id_of(state, each.thread)
            for each in outgoing
            if not _accepts_recent_request(state, each)
        }

        async def send() -> None:
            for thread, place_id in place_ids.items():
                await self.installation.confirm_place(thread, place_id)
            self._maybe_sent.update(ids)
            await channel.send(outgoing)

        async def finish(_: None) -> None:
            await self.writer.decide(record_sent, ids)
            self._maybe_sent.difference_update(ids)

        async def withdraw(cause: str) -> None:
            await self.writer.decide(withdraw_replies, ids, cause)
            self._maybe_sent.difference_update(ids)

        doing = f"a reply on {outgoing[0].thread}"
        return Attempt(effects=batch, doing=doing, perform=send, finish=finish, give_up=withdraw)

    def _read(self, state: Transaction, ids: list[int]) -> list[Outgoing]:
        state.replies.prefetch(ids)
        replies = [state.replies[id] for id in ids]
        state.tickets.prefetch(reply.ticket for reply in replies if reply.ticket)
        state.triggers.prefetch(reply.trigger for reply in replies if reply.trigger)
        state.threads.prefetch(reply.thread for reply in replies)
        secrets, texts = self.installation.secrets(), state.reply_texts(replies)
        return [self._outgoing(state, reply, masked(text, secrets)) for reply, text in zip(replies, texts, strict=True)]

    def _outgoing(self, state: Transaction, reply: Reply, text: str) -> Outgoing:
        thread, trigger = state.thread(reply.thread).key, state.triggers[reply.trigger] if reply.trigger else None
        # Positions repeat in another home, or after a restore. The time of queuing makes the key unique.
        first = reply.first_queued or FirstQueued(position=reply.id, at=reply.at)
        mark = sha256(f"{first.position} {first.at} {reply.thread}".encode()).hexdigest()[:20]
        return Outgoing(
            key=f"R-{first.position}-{mark}",
            ticket=reply.ticket,
            thread=thread,
            purpose=reply.purpose,
            text=text,
            # A Channel looks for an earlier attempt from this time on, by its own clock.
            queued_at=datetime.fromisoformat(first.at) - timedelta(seconds=self.writer.clock.ahead),
            in_reply_to=trigger.facts if trigger and trigger.facts and trigger.thread == thread else {},
            maybe_sent=reply.id <= self.started_at or reply.id in self._maybe_sent,
        )


class Resolutions(Handler):
    kind = "resolve"

    def due(self, state: Transaction) -> list[Effect]:
        return _next_for_each_channel(state, self.installation, "resolve")

    def attempt(self, state: Transaction, effect: Effect) -> Attempt[None] | None:
        channel = self.installation.sources[effect.source].channel
        if not (channel and effect in queue.due(state, "resolve", 1, source=effect.source)):
            return None
        ticket, trigger = effect.ticket or "", state.triggers[effect.trigger or ""]
        thread = state.thread(trigger.thread).key
        place_id = place_id_of(state, thread)

        async def resolve() -> None:
            await self.installation.confirm_place(thread, place_id)
            await channel.resolve(thread, trigger.facts or {})

        return Attempt(
            effects=[effect],
            doing=f"resolving a review on {thread}",
            perform=resolve,
            finish=lambda _: self.writer.decide(record_resolved, ticket, trigger.key),
            give_up=lambda _: self.writer.decide(record_resolved, ticket, trigger.key, withdrawn=True),
        )

    def is_hopeless(self, state: Transaction, effect: Effect, error: Exception, failures: int) -> bool:
        # Once its Ticket has ended, no command could withdraw a resolution that is stuck.
        ended = not state.tickets[effect.ticket or ""].live
        return isinstance(error, Undeliverable) or (ended and failures >= SHOWS_IN_HEALTH)

    def withdraw_orphans(self, state: Transaction) -> None:
        """Give up the resolutions of Sources that are no longer configured."""
        for orphan in effect_queue.of_other_sources(state, "resolve", list(self.installation.sources)):
            state.run(record_resolved(state, orphan.ticket or "", orphan.trigger or "", withdrawn=True))


def _accepts_recent_request(state: Transaction, reply: Outgoing) -> bool:
    """Such a request has just shown which repository has the name."""
    accepts = reply.purpose == "acknowledgement" and reply.ticket and state.tickets[reply.ticket].live
    last = state.thread(reply.thread).last_dated if accepts and not reply.maybe_sent else None
    is_recent = last is not None and min(last) > after(state.now, -_RECENT_SECONDS)
    return is_recent and not has_lost_name(state, reply.thread)


def _next_for_each_channel(state: Transaction, installation: Installation, kind: EffectKind) -> list[Effect]:
    names = [name for name, source in installation.sources.items() if source.channel]
    return [effect for name in names for effect in queue.due(state, kind, 1, source=name)]
