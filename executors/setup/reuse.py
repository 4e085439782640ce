"""Sets a new workspace up from a saved result or, if there is none, runs the command and saves what it made.

Only a workspace in which nothing has run yet gets here, so no agent has a say in a result. The files are packed and
unpacked inside the sandbox, and pass through the host as a stream of bytes.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final

import anyio

from executors.git.preparation import Preparation
from executors.port import ExecutorError, Repository
from executors.sandbox.limits import OverLimit
from executors.sandbox.processes import Child
from executors.sandbox.standalone.setup_files import NOT_REUSABLE_STATUS
from executors.setup.store import NotReusable, Saved, SetupLabel, SetupStore
from executors.setup.traces import TraceSearch

_BLOCK_BYTES: Final = 1024**2
_REASON_CHARACTERS: Final = 300

RunningSetups = dict[str, anyio.Event]
"""The results that are being made, by key."""


@dataclass(frozen=True)
class SharedSetup:
    """Raises what `Preparation.set_up` does."""

    preparation: Preparation
    repository: Repository
    store: SetupStore
    running: RunningSetups
    key: str
    label: SetupLabel
    """Names this Ticket and turn."""

    async def run(self, env: Mapping[str, str], own_values: Sequence[str]) -> None:
        """`own_values` are good for this turn only, so a result that holds one is not saved."""
        note = self.preparation.transcript.note
        if other := self.running.get(self.key):
            note("waiting for the set-up of another Ticket on the same commit")
            # Only once: if that one fails, the Tickets that waited all try at the same time.
            await other.wait()
        if saved := self.store.open(self.key):
            with saved.file:
                if saved.label.problem:
                    note(f"the set-up of {saved.label.ticket} cannot be reused: {saved.label.problem}")
                    return await self.preparation.set_up(self.repository, env)
                if await saved.is_intact():
                    return await self._reuse(saved)
            note(f"the saved set-up of {saved.label.ticket} is damaged")
        done = self.running[self.key] = anyio.Event()
        try:
            await self._run_and_save(env, own_values)
        finally:
            done.set()
            if self.running.get(self.key) is done:
                del self.running[self.key]

    async def _reuse(self, saved: Saved) -> None:
        preparation, (ticket, turn) = self.preparation, (saved.label.ticket, saved.label.turn)
        unpacking, script = preparation.sandbox.workspace.unpacking, self._script("unpack")
        unpacking.write(True)
        try:
            await preparation.run(f"copying the set-up of {ticket}", script, {}, data=saved.blocks())
        except ExecutorError:
            await self._rule_out(saved.label, f"copying it for {self.label.ticket} failed")
            raise
        preparation.record_set_up(self.repository)
        unpacking.path.unlink()
        preparation.transcript.note(
            f"set-up did not run: reused the files that it made for {ticket} at "
            f"{datetime.fromtimestamp(saved.made_at, UTC):%Y-%m-%dT%H:%M:%SZ}, on the same commit and before that "
            f"Ticket's agent started; see `mandated transcript {ticket} --turn {turn}`"
        )

    async def _run_and_save(self, env: Mapping[str, str], own_values: Sequence[str]) -> None:
        """A result that cannot be saved does not fail the turn."""
        preparation, transcript = self.preparation, self.preparation.transcript
        before = await preparation.output_of(self._script("list"))
        await preparation.set_up(self.repository, env)
        try:
            await self._save(before, own_values)
        except (NotReusable, ExecutorError, OverLimit, OSError) as error:
            problem = transcript.excerpt(str(error) or "it took more than setup_minutes", _REASON_CHARACTERS)
            transcript.note(f"the set-up is not saved for other Tickets: {problem}")
            if isinstance(error, NotReusable):
                await self._rule_out(self.label, problem)
        else:
            transcript.note("saved the set-up for other Tickets on this commit")

    async def _save(self, before: bytes | None, own_values: Sequence[str]) -> None:
        if before is None:
            raise ExecutorError("the clone's files could not be listed")
        sandbox, traces = self.preparation.sandbox, TraceSearch(self.label.ticket, self.repository.branch, own_values)
        with anyio.fail_after(sandbox.settings.setup_minutes * 60):
            async with sandbox.start(self._script("pack"), {}, read_only=True) as child:
                await child.feed(before)
                async with aclosing(_packed(child, traces)) as blocks:
                    await self.store.save(self.key, self.label, blocks)

    async def _rule_out(self, label: SetupLabel, problem: str) -> None:
        with suppress(OSError):
            await self.store.save(self.key, SetupLabel(ticket=label.ticket, turn=label.turn, problem=problem))

    def _script(self, action: str) -> list[str]:
        return self.preparation.sandbox.script("setup_files.py", action)


async def _packed(child: Child, traces: TraceSearch) -> AsyncGenerator[bytes, None]:
    """The program's output. It ends with an error, unless all of it came and it holds no trace of the Ticket."""
    while block := await _read_block(child):
        traces.check(block)
        yield block
    finished = await child.finish(limit=0)
    if finished.status:
        raise (NotReusable if finished.status == NOT_REUSABLE_STATUS else ExecutorError)(
            finished.error_text or f"packing it ended with status {finished.status}"
        )


async def _read_block(child: Child) -> bytes:
    block = bytearray()
    with suppress(anyio.EndOfStream):
        while len(block) < _BLOCK_BYTES:
            block += await child.stdout.receive(_BLOCK_BYTES)
    return bytes(block)
