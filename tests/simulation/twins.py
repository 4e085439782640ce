"""A public forge under the default policy, played twice from one seed: with what strangers do, and without it.

The twins can differ only through the product. Strangers have dice of their own, the disk takes no time, and the
service is woken in both whenever a stranger's message reaches it in one.
"""

from functools import partial
from random import Random
from unittest import mock

import anyio
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.policy import Policy
from mandated.commands import requests
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.work import visibility
from tests.simulation import people, scenes
from tests.simulation.machine import Machine
from tests.simulation.people import ALICE, OPERATOR
from tests.simulation.promises import NO_TRACE, STRANGERS_ACTS
from tests.simulation.world import World

# So that a few messages fill what a model or an Executor is shown.
HISTORY = 4
STEPS = 14
MALLORY = ("mallory", "66", "person")
INSIDERS = [*[ALICE] * 6, ("bob", "2", "person"), ("renovate", "4", "bot"), ("build", None, "ci")]
STRANGERS = [MALLORY, MALLORY, ("eve", "3", "person"), (None, None, "person")]
ISSUES = ("near:1", "near:2", "near:old")
"""Mallory opened them all, the last one before the service first started."""
# Decisions are numbered, and strangers get some.
_COUNTERS = {"decision"}


def compare_twins(disk, seed):
    """Returns the witness of the run with strangers."""
    quiet, noisy = Twin(disk, seed, strangers=False), Twin(disk, seed, strangers=True)
    with (
        mock.patch("mandated.service.briefing.history", partial(visibility.history, limit=HISTORY)),
        mock.patch("mandated.engine.intake.cards._HISTORY", HISTORY),
    ):
        noisy.witness.broken += quiet.run().broken
        if not noisy.witness.broken:
            noisy.run()
    for without, with_them in zip([*quiet.seen, None], [*noisy.seen, None], strict=False):
        if without != with_them:
            noisy.referee.require(False, NO_TRACE, f"\nwithout: {without}\nwith:    {with_them}")
            break
    return noisy.witness


