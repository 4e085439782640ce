"""What people write, and what operators do."""

from typing import NamedTuple

import msgspec

from eventlog.arrivals import Arrival
from eventlog.policy import Policy
from mandated.commands import requests
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.redaction import redact
from mandated.engine.state import Person
from mandated.maintenance.rebuilding import RebuildProjections

SOURCES = ("near", "far")
OPERATOR = Person("operator")
ALICE = ("alice", "1", "person")
SENDERS = [
    *[ALICE] * 10,
    *[("Bob", None, "person")] * 3,
    *[("eve", "3", "person")] * 3,
    ("alice", "impostor", "person"),
    ("alice", None, "person"),
    ("bob", "2", "person"),
    ("renovate", "4", "bot"),
    ("alice", "5", "bot"),
    ("build", None, "ci"),
]
TEXTS = ["it is slow", "a slow crash", "one more crash", "thanks", "stop the leak"]
STOPS = {"stop": None, "Please stop, wrong file": None, "停": None, "cancel T-1": "T-1", "stop T-2 now": "T-2"}


def some_policy(dice, *, welcoming):
    """A welcoming one lets strangers start work."""

    def source():
        cells = {
            "listed_unaddressed": dice.choice(["inferred", "inferred", "ignore"]),
            "unlisted_addressed": dice.choice(["explicit", "inferred", "inferred" if welcoming else "ignore"]),
            "unlisted_unaddressed": dice.choice(["inferred", "ignore"]),
        }
        return {
            "allow": [name for name, chance in (("Alice", 0.9), ("bob", 0.5)) if dice.random() < chance],
            "bots": dice.choice([[], ["renovate"], ["renovate"]]),
            "unlisted_followup": dice.choice(["inferred", "inferred", "inferred_in_public", "ignore"]),
            "admission": {"issues": cells},
        }

    def rule(name):
        keywords = [name] if dice.random() < 0.9 else []
        return {"text": name, "keywords": keywords, "enabled": dice.random() < 0.85, "trial": dice.random() < 0.2}

    policy = {
        "mode": dice.choice(["auto", "auto", "auto", "observe", "off"]),
        "rules": {name: rule(name) for name in ("slow", "crash")},
        "sources": {name: source() for name in SOURCES if dice.random() < 0.95},
    }
    return msgspec.convert(policy, Policy)


def write(world, thread, **fields):
    """The referee is told what it truly is."""
    dice, said, source = world.dice, world.witness.said, thread.partition(":")[0]
    usual = {
        "key": f"{source}:m{len(said)}",
        "scope": dice.choice(["issues"] * 6 + ["chat"]),
        "sent_at": world.clock.at_source(source) if dice.random() < 0.9 else None,
        "public": source in world.public,
    }
    arrival = Arrival(thread=thread, **usual | fields)
    said[arrival.key] = arrival
    if arrival.sender_kind == "person" and not arrival.notice and arrival.text in STOPS:
        world.witness.stops[arrival.key] = STOPS[arrival.text]
    return arrival


def message(world, thread, sender, text, addressed=None, **more):
    who = dict(zip(("sender", "sender_id", "sender_kind"), sender, strict=True))
    return write(world, thread, **who, text=text, addressed=addressed, **more)


def request(world, thread):
    return message(world, thread, ALICE, world.dice.choice(TEXTS), "mention")


def stop(world, thread):
    return message(world, thread, ALICE, world.dice.choice(["stop"] * 5 + [*STOPS]))


def some_arrival(world):
    dice, thread = world.dice, world.some_thread()
    if dice.random() < 0.15:
        return _notice(world, thread)
    text = dice.choice([*STOPS] if dice.random() < 0.12 else TEXTS)
    also = (f"{thread.partition(':')[0]}:1",) if dice.random() < 0.1 else ()
    addressed = dice.choice([None, None, "mention", "mention", "direct"])
    return message(world, thread, dice.choice(SENDERS), text, addressed, also=also, settle=dice.choice([0, 0, 0, 2]))


def _notice(world, thread):
    dice, source = world.dice, thread.partition(":")[0]
    notice = dice.choice(["moved", "recalled", *(["merged", "closed"] * 2 if world.pull_requests() else [])])
    target = None
    if notice == "recalled":
        target = f"{source}:m{len(world.witness.said) + dice.choice([-2, -1, -1, 1])}"
    elif notice == "moved":
        thread = thread.removesuffix("-moved")
        target = f"{thread}-moved"
    else:
        thread = dice.choice([name for name in world.pull_requests() if name.startswith(source)] or [thread])
    sender = dice.choice([(None, None, "person")] * 2 + [("eve", "3", "person")])
    return message(world, thread, sender, "", notice=notice, target=target)


class Erase(NamedTuple):
    """The Engine's part of `redact`, without the search for quotations."""

    key: str

    async def perform(self, context):
        await context.writer.submit(self._transact)

    def _transact(self, state):
        if trigger := state.triggers.get(self.key):
            readers = {*trigger.inputs, *state.thread(trigger.thread).subscribers}
            state.run(redact(state, [self.key], [trigger.text], sorted(readers), OPERATOR))
            state.flush()
            state.log.erase([trigger.text])


def some_command(world):
    dice = world.dice
    on_ticket = {"ticket": world.some_ticket(), "person": OPERATOR}
    on_decision = {"decision": dice.choice([*world.referee.decisions] or ["D-1"]), "person": OPERATOR}
    commands = [
        *[ApplyPolicy(policy=world.some_policy(), origin="file", person=OPERATOR)] * 4,
        *[requests.Retry(**on_ticket)] * 2,
        requests.Stop(**on_ticket),
        requests.Dismiss(**on_decision),
        requests.JudgeHistory(),
        Erase(dice.choice([*world.referee.triggers][-4:] or [""])),
    ]
    return RebuildProjections(person=OPERATOR) if dice.random() < 0.02 else dice.choice(commands)
