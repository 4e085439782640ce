"""Runs the cases of `policy test` through the real Engine and router, on a temporary log in memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, NamedTuple

import anyio
import sqlalchemy as sa
from msgspec.structs import replace

import migrations
from eventlog.arrivals import Arrival, source_of
from eventlog.events import PolicyChanged
from eventlog.places import forge_teams, settings_at
from eventlog.policy import Policy, as_listed, fold_case, policy_hash
from eventlog.untrusted import BadInput
from mandated.assessment.cases import Case, CaseMessage, CaseOutcome, EarlierMessage
from mandated.assessment.prompts import Prompts
from mandated.assessment.routes import Card, Routing
from mandated.engine.intake.cards import card_for
from mandated.engine.intake.decisions import decide, decide_pass, through_gate
from mandated.engine.intake.evals import judge
from mandated.engine.intake.model_routes import apply_routing
from mandated.engine.intake.receiving import receive
from mandated.engine.settings import apply_policy
from mandated.engine.state import Budgets, Events, Person, Refused, State, current_policy
from mandated.engine.teams import record_members
from mandated.home.clock import wall_clock
from mandated.service.stops_first import stops_first
from mandated.service.transaction import Transaction
from projections.rebuild import Rebuild
from projections.records import Trigger

if TYPE_CHECKING:
    from mandated.assessment.model import ModelRouter

_CALLS_AT_ONCE: Final = 4
_LONGEST_WAIT_SECONDS: Final = 60
_THREAD: Final = "case"


class HomeFacts(NamedTuple):
    """What the cases take from the real home."""

    workplaces: Mapping[str, str | None]
    """By Source, the repository in which its requests work."""
    teams: Mapping[tuple[str, str], Collection[str]]
    """By Source and forge team, the logins of its members."""


@dataclass
class _TestInstallation:
    """An installation in which messages name their place, and no Executor runs."""

    workplaces: Mapping[str, str | None]
    has_model: bool = False
    candidates_per_call: int = 1
    has_executor: bool = False
    budgets: Budgets = field(default_factory=Budgets)

    def place(self, thread: str) -> str:
        return source_of(thread)

    def workplace(self, source: str) -> str | None:
        return self.workplaces.get(source)

    def listens(self, thread: str) -> bool:
        return True


class CaseRunner:
    """Each case starts from a log with only the policy and has its own model calls, so that none can affect another."""

    def __init__(
        self, policy: Policy, prompts: Prompts, router: "ModelRouter | None", home: HomeFacts | None = None
    ) -> None:
        self._home = home or HomeFacts({}, {})
        self._policy, self._prompts, self._router = policy, prompts, router
        self._now = wall_clock()
        self._asked, self._model_answered = 0, False
        self._engine = sa.create_engine("sqlite://")
        with self._engine.begin() as connection:
            migrations.upgrade(connection)
            Rebuild(connection).step()
            state = Transaction(connection, _TestInstallation(self._home.workplaces))
            state.now = self._now
            state.run(apply_policy(state, policy, "policy test", Person("policy test")))
            state.flush()
            self._applied = next(each for *_, each in state.log.about("policy") if isinstance(each, PolicyChanged))

    async def outcomes(self, cases: Mapping[str, Case], progress: Callable[[int], None]) -> dict[str, CaseOutcome]:
        """Raises BadInput, before any call, for a case that cannot be set up, and Refused if the model is down."""
        steps = {name: self._play(name, case, ()) for name, case in cases.items()}
        done = {name: step for name, step in steps.items() if isinstance(step, CaseOutcome)}
        waiting = ((name, step) for name, step in steps.items() if isinstance(step, Card))

        async def work(router: "ModelRouter") -> None:
            for name, card in waiting:
                done[name] = await self._ask(router, name, cases[name], card)
                progress(len(done))

        if self._router:
            async with anyio.create_task_group() as workers:
                for _ in range(_CALLS_AT_ONCE):
                    workers.start_soon(work, self._router)
        return {name: done[name] for name in cases}

    def close(self) -> None:
        self._engine.dispose()

    async def _ask(self, router: "ModelRouter", name: str, case: Case, card: Card) -> CaseOutcome:
        answers: list[Routing] = []
        step: CaseOutcome | Card = card
        while isinstance(step, Card):
            if answers and answers[-1].retry_after:
                await anyio.sleep(min(answers[-1].retry_after, _LONGEST_WAIT_SECONDS))
            policy = settings_at(self._policy, step.place).policy
            answers.append(await router.route([step], self._prompts, policy, policy_hash(self._policy)))
            self._model_answered |= answers[-1].failure not in ("timeout", "model_error")
            step = self._play(name, case, answers)
        self._asked += 1
        # If the model is down, do not wait for three timeouts in each of a hundred cases.
        if self._asked == _CALLS_AT_ONCE * 2 and not self._model_answered:
            raise Refused(f"the model does not answer: {answers[-1].problem}; `mandated doctor` says more")
        return step

    def _play(self, name: str, case: Case, answers: Sequence[Routing]) -> CaseOutcome | Card:
        """The case from its start, with the model's answers so far: its outcome, or the model's next card."""
        installation = _TestInstallation(self._home.workplaces)
        with closing(self._engine.connect()) as never_committed:
            state = Transaction(never_committed, installation)
            state.now = self._now
            state.remember_policy(self._applied)
            state.run(_fill_teams(state, case, self._home))
            for number, earlier in enumerate(case.earlier, 1):
                trigger = _receive(state, case, number, earlier, earlier.thread or _THREAD)
                state.run(_decide_earlier(state, trigger, earlier, f"case.{name}: earlier message {number}"))
            installation.has_model = self._router is not None
            trigger = _receive(state, case, len(case.earlier) + 1, case, _THREAD)
            owned = bool(trigger.owners)
            stops_first(lambda state: state.run(judge(state, [trigger])))(state)
            unread = iter(answers)
            while card := card_for(state, trigger.thread, 1):
                if (answer := next(unread, None)) is None:
                    return card
                state.run(apply_routing(state, [card], answer, state.global_state.policy_position))
            return _with_answers(_outcome(state, trigger, owned), trigger, answers)


def _account(said: CaseMessage) -> str | None:
    """A case has no account ids, so the name stands in for one."""
    return said.sender and as_listed(said.sender, "bots")


def _fill_teams(state: State, case: Case, home: HomeFacts) -> Events:
    source, claimed = str(case.source), set(map(fold_case, case.teams))
    accounts = set(filter(None, map(_account, (case, *case.earlier))))
    for team in sorted(forge_teams(current_policy(state), source)):
        members = accounts & {as_listed(login, "bots") for login in home.teams.get((source, team), ())}
        members |= {account} if team in claimed and (account := _account(case)) else set()
        if members:
            yield from record_members(state, source, team, {member: member for member in members})


def _receive(state: Transaction, case: Case, number: int, said: CaseMessage, thread: str) -> Trigger:
    fields = {name: getattr(said, name) for name in CaseMessage.__struct_fields__}
    fields |= {"sender_id": _account(said), "place": case.place and f"{case.source}:{case.place}"}
    arrival = Arrival(key=f"{case.source}:{number}", thread=f"{case.source}:{thread}", scope=str(case.scope), **fields)
    state.run(receive(state, [arrival]))
    return state.triggers[arrival.key]


def _decide_earlier(state: State, trigger: Trigger, earlier: EarlierMessage, where: str) -> Events:
    candidate = through_gate(state, trigger)
    if earlier.accepted:
        if not trigger.waiting or trigger.stop or candidate.gate.strength != "explicit":
            raise BadInput(f"{where} cannot be `accepted`: under this policy it does not explicitly ask for new work")
        yield from decide_pass(state, candidate)
    elif trigger.waiting:
        yield decide(state, candidate, "ignore", "no_request")


def _outcome(state: State, trigger: Trigger, owned: bool) -> CaseOutcome:
    if trigger.decision is None:
        return CaseOutcome(outcome="owned" if owned else "attach")
    decision = state.decisions[trigger.decision]
    outcome = "accept" if decision.would_accept else decision.outcome
    return CaseOutcome(outcome=outcome, reason=decision.reason, rules=decision.rules)


def _with_answers(outcome: CaseOutcome, trigger: Trigger, answers: Sequence[Routing]) -> CaseOutcome:
    if not answers:
        return outcome
    last = answers[-1]
    # The service lets an owned message pass when the model fails, but then nothing was tested.
    if last.failure:
        outcome = replace(outcome, outcome="unavailable", reason=last.failure)
    return replace(
        outcome,
        route=next((route for route in last.routes if route.trigger == trigger.key), None),
        problem=(last.problem or trigger.last_problem) if outcome.outcome == "unavailable" else None,
        requests=sum(answer.requests for answer in answers),
        tokens=sum(answer.tokens for answer in answers),
    )
