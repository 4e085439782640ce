"""A world with places, teams, renames, spending limits and a second person. `near` is a forge, and `far` a chat."""

from copy import deepcopy
from unittest import mock

import anyio
import msgspec

from eventlog.arrivals import rename_of
from eventlog.events import Identity
from eventlog.policy import Policy
from eventlog.store import Log
from mandated.audit.verify.database import verify_log
from mandated.commands import requests
from mandated.commands.policy_changes import ApplyPolicy, ApprovePolicy, WithdrawProposal
from mandated.engine.state import Person
from sources.port import SourceError
from tests.simulation import people, place_model, scenes
from tests.simulation.outside import WilfulExecutor
from tests.simulation.place_rules import written_in
from tests.simulation.promises import VERIFIED
from tests.simulation.world import STEPS, World

PLACES = (*["near:vault"] * 3, *["near:web-shop"] * 3, "near:web-blog", "near:api", "far:team", "far:team", "far:lobby")
RENAMES = {"near:vault": "near:web-safe", "near:web-shop": "near:store"}
TABLES = {"near": ("vault", "Web-*", "web-s*", "web-shop", "*"), "far": ("team",)}
FORGE_TEAMS = ("@acme/backend", "@acme/web")
SENDERS = [
    *[people.ALICE, ("Carl", "6", "person"), ("dana", "7", "person"), ("erin", "8", "person")] * 3,
    *[("dana-renamed", "7", "person"), ("dana", "impostor", "person"), ("carl", "impostor", "person")],
    ("renovate", "4", "bot"),
]
ACCOUNTS = {"1": "alice", "7": "dana", "8": "erin"}
# Two people, each in several guises.
OPERATORS = [
    Person("ana", kind="user"),
    Person("root", kind="user", sudo_user="ana"),
    Person("ben", kind="token", owner=Identity(actor="ana", kind="user")),
    Person("ben", kind="user"),
    Person("root", kind="user", sudo_user="ben"),
]


def some_of(dice, choices, chance=0.6):
    return [each for each in choices if dice.random() < chance]


def some_table(dice, source, teams=FORGE_TEAMS):
    """Each key that a place can set."""
    names = ["alice", "team:contractors", *(teams if source == "near" else ["dana", "erin"])]
    limit = {"tokens_per_month": dice.choice([0, *[600, 1200, 2400] * 3])}
    return {
        "allow": some_of(dice, names),
        "bots": some_of(dice, ["renovate"]),
        "mode": dice.choice(["auto", *place_model.MODES]),
        "rules": some_of(dice, ["slow", "crash"]),
        "unlisted_followup": dice.choice(["inferred", "inferred_in_public", "ignore"]),
        "admission": {"issues": {"unlisted_addressed": dice.choice(["explicit", "inferred", "ignore"])}},
        "spending": {"monthly": limit | dice.choice([{}, {"who": some_of(dice, names)}])},
        "from": some_of(dice, ["far:team", "far:*", "near:web-*"], 0.4),
    }


def some_source(dice, name):
    forge_teams = some_of(dice, FORGE_TEAMS)

    def table(chance, **chances):
        keys = some_table(dice, name, forge_teams)
        return {key: value for key, value in keys.items() if dice.random() < chances.get(key, chance)}

    places = {place: table(0.35, allow=0.7) for place in some_of(dice, TABLES[name])}
    teams = {"contractors": some_of(dice, ["carl", "erin"], 0.8)}
    return table(0.35, allow=1, **{"from": 0}) | {"teams": teams, "places": places}


def edited(dice, policy):
    """One small step, which may or may not be a revocation."""
    policy, name = deepcopy(policy), dice.choice(people.SOURCES)
    source = policy["sources"][name]
    table, key = dice.choice(place_model.tables_of(source)), dice.choice(["allow", "mode", "rules", "spending"])
    match dice.randrange(8):
        case 0 | 1 if table.get("allow"):
            table["allow"].remove(dice.choice(table["allow"]))
        case 2 | 3:
            source["teams"]["contractors"] = source["teams"]["contractors"][1:]
        case 4:
            table.pop(key, None)
        case 5:
            policy["rules"][dice.choice(["slow", "crash"])]["enabled"] = False
        case _:
            table[key] = some_table(dice, name)[key]
    return policy


class SpendingExecutor(WilfulExecutor):
    async def _act(self, briefing, host, unanswered):
        if self.world.mishap(0.4):
            await host.spent(600, 100)
        await super()._act(briefing, host, unanswered)


def some_message(world):
    dice, thread = world.dice, world.some_thread()
    text = "stop" if dice.random() < 0.06 else dice.choice(people.TEXTS)
    addressed, notice = dice.choice(["mention", "mention", None]), thread.endswith("/pr") and dice.random() < 0.3
    more = {"place_id": world.id_of(thread), "sent_at": world.clock.at_source(thread.partition(":")[0])}
    return people.message(
        world, thread, dice.choice(SENDERS), text, addressed, notice="merged" if notice else None, **more
    )


async def post(world):
    """It may be late, and so have a name that its repository has since given up."""
    arrival = some_message(world)
    await world.delay(world.dice.choice([0, 0, 6]))
    await world.deliver([arrival])


