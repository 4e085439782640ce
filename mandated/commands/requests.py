"""The commands that write. Each is a value, so it can be run in this process or sent to the running service."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

import msgspec

from eventlog.arrivals import Arrival
from eventlog.events import DecisionDismissed, DecisionLabelled, Event, ReplyWithdrawn
from eventlog.vocabulary import Label
from mandated.assessment import prompts
from mandated.engine import commands, settings
from mandated.engine.state import Events, Person, Refused
from mandated.home.installation import Installation
from mandated.queries.answers import Json, as_dict
from mandated.queries.decisions import decision_view
from mandated.queries.earlier_commands import EarlierCommand, already, latest, pause_or_resume
from mandated.queries.replies import reply_views
from mandated.queries.tickets import ticket_view
from mandated.queries.usage import limit_reached
from mandated.service.backfill import judge_some, refresh_teams
from mandated.service.source_intake import SourceIntake
from mandated.service.stopping import stop_ticket
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer


async def _ignore_progress(done: int, total: int) -> None:
    pass


class Context(NamedTuple):
    writer: Writer
    installation: Installation
    progress: Callable[[int, int], Awaitable[None]] = _ignore_progress


class WriteRequest(msgspec.Struct, frozen=True, kw_only=True, tag_field="request", tag=True):
    async def perform(self, context: Context) -> Any:
        """Returns what JSON can carry."""
        return await context.writer.submit(self.transact)

    def transact(self, state: Transaction) -> Any:
        raise TypeError(f"{type(self).__name__} must override `perform` or `transact`")


Send = Callable[[WriteRequest], Any]


class Receive(WriteRequest, frozen=True, kw_only=True):
    source: str
    arrivals: list[Arrival]
    history: bool = False
    cursor: str | None = None
    person: Person

    async def perform(self, context: Context) -> Json:
        intake = SourceIntake(context.writer, context.installation, self.source, history=self.history)
        return msgspec.structs.asdict(await intake.receive(self.arrivals, self.cursor, self.person))


class HistoryCursor(WriteRequest, frozen=True):
    source: str

    async def perform(self, context: Context) -> str | None:
        return await SourceIntake(context.writer, context.installation, self.source, history=True).cursor()


class JudgeHistory(WriteRequest, frozen=True):
    read_teams: bool = False

    async def perform(self, context: Context) -> Json:
        if self.read_teams:
            await refresh_teams(context.writer, context.installation)
        return msgspec.structs.asdict(await judge_some(context.writer, context.installation))


class _OnTicket(WriteRequest, frozen=True):
    ticket: str
    person: Person


class Stop(_OnTicket, frozen=True):
    async def perform(self, context: Context) -> Json:
        return await stop_ticket(context.writer, self.ticket, self.person)


class Retry(_OnTicket, frozen=True):
    def transact(self, state: Transaction) -> Json:
        state.run(commands.retry(state, self.ticket, self.person))
        ticket = commands.ticket_named(state, self.ticket)
        result = as_dict(ticket_view(state, ticket)) | {"changed": True}
        if held := ticket.spending_hold:
            result["message"] = f"{ticket.id} has a new Assignment, but stays on hold: {limit_reached(held)}."
        return result


class _OnDecision(WriteRequest, frozen=True):
    decision: str
    person: Person

    def _run(self, state: Transaction, events: Events) -> Json:
        before = state.position
        state.run(events)
        decision = commands.decision_named(state, self.decision)
        return as_dict(decision_view(decision, state.triggers[decision.trigger])) | {"changed": state.position > before}

    def _earlier(self, state: Transaction, kind: type[Event]) -> EarlierCommand | None:
        decision = commands.decision_named(state, self.decision)
        state.flush_log()
        return latest(state, decision.trigger, kind, decision=decision.id)


class Reevaluate(_OnDecision, frozen=True):
    one_of_many: bool = False

    def transact(self, state: Transaction) -> Json:
        return self._run(state, commands.reevaluate(state, self.decision, self.person, one_of_many=self.one_of_many))


class Dismiss(_OnDecision, frozen=True):
    def transact(self, state: Transaction) -> Json:
        result = self._run(state, commands.dismiss(state, self.decision, self.person))
        if not result["changed"]:
            first = self._earlier(state, DecisionDismissed)
            result["message"] = already(f"{result['id']} was dismissed already", first, self.person.reason)
        return result


class SetLabel(_OnDecision, frozen=True):
    label: Label
    base: Label | Literal["none"] | None = None
    """The label that the person saw. If someone has set another since, that one stays."""

    def transact(self, state: Transaction) -> Json:
        decision = commands.decision_named(state, self.decision)
        if decision.label and (decision.label == self.label or self.base not in (None, decision.label)):
            first = self._earlier(state, DecisionLabelled)
            message = already(f"{decision.id} was labelled {decision.label} already", first, self.person.reason)
            if decision.label != self.label:
                raise Refused(f"{message} That label stays.")
        else:
            message = None
        result = self._run(state, commands.label(state, self.decision, self.label, self.person))
        return result | {"message": message} if message else result


class Withdraw(WriteRequest, frozen=True):
    reply: int
    person: Person

    def transact(self, state: Transaction) -> Json:
        before = state.position
        state.run(commands.withdraw(state, self.reply, self.person))
        (reply,) = reply_views(state, [state.replies[self.reply]])
        if state.position > before:
            return as_dict(reply) | {"changed": True}
        state.flush_log()
        first = latest(state, state.event(self.reply).subject, ReplyWithdrawn, reply=self.reply)
        message = already(f"Reply {self.reply} was withdrawn already", first, self.person.reason)
        return as_dict(reply) | {"changed": False, "message": message}


class SetPaused(WriteRequest, frozen=True):
    paused: bool
    person: Person

    def transact(self, state: Transaction) -> Json:
        if state.global_state.paused == self.paused:
            state.flush_log()
            first = pause_or_resume(state)
            sentence = (
                "It was paused already" if self.paused else "It was not paused" + ": it was resumed" * bool(first)
            )
            return {"paused": self.paused, "changed": False, "message": already(sentence, first, self.person.reason)}
        state.run((commands.pause if self.paused else commands.resume)(state, self.person))
        return {"paused": self.paused, "changed": True}


class SavePrompt(WriteRequest, frozen=True):
    name: str
    text: str | None
    base: int
    origin: str
    person: Person

    def transact(self, state: Transaction) -> Json:
        text, default = prompts.override(self.name, self.text), prompts.default_digest(self.name)
        before = state.position
        state.run(settings.save_prompt(state, self.name, text, default, self.base, self.origin, self.person))
        saved = state.prompts.get(self.name)
        return {"name": self.name, "revision": saved.revision if saved else 0, "changed": state.position > before}
