"""The Channel, the model and the Executor: slow, failing and wilful until the world calms down."""

from contextlib import suppress

import anyio

from executors.port import ExecutorError, Pushed, Refusal, TurnResult
from mandated.assessment.cards import pack
from mandated.assessment.routes import Assessment, Route, Routing, RuleVerdict
from sources.port import Channel, Later, SourceError
from tests.simulation.referee import ONE_TURN

# A stop has to reach the process by the next pass, and a pass that meets a full disk is repeated.
SECONDS_TO_END_A_TURN = 8


class Place:
    """A Source that is one place. The world hands its messages in, as a webhook would."""

    forge = None

    def __init__(self, world, name):
        self.name, self.channel = name, FlakyChannel(world)

    def place(self, thread):
        return self.name

    def listens(self, thread):
        return True

    def secrets(self):
        return ()

    async def listen(self, intake):
        pass

    async def backstory(self, thread):
        return ()


class FlakyChannel(Channel):
    batch = 2

    def __init__(self, world):
        self.world = world

    async def send(self, replies):
        world, referee = self.world, self.world.referee
        ids = [int(reply.key.split("-")[1]) for reply in replies]
        for id in ids:
            referee.reply_leaves(id)
        for id, reply in zip(ids, replies, strict=True):
            await self._travel()
            # Like a real Channel, it looks for an earlier copy only when it is told that there may be one.
            if not (reply.maybe_sent and id in referee.landed):
                referee.reply_lands(id)
        await self._travel()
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
        await self.world.delay(2)
        about = {"model": "simulated", "prompts": {}, "shown": {}}
        if self.world.mishap(0.12):
            return Routing(**about, failure=self.dice.choice(["timeout", "model_error", "bad_assessment"]))
        messages = [candidate.message for card in cards for candidate in card.candidates]
        routes = [self._route(message, policy) for message in messages * 2 if not self.world.mishap(0.3)]
        self.dice.shuffle(routes)
        return Routing(**about, routes=tuple(routes))

    def _route(self, message, policy):
        dice = self.dice
        verdicts = tuple(RuleVerdict(name, dice.random() < 0.6) for name in (*policy.rules, "made-up"))
        evidence = ("never said",) if self.world.mishap(0.1) else (message.text,)
        assessment = None if self.world.mishap(0.1) else Assessment(verdicts, dice.random() < 0.9, evidence)
        action = dice.choices(["accept", "attach", "ignore", "stop"], [10, 4, 3, 1])[0]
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
        world.referee.work_goes_on(id, "a process starts")
        world.referee.require(id not in self.busy, ONE_TURN, id)
        if world.mishap(0.05):
            return TurnResult("not_started", "no such program")
        self.busy.add(id)
        try:
            for _ in range(self.dice.randrange(5)):
                await (anyio.sleep(SECONDS_TO_END_A_TURN * 2) if world.mishap(0.07) else world.delay(1.5))
                world.referee.work_goes_on(id, "a process runs", SECONDS_TO_END_A_TURN)
                with suppress(Refusal):
                    await (host.spent(600) if world.mishap(0.1) else host.call(self._call(turn.briefing)))
            await world.delay(0.5)
        finally:
            self.busy.discard(id)
        return TurnResult(
            self.dice.choice(["failed", "timed_out", "interrupted"]) if world.mishap(0.12) else "finished"
        )

    def _call(self, briefing):
        dice, report = self.dice, {"tool": "report", "summary": "So far."}
        messages = [(each["trigger"], each["thread"]) for each in briefing.inputs if each["trigger"]]
        trigger, thread = dice.choice(messages or [(briefing.request["key"], self.world.some_thread())])
        calls = [
            *[report | {"status": "ready", "pull_request": {"title": "A change"}}] * 3,
            *[report | {"status": "ready"}] * 2,
            report | {"status": dice.choice(["blocked", "failed", "dropped", "stopped"])},
            report | {"status": "progress", "question": dice.choice([None, "This?", "That?"])},
            {"tool": "answer", "trigger": trigger, "text": "Yes."},
            *[{"tool": "handback", "trigger": trigger}] * 2,
            {"tool": "resolve", "trigger": trigger},
            {"tool": "thread_follow", "thread": self.world.some_thread()},
            {"tool": "thread_unrelated", "thread": thread},
        ]
        return dice.choice(calls)

    async def publish(self, ticket, repository, wanted, turn):
        await self.world.delay(1)
        if self.world.mishap(0.2):
            raise self.dice.choice([Refusal, ExecutorError])("the push failed")
        if not await wanted():
            raise Refusal("it is no longer wanted")
        self.world.referee.work_goes_on(ticket, "a push")
        await self.world.delay(1)
        return Pushed(base="main", commits=(f"{self.dice.getrandbits(160):040x}",))

    async def workspaces(self):
        return ()

    def secrets(self):
        return ()
