"""Pushing a Ticket's commits to its branch, and opening its pull request."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final

import anyio.to_thread
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.events import PublishingRequested
from executors.port import Blocked, Refusal
from mandated.engine.work.publishing import Push, record_pull_request, record_push, record_refusal, still_wanted
from mandated.home.repositories import Destination, destination_of
from mandated.service.effects import queue
from mandated.service.effects.push_review import PushReview
from mandated.service.effects.runner import Attempt, Handler
from mandated.service.recording import record_diff
from mandated.service.transaction import Transaction
from projections.records import Effect, Ticket
from sources.port import Changed, Opened, Proposal, SourceError, Undeliverable

_AT_ONCE: Final = 4


@dataclass
class Publishing(Handler):
    kind = "publish"
    refusals = (Refusal,)

    def due(self, state: Transaction) -> list[Effect]:
        return queue.due(state, "publish", _AT_ONCE + len(self.jobs))

    def has_room(self, effect: Effect) -> bool:
        return len(self.running) < _AT_ONCE

    def called_off(self, state: Transaction) -> list[tuple[str, float]]:
        tickets = [state.tickets[effect.ticket or ""] for effect in self.running.copy()]
        return [(ticket.id, 0) for ticket in tickets if not ticket.publishing]

    def attempt(self, state: Transaction, effect: Effect) -> Attempt[None] | None:
        ticket, request = state.tickets[effect.ticket or ""], effect.revision
        if not ticket.publishing:
            return None
        id, source, turn = ticket.id, ticket.mandate.source, ticket.usage.turns
        destination = destination_of(self.installation, state, ticket)
        proposal = self._proposal(state, ticket, request, destination)
        commit = ticket.held_work.commit if ticket.held_work else None
        push = Push(request, ticket.ready_turn if commit else turn, destination.place)
        review = PushReview(
            self.writer,
            id,
            request,
            commit,
            partial(self._may_go_out, id, request),
            self.mask,
            destination.branch,
            push,
        )

        async def publish() -> None:
            with self.writer.stops.cancelling(id):
                try:
                    await self._publish(destination, proposal, review, source, turn, push)
                except (Blocked, Changed, Undeliverable) as error:
                    await self.writer.decide_with_retry(record_refusal, id, request, self.mask(str(error)), True)

        return Attempt(
            effects=[effect],
            doing=f"publishing {id}",
            perform=publish,
            give_up=lambda cause: self.writer.decide(record_refusal, id, request, cause),
        )

    async def _publish(
        self, destination: Destination, proposal: Proposal, review: PushReview, source: str, turn: int, push: Push
    ) -> None:
        id, request, writer = proposal.ticket, review.request, self.writer
        may_go_out = partial(self._may_go_out, id, request)
        if destination.place and not destination.forge:
            raise SourceError(f"the Source `{source_of(destination.place)}` has no credentials to publish with")
        warning = None
        if repository := await destination.repository():
            executor = await writer.submit(lambda state: self.installation.publisher_of(state.tickets[id]))
            pushed = await executor.publish(id, repository, may_go_out, turn, review)
            push = push._replace(files=pushed.files and self.mask(pushed.files))
            await writer.decide_with_retry(record_push, id, repository.branch, pushed.commits, push)
            if pushed.commits and pushed.diff is not None:
                await writer.submit_with_retry(partial(record_diff, id, pushed.commits[-1], pushed.diff))
            proposal, warning = replace(proposal, base=pushed.base, branch=repository.branch), pushed.warning
            if repository.borrowed:
                proposal = replace(proposal, current=destination.thread, title=None, body=None)
            elif proposal.current == destination.thread:
                # The Ticket may no longer commit to the requester's pull request, so it opens its own.
                proposal = replace(proposal, current=None)
        position = None
        if destination.forge:
            position, signed = await anyio.to_thread.run_sync(self._checkpoint)
            proposal = replace(proposal, checkpoint=signed)
        if await may_go_out():
            opened = await destination.forge.propose(proposal) if destination.forge else Opened(f"{source}:{id}/pr")
            written = position if opened.has_checkpoint else None
            await writer.decide_with_retry(
                record_pull_request, id, request, opened.thread, opened.url, warning, written, opened.place_id
            )

    def _checkpoint(self) -> tuple[int, str]:
        from mandated.home.signing import checkpoint

        signed = checkpoint(self.installation.home)
        return signed.position, msgspec.json.encode(signed).decode()

    async def _may_go_out(self, id: str, request: int, allowed: Callable[[Transaction], bool] = lambda _: True) -> bool:
        stops = self.writer.stops
        wanted = await self.writer.submit(
            lambda state: still_wanted(state, id, request) and id not in stops and allowed(state)
        )
        if not wanted or id in stops:
            return False
        # A cancelled push may still succeed, and the log would not know. So from here on a stop lets it finish.
        stops.publishing.add(id)
        return True

    def _proposal(self, state: Transaction, ticket: Ticket, request: int, destination: Destination) -> Proposal:
        asked, trigger = state.event(request), state.triggers[ticket.mandate.trigger]
        title, body = (asked.title, asked.body) if isinstance(asked, PublishingRequested) else (None, None)
        return Proposal(
            ticket=ticket.id,
            place=destination.place or "",
            branch=destination.branch,
            base="",
            title=self.mask(state.text(title.id)) if title else None,
            body=self.mask(state.text(body.id)) if body else None,
            request=trigger.url or trigger.key,
            policy=ticket.mandate.policy,
            current=ticket.pull_request,
            own_issue=destination.own_issue,
        )
