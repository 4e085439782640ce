"""Taking a Ticket's commits to its branch, and its branch to a pull request."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.events import PublishingRequested
from executors.masking import masked
from executors.port import Executor, Refusal
from mandated.engine.publishing import record_pull_request, record_push, record_refusal, still_wanted
from mandated.runtime import effects
from mandated.runtime.failures import logged
from mandated.runtime.installation import Installation
from mandated.runtime.jobs import Jobs
from mandated.runtime.repositories import Destination, destination_of
from mandated.runtime.transaction import Transaction
from mandated.runtime.writer import Unwritable, Writer
from projections.records import Effect
from sources.port import Later, Opened, Proposal, SourceError

_AT_ONCE: Final = 4


class _Work(NamedTuple):
    destination: Destination
    proposal: Proposal
    source: str
    turn: int


class Publishing:
    def __init__(self, writer: Writer, installation: Installation, jobs: Jobs, executor: Executor) -> None:
        self._writer, self._installation, self._jobs, self._executor = writer, installation, jobs, executor
        self._under_way: set[str] = set()

    def called_off(self, state: Transaction) -> list[str]:
        """The Tickets whose attempt is under way and no longer wanted."""
        return [id for id in self._under_way.copy() if not state.tickets[id].publishing]

    def due(self, state: Transaction) -> list[Effect]:
        return effects.due(state, "publish", _AT_ONCE + len(self._jobs))

    def start(self, due: Sequence[Effect]) -> None:
        for effect in due:
            if effect.ticket and effect.ticket not in self._jobs and len(self._under_way) < _AT_ONCE:
                self._under_way.add(effect.ticket)
                self._jobs.start(effect.ticket, self._attempt, effect.ticket, effect)

    async def _attempt(self, id: str, effect: Effect) -> None:
        try:
            with self._writer.stops.cancelling(id):
                await self._publish(id, effect.revision)
        except Refusal as refusal:
            if await self._writer.decide(still_wanted, id, effect.revision):
                await self._writer.decide(record_refusal, id, effect.revision, self._masked(str(refusal)))
        except Unwritable:
            raise
        except Later as later:
            seconds = later.seconds
            await self._writer.submit(lambda state: effects.defer(state, effect, seconds))
        except Exception as error:
            cause = self._masked(logged(f"publishing {id}", error))
            await self._writer.submit(lambda state: effects.note_failure(state, [effect], cause))
        finally:
            self._under_way.discard(id)

    async def _publish(self, id: str, request: int) -> None:
        writer, stops = self._writer, self._writer.stops

        async def may_go_out() -> bool:
            wanted = await writer.submit(lambda state: state.run(still_wanted(state, id, request)) and id not in stops)
            if not wanted or id in stops:
                return False
            # A push that is cut off may land all the same, and the log would not know. So it is left to finish.
            stops.publishing.add(id)
            return True

        destination, proposal, source, turn = await writer.submit(lambda state: self._work(state, id, request))
        if destination.place and not destination.forge:
            raise SourceError(f"the Source `{source_of(destination.place)}` has no credentials to publish with")
        if repository := await destination.repository():
            pushed = await self._executor.publish(id, repository, may_go_out, turn)
            await writer.insist(lambda state: state.run(record_push(state, id, repository.branch, pushed.commits)))
            proposal = replace(proposal, base=pushed.base)
        if await may_go_out():
            opened = await destination.forge.propose(proposal) if destination.forge else Opened(f"{source}:{id}/pr")
            await writer.insist(
                lambda state: state.run(record_pull_request(state, id, request, opened.thread, opened.url))
            )

    def _work(self, state: Transaction, id: str, request: int) -> _Work:
        ticket, asked = state.tickets[id], state.event(request)
        trigger = state.triggers[ticket.mandate.trigger]
        destination = destination_of(self._installation, ticket, trigger)
        title, body = (asked.title, asked.body) if isinstance(asked, PublishingRequested) else (None, None)
        proposal = Proposal(
            ticket=id,
            place=destination.place or "",
            branch=destination.branch,
            base="",
            title=self._masked(state.text(title.id)) if title else None,
            body=self._masked(state.text(body.id)) if body else None,
            request=trigger.url or trigger.key,
            policy=ticket.mandate.policy,
            current=ticket.pull_request,
        )
        return _Work(destination, proposal, ticket.mandate.source, ticket.usage.turns)

    def _masked(self, text: str) -> str:
        return masked(text, self._installation.secrets())
