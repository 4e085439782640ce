"""The operations that an Executor may use during one turn."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival, source_of
from eventlog.events import Agent
from eventlog.masking import masked, masked_json
from eventlog.thread_names import plain_thread
from executors.port import Refusal
from mandated.assessment.prompts import Prompts
from mandated.engine.state import Refused
from mandated.engine.work.agents import identify
from mandated.engine.work.calls import take_call
from mandated.engine.work.turns import in_force, spend
from mandated.engine.work.visibility import subscribed
from mandated.home.failures import log_failure
from mandated.home.installation import Installation
from mandated.service.briefing import thread_messages
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.transaction import Transaction
from projections.records import RunningTurn, Thread
from projections.thread_keys import place_id_of
from sources.port import Later, SourceError


class TurnHost:
    def __init__(self, writer: StopsFirstWriter, installation: Installation, ticket: str, turn: RunningTurn) -> None:
        self._writer, self._installation, self._ticket, self._turn = writer, installation, ticket, turn

    async def call(self, call: dict[str, Any]) -> None:
        call = masked_json(call, self._installation.secrets())
        if cause := await self._writer.decide_with_retry(take_call, self._ticket, self._turn, call):
            raise Refusal(cause)

    async def read(self, thread: str) -> list[dict[str, Any]]:
        def allowed(state: Transaction) -> Thread:
            if not in_force(state.tickets[self._ticket], self._turn.number):
                raise Refused("this turn is over")
            return subscribed(state, state.tickets[self._ticket], thread)

        try:
            key, place_id = await self._writer.submit_with_retry(
                lambda state: (name := allowed(state).key, place_id_of(state, name))
            )
            found = await backstory_of(self._installation, key, place_id)
            return await self._writer.submit_with_retry(
                lambda state: thread_messages(state, state.tickets[self._ticket], allowed(state), found)[0]
            )
        except (Refused, Later) as refusal:
            raise Refusal(str(refusal)) from None

    async def skill(self, name: str) -> str:
        text = await self._writer.submit_with_retry(lambda state: Prompts(state.saved_prompts()).skill(name))
        if text is None:
            raise Refusal(f"there is no skill named {name}")
        return text

    async def spent(self, tokens: int, output: int | None) -> None:
        await self._writer.decide_with_retry(spend, self._ticket, self._turn.number, tokens, output)

    async def identify(self, agent: Agent) -> None:
        agent = msgspec.convert(masked_json(msgspec.to_builtins(agent), self._installation.secrets()), Agent)
        await self._writer.decide_with_retry(identify, self._ticket, self._turn.number, agent)


async def backstory_of(installation: Installation, thread: str, place_id: str | None) -> Sequence[Arrival]:
    """The Thread's earlier messages, from its Source. If that fails, one message that tells the agent so."""
    source = installation.sources.get(source_of(thread))
    try:
        await installation.confirm_place(thread, place_id)
        found = await source.backstory(thread) if source else ()
    except SourceError as error:
        text = f"[What this Thread held earlier could not be read: {log_failure(f'reading {thread}', error)}]"
        found = [Arrival(key=f"{thread}/unread", thread=thread, scope="", sender_kind="ci", text=text)]
    secrets, keys = installation.secrets(), {plain_thread(thread): thread}
    return [replace(each, thread=keys.get(each.thread, each.thread), text=masked(each.text, secrets)) for each in found]
