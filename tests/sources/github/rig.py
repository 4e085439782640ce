"""A GitHub Source before the fake, with a log in memory behind it."""

import asyncio
from datetime import UTC, datetime

import anyio

from sources.github.settings import GitHubSettings
from tests.fakes.github.server import TOKEN, WEBHOOK_SECRET, signed
from tests.fakes.intake import MemoryIntake

ENVIRON = {"GH_TOKEN": TOKEN, "GH_SECRET": WEBHOOK_SECRET}


class SteppedIntake(MemoryIntake):
    """Holds the poller after each round. Watches a Thread from its first addressed Trigger on, as if accepted."""

    def __init__(self, clock):
        super().__init__(clock)
        self.failure = None
        self._round_over = anyio.Event()
        self._go_on = anyio.Event()

    def store(self, arrival):
        super().store(arrival)
        if arrival.addressed and arrival.thread not in self.watching:
            self.watch(arrival.thread, first_sent=arrival.sent_at)
        if arrival.notice == "moved":
            self.watch(arrival.target, pull_request=self.watching.pop(arrival.thread).pull_request)

    async def caught_up(self):
        await self.failed(None)

    async def failed(self, cause):
        self.failure, self._go_on = cause, anyio.Event()
        self._round_over.set()
        await self._go_on.wait()

    async def round(self):
        """Let the poller make exactly one round."""
        self._round_over = anyio.Event()
        self._go_on.set()
        await self._round_over.wait()


class Rig:
    def __init__(self, github, home, now=None):
        self.github = github
        self.intake = SteppedIntake(lambda: datetime.fromtimestamp((now or github.now)(), UTC))
        self.source = None
        self._home = home
        self._sources = []
        self._polling = None

    def open(self, environ=ENVIRON, **changes):
        settings = {
            **{"bot": "agent", "repositories": ("acme/shop",), "label": "agent", "api_url": self.github.api_url},
            **{"token_env": "GH_TOKEN", "webhook_secret_env": "GH_SECRET", "poll_seconds": 0.001, "write_seconds": 0},
        }
        self.source = GitHubSettings(**settings | changes).open("gh", self._home, environ)
        self._sources.append(self.source)
        return self.source

    async def start(self, failing=False, **changes):
        """Start, or start again, and make the first round. Returns the new Triggers."""
        await self._stop()
        self._polling = asyncio.create_task(self.open(**changes).listen(self.intake))
        return await self.poll(failing)

    async def poll(self, failing=False):
        before = len(self.intake.triggers)
        done = asyncio.create_task(self.intake.round())
        await asyncio.wait([done, self._polling], return_when=asyncio.FIRST_COMPLETED)
        if self._polling.done():
            self._polling.result()
        assert failing or self.intake.failure is None, self.intake.failure
        return list(self.intake.triggers.values())[before:]

    async def hooks(self):
        """Deliver the webhooks that GitHub has sent so far. Returns the new Triggers."""
        before = len(self.intake.triggers)
        while self.github.events:
            await self.intake.receive((await self.source.hook(*signed(*self.github.events.pop(0)))).arrivals)
        return list(self.intake.triggers.values())[before:]

    async def _stop(self):
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def aclose(self):
        await self._stop()
        for source in self._sources:
            await source.aclose()


def said(triggers):
    return [(trigger.sender, trigger.addressed, trigger.text) for trigger in triggers]
