"""Takes a Ticket's commits out of the sandbox as a bundle, has them checked, and pushes them."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

import anyio
import msgspec

from executors.inspection import Inspection
from executors.masking import Secrets
from executors.mirror import Heads, Mirror
from executors.port import ExecutorError, Pushed, Refusal, Repository
from executors.processes import TooMuchOutput
from executors.quarantine import Quarantine
from executors.sandbox import Sandbox
from executors.settings import CommitSettings
from executors.workspace import Checkout, Workspace

_STEP_SECONDS: Final = 300
_COMMIT_ID: Final = re.compile(rb"[0-9a-f]{40}")


@dataclass(frozen=True)
class Publication:
    settings: CommitSettings
    environ: Mapping[str, str]
    secrets: Secrets
    workspace: Workspace
    sandbox: Sandbox
    mirror: Mirror
    repository: Repository

    async def publish(self, wanted: Callable[[], Awaitable[bool]]) -> Pushed:
        checkout = self.workspace.checkout.read()
        if checkout is None or checkout.branch != self.repository.branch:
            raise Refusal(f"There is no work on {self.repository.branch} yet. Commit it there, then report again.")
        heads = await self.mirror.refresh(self.repository)
        with self._quarantine() as quarantine:
            with self._within_limits():
                tip = await self._take_commits(quarantine)
                additions = await self._additions(quarantine, heads, checkout, tip)
                own = await Inspection(self.settings, self.secrets, quarantine, heads, checkout.start).check(tip)
            # Before the push, so that the host knows its own commits even if it dies in the middle.
            pushed = tuple(dict.fromkeys([*checkout.pushed, *(additions or ())]))
            self.workspace.checkout.write(msgspec.structs.replace(checkout, pushed=pushed))
            if not await wanted():
                raise Refusal("The Ticket no longer wants this work published.")
            if additions is not None:
                await self._push(tip, heads)
        return Pushed(base=heads.base_name, commits=tuple(own))

    async def _take_commits(self, quarantine: Quarantine) -> str:
        # The clone's configuration and hooks are the agent's, so git runs there only inside the sandbox.
        async with self.sandbox.start(self.sandbox.script("bundle.sh", self.repository.branch), {}) as script:
            finished = await script.finish(limit=self.settings.max_megabytes * 1024**2)
        tip, _, bundle = finished.output.partition(b"\n")
        if finished.status or not _COMMIT_ID.fullmatch(tip):
            raise Refusal(finished.complaint or "git cannot read your clone.")
        if bundle:
            await quarantine.admit(bundle)
        if not await quarantine.is_commit(tip.decode()):
            raise Refusal("Your branch does not point at a commit.")
        return tip.decode()

    async def _additions(self, quarantine: Quarantine, heads: Heads, checkout: Checkout, tip: str) -> list[str] | None:
        """The commits that a push would add to the remote branch, or None if there is to be no push."""
        if tip == heads.branch:
            return None
        added = await quarantine.commits(tip, without=[heads.base, *filter(None, [heads.branch])])
        replaced = await quarantine.commits(heads.branch, without=[tip, heads.base]) if heads.branch else []
        if {commit.id for commit in replaced} <= set(checkout.pushed):
            return [commit.id for commit in added]
        if not added:
            return None
        raise Refusal(
            f"origin/{checkout.branch} has commits that your branch lacks and that may be someone else's. "
            f"Keep them: run `git merge origin/{checkout.branch}`, then report again."
        )

    async def _push(self, tip: str, heads: Heads) -> None:
        push = await self.mirror.push(self.repository, tip, replacing=heads.branch, objects=self.workspace.quarantine)
        if b"[remote rejected]" in push.output:
            raise Refusal(f"The repository rejected the push: {push.complaint}")
        if push.status:
            raise ExecutorError(f"could not push {self.repository.branch}: {push.complaint}")

    @contextmanager
    def _quarantine(self) -> Iterator[Quarantine]:
        self.workspace.empty_quarantine()
        try:
            yield Quarantine(self.workspace.quarantine, self.mirror.folder, self.environ)
        finally:
            self.workspace.empty_quarantine()

    @contextmanager
    def _within_limits(self) -> Iterator[None]:
        try:
            with anyio.fail_after(_STEP_SECONDS):
                yield
        except TooMuchOutput:
            raise Refusal(
                f"Your commits hold more than {self.settings.max_megabytes:g} MB, counting every version of every "
                "changed file. Rewrite the branch without the large files."
            ) from None
        except TimeoutError:
            raise Refusal(f"Reading your commits took more than {_STEP_SECONDS // 60} minutes.") from None