class Twin(World):
    def __init__(self, disk, seed, *, strangers):
        super().__init__(disk, seed)
        self.theme, self.public = "twins", set(people.SOURCES)
        self.machine = Machine(self, self.machine.has_model, perfect_disk=True)
        self.seen = []
        """All that Executors and the model were given, and every event that is not about a stranger's message."""
        self._with_strangers, self._their_dice = strangers, Random(f"strangers {seed}")
        self._versions = {issue: [] for issue in ISSUES}
        """Of each opening post: the time from which it stood, and the post."""
        self._before_the_start, self._by_strangers, self._asked_at = [], {}, {}

    def some_policy(self):
        """Only lists, rules and a mode."""
        source = {"allow": self.dice.choice([["alice"], ["alice", "bob"]]), "bots": ["renovate"]}
        rules = {name: {"text": name, "keywords": [name]} for name in ("slow", "crash")}
        policy = {"mode": self.dice.choice(["auto", "auto", "observe"]), "rules": rules, "sources": {"near": source}}
        return msgspec.convert(policy, Policy)

    async def race(self, thread, longest, eagerness=1):
        """None here: an extra pass can change the order of things in one instant, and so who rolls the dice first."""
        await self.delay(longest)
        return False

    def some_thread(self):
        return self._some_thread(self.dice)

    def _some_thread(self, dice):
        return dice.choice([*ISSUES, ISSUES[0], *self.pull_requests()])

    async def _play(self):
        for issue in ISSUES:
            post = self._write(f"{issue}/post", issue, MALLORY, "Post, as first written", opening=True)
            self._versions[issue].append((0, post))
        for n, sender in enumerate([MALLORY, ALICE, MALLORY]):
            comment = self._write(f"near:earlier{n}", ISSUES[-1], sender, "Long ago")
            self._before_the_start += [comment] * (sender is ALICE or self._with_strangers)
        await self.deliver([self._post(issue) for issue in ISSUES[:-1]])
        async with anyio.create_task_group() as steps:
            steps.start_soon(self._strangers_act)
            choices = {Twin._insider_writes: 80, Twin._command: 10, scenes.pause: 4, scenes.restart: 6}
            for scene in self.dice.choices([*choices], choices.values(), k=STEPS):
                await self.delay(4)
                steps.start_soon(scene, self)
        # The world rests when the log stops growing, so nothing of the strangers' may still be on its way.
        await anyio.sleep(5)

    async def _insider_writes(self):
        dice, thread = self.dice, self.some_thread()
        if thread in self.pull_requests() and dice.random() < 0.2:
            arrival = people.message(self, thread, ALICE, "", notice="merged")
        else:
            text = "stop" if dice.random() < 0.05 else dice.choice(people.TEXTS)
            arrival = people.message(self, thread, dice.choice(INSIDERS), text, dice.choice(["mention", None]))
        await self.deliver([arrival])

    async def _command(self):
        policy = ApplyPolicy(policy=self.some_policy(), origin="file", person=OPERATOR)
        await self.machine.perform(
            self.dice.choice([policy, requests.Retry(ticket=self.some_ticket(), person=OPERATOR)])
        )

    async def deliver(self, arrivals, *, history=False):
        """As from GitHub, a comment comes with the opening post as it stands."""
        comments = [each.thread in ISSUES and not (each.opening or each.notice) for each in arrivals]
        posts = [self._post(each.thread) if comment else None for each, comment in zip(arrivals, comments, strict=True)]
        await super().deliver([replace(each, opening_post=post) for each, post in zip(arrivals, posts, strict=True)])

    def backstory(self, thread):
        return [self._post(thread), *self._before_the_start] if thread == ISSUES[-1] else ()

    def _post(self, issue):
        return self._versions[issue][-1][1]

    def _write(self, key, thread, sender, text, **more):
        who = dict(zip(("sender", "sender_id", "sender_kind"), sender, strict=True))
        usual = {"scope": "issues", "public": True, "sent_at": self.clock.at_source("near")}
        arrival = self.referee.said[key] = Arrival(key=key, thread=thread, text=text, **who, **usual, **more)
        return arrival

    # The strangers.

    async def _strangers_act(self):
        dice = self._their_dice
        for _ in range(2 * STEPS):
            await anyio.sleep(2 * dice.random() ** 2 + 0.001)
            thread = self._some_thread(dice)
            act, arrivals = self._some_act(dice, thread)
            live = thread in self.referee.threads and self.referee.live_owners(self.referee.threads[thread])
            self.referee.reached(f"a stranger {act} on a live Ticket's Thread", live and arrivals)
            if self._with_strangers and arrivals:
                self._background.start_soon(self.deliver, arrivals)
            self._background.start_soon(self.machine.wake)

    def _some_act(self, dice, thread):
        def write(sender, text="a slow crash", **more):
            key = f"near:s{len(self._by_strangers)}"
            more.setdefault("addressed", dice.choice(["mention", None]))
            self._by_strangers[key] = self._write(key, thread, sender, text, **more)
            return self._by_strangers[key]

        stranger = dice.choice(STRANGERS)
        earlier = [each for each in self._by_strangers.values() if each.thread == thread and not each.opening]
        match act := dice.choice(STRANGERS_ACTS):
            case "edits" if thread in ISSUES:
                return act, [self._edit(thread, mention=dice.random() < 0.5)]
            case "deletes" if comments := [each for each in earlier if not each.notice]:
                return act, [write(stranger, "Deleted", notice="recalled", target=dice.choice(comments).key)]
            case "closes" if thread in ISSUES:
                # Reopening is no notice. It shows only in that the issue can be closed again.
                return act, [write(stranger, "Closed", notice="closed")]
            case "says stop":
                stop = write(stranger, dice.choice([*people.STOPS]))
                self.witness.stops[stop.key] = people.STOPS[stop.text]
                return act, [stop]
            case "runs a bot":
                return act, [write(("helpful", "7", "bot"), settle=2)]
            case "floods":
                return act, [write((f"spam{n % 3}", f"9{n % 3}", "person")) for n in range(dice.choice([5, 5, 22]))]
            case "repeats":
                return act, earlier[-2:]
            case "takes a name":
                bound = [("alice", "impostor", "person")] * (("near", "allow", "alice") in self.referee.bindings)
                return act, [write(dice.choice([("renovate", "8", "person"), ("alice", "5", "bot"), *bound]))]
        return "comments", [write(stranger, settle=2)]

    def _edit(self, issue, *, mention):
        """One that adds a mention is a new message. Any other comes under the old key."""
        name, now = f"near:s{len(self._by_strangers)}", self.clock.at_source("near")
        post = self._by_strangers[name] = replace(self._post(issue), text=f"Post, edited as {name}", edited_at=now)
        if self._with_strangers:
            self._versions[issue].append((self.clock.seconds, post))
        if mention or issue == ISSUES[-1]:
            post = self.referee.said[name] = replace(post, key=name, addressed="mention" if mention else None)
        return post

    # What is compared.

    def committed(self, events):
        super().committed(events)
        for *_, kind, data in events:
            if kind == "subscription.added" and data["role"] != "followed":
                self._asked_at.setdefault((data["ticket"], data["thread"]), self.clock.seconds)
            self.referee.reached("a budget is reached", kind == "budget.reached")
            if "ticket" in data or data.get("trigger") not in self._by_strangers:
                self._see(kind, {name: value for name, value in data.items() if isinstance(value, str | bool)})

    def model_asked(self, cards, policy_hash):
        """The router's note reaches an Executor. Until there is a Ticket, it reads the opening post as it stands."""
        super().model_asked(cards, policy_hash)
        for card in msgspec.to_builtins(cards):
            history = [each for each in card["history"] if not each["text"].startswith("Post")]
            self._see("card", card | {"history": history})

    def executor_reads(self, ticket, given):
        reached = self.referee.reached
        if isinstance(given, list):
            reached("an Executor reads a Thread")
            self._see("read", {"ticket": ticket, "messages": self._as_accepted(ticket, given)})
            return
        briefing = msgspec.to_builtins(given)
        reached("a briefing has backstory", any(each["text"] == "Long ago" for each in briefing["history"]))
        reached("a briefing leaves out history", briefing["history_omitted"])
        briefing["mandate"] = briefing["mandate"] | {"decision": None}
        self._see("briefing", briefing | {"history": self._as_accepted(ticket, briefing["history"])})

    def _as_accepted(self, ticket, messages):
        """An opening post may be read in any version from before the work was accepted. A later one is left to show."""
        accepted = min(at for (id, _), at in self._asked_at.items() if id == ticket)
        kept = []
        for message in messages:
            thread, own = message["thread"], (ticket, message["thread"]) in self._asked_at
            versions = self._versions.get(thread, ())
            allowed = [post.text for at, post in versions if at <= self._asked_at.get((ticket, thread), accepted)]
            if message["text"] not in allowed:
                kept.append(message)
            elif own:
                # On a Thread that is only followed, the earlier version of an edited post may be gone for good.
                kept.append(f"the opening post of {thread}")
                edited = len(allowed) < len(versions)
                self.referee.reached("an Executor reads an opening post that was edited since", edited)
        return kept

    def _see(self, kind, data):
        self.seen.append((self.clock.seconds, kind, {k: v for k, v in data.items() if k not in _COUNTERS}))
