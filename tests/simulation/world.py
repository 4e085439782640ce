"""One seed's run: the real service and store among simulated people, in simulated time. All chance is the seed's."""

from random import Random
from typing import NamedTuple

import anyio

from eventlog.instants import after, instant
from mandated.audit.simulate.replay import simulate
from mandated.commands import requests
from mandated.commands.policy_changes import ApplyPolicy
from projections.snapshot import Snapshot
from tests.simulation import people
from tests.simulation.clock import Clock
from tests.simulation.machine import Limits, Machine
from tests.simulation.people import OPERATOR
from tests.simulation.promises import NOT_LOST, SIMULATED, SOUND
from tests.simulation.referee import Referee
from tests.simulation.scenes import THEMES
from tests.simulation.witness import Witness

STEPS = 24
# A restore that has lost the log allows this much for a Source's clock.
_MARGIN_SECONDS = 600


class Backup(NamedTuple):
    database: object
    facts: set
    messages: set
    lost: set
    time: str


def theme_of(seed):
    return [*THEMES][seed % len(THEMES)]


class World:
    def __init__(self, disk, seed):
        self.disk, self.dice, self.clock, self.witness = disk, Random(seed), Clock(), Witness()
        self.theme = theme_of(seed)
        self.limits = self._some_limits()
        self.public = {name for name in people.SOURCES if self.dice.random() < 0.5}
        self.referee = Referee(self.clock, self.limits, self.witness)
        self.machine = Machine(self, has_model=self.dice.random() < (0.8 if self.theme == "strangers" else 0.5))
        self.calm = False
        self._background = self._running = None
        self._awaited = {}
        self.backups, self.one_restore = [], anyio.Lock()

    def run(self):
        """Returns the witness. The run ends at the first broken promise."""
        self.disk.empty()
        with self.machine.in_place_of_the_real_one():
            anyio.run(self._main, backend_options={"loop_factory": self.clock.loop})
        for backup in self.backups:
            backup.database.close()
        if not self.witness.broken:
            self._inspect()
        return self.witness

    # Chance.

    def mishap(self, chance):
        return not self.calm and self.dice.random() < chance

    def disk_is_full(self):
        return self.mishap(0.015)

    async def delay(self, longest):
        await anyio.sleep(longest * self.dice.random() ** 2 + 0.001)

    async def race(self, thread, longest, eagerness=1):
        """A delay, or else a stop comes at the worst moment for what the caller does next. Returns whether one did."""
        if not self.mishap(eagerness * (0.06 if self.theme == "stops" else 0.005)) or "~" in thread:
            await self.delay(longest)
            return False
        # A request can be a stop too, if the model reads it so.
        message = (people.request if self.machine.has_model and self.dice.random() < 0.4 else people.stop)(self, thread)
        if self.dice.random() < 0.6:
            await self.deliver_until_stored(message)
        else:
            # It gets into the caller's next transaction.
            self._background.start_soon(self.deliver, [message])
        return True

    def _some_limits(self):
        def tight(small, usual, likely=False):
            return small if self.dice.random() < (0.7 if likely else 0.3) else usual

        crowded = self.theme == "strangers"
        return Limits(
            slots=tight(1, 4),
            calls_per_day=tight(10, 2000, crowded),
            candidates_per_call=tight(2, 20, crowded),
            turns_per_ticket=tight(2, 50, crowded),
            tokens_per_ticket=tight(1000, 5_000_000),
            unattended_turns=tight(1, 10),
            inferred_tickets_per_day=tight(1, 25),
            stranger_megabytes_per_day=tight(0.0005, 100),
        )

    def some_policy(self):
        return people.some_policy(self.dice, welcoming=self.theme == "strangers")

    def some_ticket(self):
        return f"T-{self.dice.randint(1, max(1, len(self.referee.tickets)))}"

    def some_thread(self):
        usual = ["near:1", "near:1", "near:1", "near:2", "near:2", "near:3", "near:1-moved", "far:1"]
        return self.dice.choice([*usual, *self.pull_requests() * 3])

    def pull_requests(self):
        return [name for name in self.referee.threads if name.endswith("/pr")]

    # Messages.

    async def deliver(self, arrivals, *, history=False):
        """Again and again, until they are acknowledged."""
        for source in people.SOURCES:
            if batch := [arrival for arrival in arrivals if arrival.key.startswith(source)]:
                receive = requests.Receive(source=source, arrivals=batch, history=history, person=OPERATOR)
                await self.machine.perform(receive)
                self.witness.acknowledged.update(() if history else (arrival.key for arrival in batch))

    async def deliver_until_stored(self, arrival):
        """Returns as soon as the log has it, which is before the service can act on it."""
        stored = self._awaited[arrival.key] = anyio.Event()
        self._background.start_soon(self.deliver, [arrival])
        with anyio.move_on_after(2):
            await stored.wait()

    def backstory(self, thread):
        return ()

    # Backups.

    def back_up(self):
        referee, witness = self.referee, self.witness
        known = {*witness.facts}, {*referee.triggers}, {*witness.lost}
        self.backups.append(Backup(self.disk.backup(), *known, referee.once_rules.time))

    def was_restored(self, backup, events, *, lost):
        old, witness, now = self.referee, self.witness, self.clock.now()
        since = {fact[0] for fact in witness.facts - backup.facts}
        for fact, what in (("served", "a request was served"), ("stopped", "a stop"), ("answered", "an answer")):
            old.reached(f"a restore goes back to before {what}", fact in since)
        old.reached("a restore is made with the clock behind the log", now < backup.time)
        self.referee = old.restored(events)
        if not lost:
            self.referee.stop_rules.cutoffs = old.stop_rules.cutoffs
            return
        # A later backup would be a readable copy of what was lost.
        while self.backups[-1] is not backup:
            self.backups.pop().database.close()
        witness.log_is_lost(backup)
        # With the log gone, only the host's clock can say which time was lost. If it is far off, that cannot work.
        for key in witness.lost - backup.messages:
            written = witness.said[key].sent_at
            if written and not after(backup.time, -_MARGIN_SECONDS) <= instant(written) <= now:
                witness.forget(key)

    # What the service does.

    def service_starts(self):
        referee = self.referee
        referee.disturbed_at = self.clock.seconds
        behind = self.clock.now() < referee.once_rules.time
        referee.reached("the service restarts with the clock behind the log", behind)

    def committed(self, events):
        if not self.witness.broken:
            self.referee.committed(events)
        if self.witness.broken:
            self._running.cancel()
        for key in [key for key in self._awaited if key in self.referee.triggers]:
            self._awaited.pop(key).set()

    def model_asked(self, cards, policy_hash):
        if not self.witness.broken:
            self.referee.stranger_rules.model_asked(cards, policy_hash)

    def executor_reads(self, ticket, given):
        """A briefing, or the messages of one Thread."""

    # The run.

    async def _main(self):
        async with anyio.create_task_group() as self._background:
            self._background.start_soon(self.machine.supervise)
            with anyio.CancelScope() as self._running:
                await self.machine.perform(ApplyPolicy(policy=self.some_policy(), origin="", person=OPERATOR))
                self.back_up()
                await self._play()
                await self._come_to_rest()
            self.machine.end_life(crash=True)
            self._background.cancel_scope.cancel()

    async def _play(self):
        scenes = THEMES[self.theme]
        async with anyio.create_task_group() as steps:
            for scene in self.dice.choices([*scenes], scenes.values(), k=STEPS):
                await self.delay(3)
                steps.start_soon(scene, self)

    async def _come_to_rest(self):
        self.calm = True
        events = self.referee.events
        for _ in range(25):
            before = len(events)
            await anyio.sleep(4)
            if len(events) == before:
                # Past every back-off, and into another day's budgets even if the log's time runs slowly.
                self.clock.seconds += 2 * 86_400
                await self.machine.perform(requests.JudgeHistory())
                await anyio.sleep(4)
                if len(events) == before:
                    return
        self.referee.require(False, SOUND, "it never comes to rest")

    def _inspect(self):
        referee = self.referee
        self.machine.compare_with_a_rebuild()
        referee.at_rest()
        with self.disk.log.connect() as connection:
            state = Snapshot(connection)
            busy = [ticket.id for ticket in state.live_tickets() if ticket.turn_due or ticket.turn or ticket.publishing]
            referee.require(not busy, NOT_LOST, f"{busy} never got on")
            result = simulate(state, state.policy(referee.hash), has_model=bool(state.global_state.model_requests.day))
        differing = [row.id for row in (*result.flips, *result.needs_assessment, *result.redacted)]
        differing = [id for id in differing if referee.decisions[id][1] == referee.hash]
        # Applying even the same policy would give renamed repositories the settings of their new names.
        differing = [id for id in differing if id not in referee.place_rules.under_old_names]
        told = result.tickets and not referee.place_rules.old_names
        referee.require(not differing and not told, SIMULATED, differing)
