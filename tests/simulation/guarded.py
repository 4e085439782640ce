"""A world whose policies guard paths, whose agents change them, and whose people approve and reject."""

from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from eventlog.file_changes import FileChanges
from eventlog.policy import Approval, SourcePolicy
from executors.port import ExecutorError, Pushed, Refusal
from mandated.commands.policy_changes import ApplyPolicy
from tests.simulation import people, scenes
from tests.simulation.approval_rules import Commit
from tests.simulation.outside import DONE, WilfulExecutor
from tests.simulation.world import STEPS, World
from tests.support.approvals import versions

DANA, FRANK = ("dana", None, "person"), ("frank", None, "person")
APPROVERS = [*[DANA] * 5, *[FRANK] * 4, *[people.ALICE] * 2, ("alice", "impostor", "person"), ("dana", None, "bot")]
PATHS = ("infra/main.tf", "infra/dns.tf", "db/1.sql", "src/app.py", "src/app.py")


@dataclass
class SimulatedPush:
    world: World
    tip: str
    before: dict

    async def changes(self):
        await self.world.delay(0.5)
        files, detour = self.world.witness.commits[self.tip]
        written = {path: content for path, content in files.items() if self.before.get(path) != content}
        by_commit = {f"before-{self.tip}": versions(detour), self.tip: versions(written)}
        return FileChanges(self.tip, by_commit, versions(files), versions(self.before), frozenset(written))

    async def diff(self, paths, commits):
        return "A diff."

    async def keep(self):
        await self.world.delay(0.5)


class CommittingExecutor(WilfulExecutor):
    def _call(self, briefing):
        return DONE | {"pull_request": {"title": "A change"}} if self.dice.random() < 0.6 else super()._call(briefing)

    async def publish(self, ticket, repository, wanted, turn, review):
        world, branch = self.world, repository.branch
        tip = review.commit or self._commit(branch)
        await world.delay(1)
        if world.mishap(0.1):
            raise ExecutorError("the fetch failed")
        if tip != world.pushed.get(branch):
            before = world.witness.commits[world.pushed[branch]].files if branch in world.pushed else {}
            if not await review.allows(SimulatedPush(world, tip, before)):
                raise Refusal("it is not wanted")
            world.referee.approval_rules.pushes(ticket, tip, before)
            world.referee.pushes(ticket)
            world.pushed[branch] = tip
            await world.delay(1)
        return Pushed(base="main", commits=(tip,))

    def _commit(self, branch):
        dice, world = self.dice, self.world
        files = world.witness.commits[world.latest[branch]].files if branch in world.latest else {}
        edits = {path: str(dice.randrange(2)) for path in dice.sample(PATHS, dice.randint(1, 2))}
        id = world.latest[branch] = f"{dice.getrandbits(160):040x}"
        world.witness.commits[id] = Commit(files | edits, {dice.choice(PATHS): "x"} if dice.random() < 0.15 else {})
        return id


async def answer(world):
    """About a commit that is held, or was, or is about to be. The policy may change right behind it."""
    dice, referee = world.dice, world.referee
    for _ in range(12):
        if held := referee.approval_rules.held:
            break
        await anyio.sleep(2)
    if not held:
        return
    id = dice.choice([*held])
    commit = held[id] if dice.random() < 0.85 else dice.choice([*world.witness.commits][-3:])
    thread = referee.tickets[id].request.said.thread if dice.random() < 0.9 else world.some_thread()
    for sender in dice.sample(APPROVERS, 3):
        word = "reject" if dice.random() < 0.12 else "approve"
        arrival = people.message(world, thread, sender, f"{word} {commit[:9]}, as discussed")
        world.witness.verdicts[arrival.key] = word, commit[:9]
        await world.deliver([arrival], history=dice.random() < 0.08)
    if dice.random() < 0.3:
        await change_the_policy(world)
    await world.delay(8)
    await world.deliver([people.request(world, thread)])


async def change_the_policy(world):
    await world.machine.perform(ApplyPolicy(policy=world.some_policy(), origin="file", person=people.OPERATOR))


SCENES = {
    **{answer: 40, scenes.ask: 25, scenes.post: 15, scenes.command: 4, change_the_policy: 2},
    **{scenes.restart: 4, scenes.pause: 2, scenes.back_up: 3, scenes.restore: 2},
}


class GuardedWorld(World):
    def __init__(self, disk, seed):
        super().__init__(disk, seed)
        self.theme, self.machine.executor_class = "approvals", CommittingExecutor
        self.latest, self.pushed = {}, {}
        """By branch, the agent's last commit and the remote's."""

    async def _play(self):
        async with anyio.create_task_group() as steps:
            for scene in self.dice.choices([*SCENES], SCENES.values(), k=STEPS):
                await self.delay(3)
                steps.start_soon(scene, self)

    def some_policy(self):
        dice, policy = self.dice, super().some_policy()

        def guarding(source):
            names = ["dana", "frank", *(name for name in source.allow if name == "Alice")]
            paths = {"infra": dice.choice([("/infra",)] * 3 + [("/infra", "/src")])}
            paths |= {"schema": ("/db",)} if dice.random() < 0.6 else {}
            by = {name: tuple(each for each in names if dice.random() < 0.7) for name in paths}
            return replace(source, approvals={name: Approval(paths=paths[name], by=by[name]) for name in paths})

        sources = policy.sources | {"near": replace(policy.sources.get("near", SourcePolicy()), allow=("Alice",))}
        return replace(policy, sources={name: guarding(source) for name, source in sources.items()})