async def change_the_policy(world):
    """A message may be waiting at that moment. Someone, perhaps the same person, answers a proposal later."""
    dice, now = world.dice, world.referee.policy
    draft = dice.choices([world.some_policy(), edited(dice, now), now], [3, 6, 1])[0]
    change = ApplyPolicy(policy=msgspec.convert(draft, Policy), origin="file", person=dice.choice(OPERATORS))
    answer = await perform_among_messages(world, change)
    for _ in range(2 if answer and answer["proposed"] else 0):
        await world.delay(4)
        request = dice.choice([*[ApprovePolicy] * 6, WithdrawProposal])
        await perform_among_messages(world, request(hash=answer["policy"], person=dice.choice(OPERATORS)))


async def perform_among_messages(world, request):
    if world.dice.random() < 0.5:
        await world.deliver_until_stored(some_message(world))
        await world.delay(0.2)
    return await world.machine.perform(request)


async def join_or_leave(world):
    """And ask for work once the team has been read again."""
    account = world.dice.choice([*ACCOUNTS])
    world.witness.forge_teams[world.dice.choice(FORGE_TEAMS)] ^= {account}
    await anyio.sleep(5)
    await world.deliver(
        [people.message(world, world.some_thread(), (ACCOUNTS[account], account, "person"), "more", "mention")]
    )


async def lose_the_teams(world):
    """For a moment, or for more than a day."""
    world.outages += 1
    await anyio.sleep(5)
    if world.dice.random() < 0.7:
        world.clock.error += 86_400
        await post(world)
        await anyio.sleep(12)
    world.outages -= 1


async def rename(world):
    """The forge may say so, or the next message is the only sign."""
    old, new = world.dice.choice([*RENAMES.items()])
    if old in world.witness.renames:
        return
    world.witness.renames[old] = new
    if world.dice.random() < 0.6:
        await world.machine.perform(
            requests.Receive(source="near", arrivals=[rename_of(old, new, old)], person=people.OPERATOR)
        )
    for thread in [name for name in world.referee.threads if name.startswith(f"{old}#")]:
        await world.deliver([people.write(world, thread, notice="moved", target=thread.replace(old, new))])
    await post(world)


async def next_month(world):
    world.clock.error += 31 * 86_400


async def retry(world):
    await world.machine.perform(requests.Retry(ticket=world.some_ticket(), person=people.OPERATOR))


SCENES = {
    **{post: 60, change_the_policy: 14, join_or_leave: 8, lose_the_teams: 4, rename: 6, next_month: 3, retry: 2},
    **{scenes.reevaluate: 2, scenes.restart: 3, scenes.back_up: 2, scenes.restore: 1.5},
}


class CompanyWorld(World):
    def __init__(self, disk, seed):
        super().__init__(disk, seed)
        self.theme, self.machine.executor_class, self.outages = "company", SpendingExecutor, 0
        self.witness.workplaces["far"] = self.dice.choice(["near:vault", "near:web-shop"])
        self.witness.forge_teams |= {team: {*some_of(self.dice, ACCOUNTS)} for team in FORGE_TEAMS}

    def run(self):
        with (
            mock.patch.multiple("mandated.service.teams", _READ_EVERY_SECONDS=3, _RETRY_SECONDS=2),
            # The configuration calls both Sources inboxes, which have no teams.
            mock.patch("mandated.commands.policy_changes.parse_draft"),
        ):
            return super().run()

    async def _play(self):
        async with anyio.create_task_group() as steps:
            for scene in self.dice.choices([*SCENES], SCENES.values(), k=STEPS):
                await self.delay(4)
                steps.start_soon(scene, self)

    def _inspect(self):
        super()._inspect()
        with self.disk.log.connect() as connection:
            verdict = verify_log(Log(connection), decisions=True, checkpoints=[])
        self.referee.require(verdict.ok, VERIFIED, verdict)

    def some_policy(self):
        dice = self.dice
        policy = {
            "mode": dice.choice(["auto", "auto", "observe"]),
            "rules": {name: {"text": name, "keywords": [name]} for name in ("slow", "crash")},
            "sources": {name: some_source(dice, name) for name in people.SOURCES},
            "changes": {"second_person": dice.random() < 0.7},
        }
        return msgspec.convert(policy, Policy)

    def some_thread(self):
        place = self.dice.choice(PLACES)
        usual = f"{self.witness.renames.get(place, place)}#{self.dice.randint(1, 2)}"
        return self.dice.choice([usual] * 5 + self.pull_requests()[-2:])

    def id_of(self, thread):
        """A repository's id stays when its name changes."""
        first_names, place = {new: old for old, new in RENAMES.items()}, written_in(thread)
        return first_names.get(place, place) if place.startswith("near:") else None

    async def team_members(self, team):
        await self.delay(1)
        if self.outages or self.mishap(0.03):
            raise SourceError("the team is hidden")
        members = self.witness.team_answers[team] = {*self.witness.forge_teams[team]}
        return {account: ACCOUNTS[account] for account in members}
