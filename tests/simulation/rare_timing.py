"""Worlds in which one rare piece of bad timing is common. The ordinary seeds almost never have it."""

import errno
from unittest import mock

from eventlog.arrivals import Arrival
from mandated.service import watchdog
from mandated.service.effects.runner import Runner
from tests.simulation import people
from tests.simulation.world import World


class StopBeforeReply(World):
    """A stop arrives after the pass has planned a reply, and before the reply's job starts."""

    def run(self):
        real = Runner._run

        async def run_late(runner, handler, effect):
            if effect.kind == "reply" and (ticket := self.referee.ticket_of_reply(effect.place)):
                await self.race(self.referee.tickets[ticket].request.said.thread, 0, eagerness=10)
            await real(runner, handler, effect)

        with mock.patch.object(Runner, "_run", run_late):
            return super().run()


class WholeSeconds(World):
    """As on a forge, messages share their times, and only some have a number that orders them."""

    def run(self):
        def rounded(sent_at, **fields):
            number = len(self.witness.said)
            sequence = number if number % 3 else None
            return Arrival(sent_at=sent_at and sent_at.replace(microsecond=0), sequence=sequence, **fields)

        with mock.patch.object(people, "Arrival", rounded):
            return super().run()


class FullDiskAfterStop(World):
    """The first write after a stop message fails. After that, only small writes succeed until it is decided."""

    _failed_for = frozenset()

    def run(self):
        real = watchdog.write_and_delete

        def trial_write(state, text):
            if self.referee.stop_rules.undecided():
                raise OSError(errno.ENOSPC, "No space left on device")
            real(state, text)

        with mock.patch.object(watchdog, "write_and_delete", trial_write):
            return super().run()

    def disk_is_full(self):
        new = self.referee.stop_rules.undecided() - self._failed_for
        self._failed_for |= new
        return bool(new)
