"""What people write, and what operators do."""

from typing import NamedTuple

import msgspec

from eventlog.arrivals import Arrival
from eventlog.policy import Policy
from mandated.commands import requests
from mandated.engine.redaction import redact
from mandated.engine.state import Person
from mandated.maintenance.requests import Rebuild

SOURCES = ("near", "far")
OPERATOR = Person("operator")
SENDERS = [
    *[("alice", "1", "person")] * 10,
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


def some_policy(dice):
    def source():
        cells = {
            "listed_unaddressed": dice.choice(["inferred", "inferred", "ignore"]),
            "unlisted_addressed": dice.choice(["explicit", "inferred", "ignore"]),
            "unlisted_unaddressed": dice.choice(["inferred", "ignore"]),
        }
        return {
            "allow": [name for name, chance in (("Alice", 0.9), ("bob", 0.5)) if dice.random() < chance],
            "bots": dice.choice([[], ["renovate"], ["renovate"]]),
            "unlisted_followup": dice.choice(["inferred", "ignore"]),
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


def some_arrival(world):
    """The referee is told what it truly is."""
    dice, referee, thread = world.dice, world.referee, world.some_thread()
    source = thread.partition(":")[0]
    where = {"key": f"{source}:m{len(referee.said)}", "thread": thread, "scope": dice.choice(["issues"] * 4 + ["chat"])}
    if dice.random() < 0.15:
        arrival = Arrival(**where | _notice(world, thread, source))
    else:
        sender, account, kind = dice.choice(SENDERS)
        text = dice.choice([*STOPS] if dice.random() < 0.12 else TEXTS)
        if kind == "person" and text in STOPS:
            referee.stops[where["key"]] = STOPS[text]
        also = (f"{source}:1",) if dice.random() < 0.1 else ()
        who = {"sender": sender, "sender_id": account, "sender_kind": kind}
        addressed = dice.choice([None, None, "mention", "mention", "direct"])
        arrival = Arrival(**where, **who, text=text, addressed=addressed, also=also, settle=dice.choice([0, 0, 0, 2]))
    referee.said[arrival.key] = arrival
    return arrival


def _notice(world, thread, source):
    dice = world.dice
    notice = dice.choice(["moved", "recalled", *(["merged", "closed"] * 2 if world.pull_requests() else [])])
    if notice == "recalled":
        return {"notice": notice, "target": f"{source}:m{len(world.referee.said) + dice.choice([-2, -1, -1, 1])}"}
    if notice == "moved":
        return {
            "notice": notice,
            "thread": thread.removesuffix("-moved"),
            "target": thread.removesuffix("-moved") + "-moved",
        }
    return {
        "notice": notice,
        "thread": dice.choice([name for name in world.pull_requests() if name.startswith(source)] or [thread]),
    }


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
    on_decision = {"decision": dice.choice([*world.referee.decided_under] or ["D-1"]), "person": OPERATOR}
    commands = [
        *[requests.ApplyPolicy(policy=some_policy(dice), origin="file", person=OPERATOR)] * 4,
        *[requests.Reevaluate(**on_decision)] * 3,
        *[requests.Retry(**on_ticket)] * 2,
        requests.Stop(**on_ticket),
        requests.Dismiss(**on_decision),
        requests.JudgeHistory(),
        Erase(dice.choice([*world.referee.triggers][-4:] or [""])),
    ]
    return Rebuild() if dice.random() < 0.02 else dice.choice(commands)
