"""The Channel, the model and the Executor: slow, failing and wilful until the world calms down."""

from contextlib import suppress

import anyio
import anyio.lowlevel

from executors.port import ExecutorError, Pushed, Refusal, TurnResult
from mandated.assessment.cards import pack
from mandated.assessment.routes import Assessment, Route, Routing, RuleVerdict
from sources.port import Channel, Later, SourceError
from tests.simulation.place_rules import written_in
from tests.simulation.promises import ONE_TURN
from tests.simulation.stop_rules import SECONDS_TO_STOP

DONE = {"tool": "report", "summary": "Done.", "status": "ready"}


class SimulatedSource:
    """A Source. The world hands its messages in, as a webhook would."""

    forge = watch = None

    def __init__(self, world, name):
        self.world, self.name, self.channel = world, name, FlakyChannel(world)

    def place(self, thread):
        return written_in(thread)

    async def team_members(self, team):
        return await self.world.team_members(f"@{team}")

    def listens(self, thread):
        return True

    def secrets(self):
        return ()

    async def images(self, message):
        return ()

    async def listen(self, intake):
        pass

    async def backstory(self, thread):
        await self.world.race(thread, 0.1)
        return self.world.backstory(thread)


class FlakyChannel(Channel):
    batch = 2

    def __init__(self, world):
        self.world = world

    async def send(self, replies):
        world, referee = self.world, self.world.referee
        for reply in replies:
            referee.reply_leaves(reply)
        for reply in replies:
            await self._travel()
            referee.reply_lands(reply)
        await self._travel()
        more = referee.replies_waiting(replies[-1].ticket) > len(replies)
        await world.race(replies[-1].thread, 0.1, eagerness=12 if more else 1)
        if world.mishap(0.03):
            raise Later(3)

    async def resolve(self, thread, facts):
        await self._travel()

    async def _travel(self):
        await self.world.delay(0.4)
        if self.world.mishap(0.1):
            raise SourceError("the connection broke")


class WilfulModel:
    def __init__(self, world, settings):
        self.world, self.settings, self.dice = world, settings, world.dice

    def pack(self, cards):
        return pack(cards, self.settings.bytes_per_call, self.settings.candidates_per_call)

    async def route(self, cards, prompts, policy, policy_hash):
        # A real request is not sent if the service is already ending.
        await anyio.lowlevel.checkpoint_if_cancelled()
        self.world.model_asked(cards, policy_hash)
        await self.world.race(cards[0].thread, 2, eagerness=2)
        about = {"model": "simulated", "prompts": {}, "shown": {}}
        if self.world.mishap(0.12):
            return Routing(**about, failure=self.dice.choice(["timeout", "model_error", "bad_assessment"]))
        candidates = [candidate for card in cards for candidate in card.candidates]
        routes = [self._route(each, policy) for each in candidates * 2 if not self.world.mishap(0.3)]
        self.dice.shuffle(routes)
        return Routing(**about, routes=tuple(routes))

    def _route(self, candidate, policy):
        dice, message = self.dice, candidate.message
        verdicts = tuple(RuleVerdict(name, dice.random() < 0.6) for name in (*policy.rules, "made-up"))
        evidence = ("never said",) if self.world.mishap(0.1) else (message.text,)
        assessment = None if self.world.mishap(0.1) else Assessment(verdicts, dice.random() < 0.9, evidence)
        action = dice.choices(["accept", "attach", "ignore", "stop"], [10, 4, 3, 1])[0]
        if candidate.owned_by and self.world.theme == "stops" and dice.random() < 0.5:
            return Route(message.trigger, "stop")
        return Route(message.trigger, action, dice.choice([None, *[self.world.some_ticket()] * 3]), None, assessment)

    def secrets(self):
        return ()

    async def aclose(self):
        pass


class WilfulExecutor:
    def __init__(self, world):
        self.world, self.dice, self.busy = world, world.dice, set()

    async def run(self, turn, host):
        world, id = self.world, turn.briefing.ticket
        rules, thread = world.referee.stop_rules, turn.briefing.request["thread"]
        world.executor_reads(id, turn.briefing)
        rules.process_starts(id)
        world.referee.require(id not in self.busy, ONE_TURN, id)
        if world.mishap(0.05):
            return TurnResult("not_started", "no such program")
        self.busy.add(id)
        unanswered = self._to_answer(turn.briefing)
        try:
            for _ in range(self.dice.randrange(5)):
                if world.mishap(0.07):
                    await anyio.sleep(SECONDS_TO_STOP * 2)
                raced = await world.race(thread, 1.5)
                rules.process_runs(id)
                with suppress(Refusal):
                    await (host.call(DONE) if raced else self._act(turn.briefing, host, unanswered))
            await world.delay(0.5)
        finally:
            self.busy.discard(id)
        return TurnResult(
            self.dice.choice(["failed", "timed_out", "interrupted"]) if world.mishap(0.12) else "finished"
        )

    def _to_answer(self, briefing):
        """It answers each message once in a turn, and does not remember a turn that was cut off."""
        request = briefing.request["key"]
        owned = [each["trigger"] for each in briefing.inputs if each["owned"]]
        facts = self.world.witness.facts
        return [key for key in dict.fromkeys([*owned, request]) if ("served", request, key) not in facts]

    async def _act(self, briefing, host, unanswered):
        world, roll = self.world, self.dice.random()
        if world.mishap(0.1):
            await host.spent(600, 100)
        elif roll < 0.1:
            thread = self.dice.choice([briefing.request["thread"], world.some_thread()])
            world.executor_reads(briefing.ticket, await host.read(thread))
        elif roll < 0.35 and unanswered:
            key = unanswered.pop()
            repeated = ("answered", briefing.request["key"], key) in world.witness.facts
            world.referee.reached("an answer is repeated after a turn was cut off", repeated)
            await host.call({"tool": "answer", "trigger": key, "text": f"{briefing.request['key']} answers {key}"})
            if world.mishap(0.3 if world.theme == "restores" else 0.02):
                world.machine.end_life(crash=True)
        else:
            await host.call(self._call(briefing))

    def _call(self, briefing):
        dice, report = self.dice, {"tool": "report", "summary": "So far."}
        messages = [(each["trigger"], each["thread"]) for each in briefing.inputs if each["trigger"]]
        trigger, thread = dice.choice(messages or [(briefing.request["key"], self.world.some_thread())])
        calls = [
            *[report | {"status": "ready", "pull_request": {"title": "A change"}}] * 3,
            *[report | {"status": "ready"}] * 2,
            report | {"status": dice.choice(["blocked", "failed", "dropped", "stopped"])},
            report | {"status": "progress", "question": dice.choice([None, "This?", "That?"])},
            *[{"tool": "handback", "trigger": trigger}] * 2,
            {"tool": "resolve", "trigger": trigger},
            {"tool": "thread_follow", "thread": self.world.some_thread()},
            {"tool": "thread_unrelated", "thread": thread},
        ]
        return dice.choice(calls)

    async def publish(self, ticket, repository, wanted, turn, review):
        referee = self.world.referee
        await self.world.race(referee.tickets[ticket].request.said.thread, 1, eagerness=10)
        referee.stop_rules.about_to_publish(ticket)
        if self.world.mishap(0.2):
            raise self.dice.choice([Refusal, ExecutorError])("the push failed")
        if not await wanted():
            raise Refusal("it is no longer wanted")
        referee.pushes(ticket)
        await self.world.delay(1)
        return Pushed(base="main", commits=(f"{self.dice.getrandbits(160):040x}",))

    async def workspaces(self):
        return ()

    def secrets(self):
        return ()
