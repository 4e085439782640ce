"""Checks a Ticket's commits and pushes them."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Final

import msgspec

from eventlog.masking import Secrets
from executors.git.commit_checks import CommitChecks
from executors.git.commits import Commits, within_limits
from executors.git.mirror import Heads, Mirror, with_retries
from executors.git.quarantine import Quarantine
from executors.port import ExecutorError, Pushed, Refusal, Repository
from executors.sandbox.processes import ProcessResult
from executors.sandbox.workspace import Checkout, Workspace
from executors.settings import CommitSettings

_CHECK_TIMED_OUT: Final = "Unable to determine if workflow can be created or updated"


@dataclass(frozen=True)
class Publisher:
    settings: CommitSettings
    environ: Mapping[str, str]
    secrets: Secrets
    workspace: Workspace
    commits: Callable[[], Awaitable[Commits]]
    mirror: Mirror
    repository: Repository

    async def publish(self, wanted: Callable[[], Awaitable[bool]]) -> Pushed:
        checkout = self.workspace.checkout.read()
        if checkout is None or checkout.branch != self.repository.branch:
            raise Refusal(f"There is no work on {self.repository.branch} yet. Commit it there, then report again.")
        heads = await self.mirror.refresh(self.repository)
        with closing(Quarantine(self.workspace.quarantine, self.mirror.folder, self.environ)) as quarantine:
            with within_limits(self.settings):
                tip = await self._take_commits(quarantine)
                additions = await self._additions(quarantine, heads, checkout, tip)
                own = await CommitChecks(self.settings, self.secrets, quarantine, heads, checkout.start).check(tip)
            # Recorded before the push, so that the host recognizes its own commits even after a crash.
            pushed = tuple(dict.fromkeys([*checkout.pushed, *(additions or ())]))
            self.workspace.checkout.write(msgspec.structs.replace(checkout, pushed=pushed))
            await (_refuse_unless_wanted(wanted) if additions is None else self._push(tip, heads, wanted))
        return Pushed(base=heads.base_name, commits=tuple(own))

    async def _take_commits(self, quarantine: Quarantine) -> str:
        commits = await self.commits()
        if commits.objection or not commits.tip:
            raise Refusal(commits.objection)
        if commits.pack:
            await quarantine.add_pack(commits.pack)
        if not await quarantine.is_commit(commits.tip):
            raise Refusal("Your branch does not point at a commit.")
        return commits.tip

    async def _additions(self, quarantine: Quarantine, heads: Heads, checkout: Checkout, tip: str) -> list[str] | None:
        """The commits that a push would add to the remote branch, or None if no push is needed."""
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

    async def _push(self, tip: str, heads: Heads, wanted: Callable[[], Awaitable[bool]]) -> None:
        async def attempt() -> ProcessResult:
            await _refuse_unless_wanted(wanted)
            return await self.mirror.push(
                self.repository, tip, replacing=heads.branch, objects=self.workspace.quarantine
            )

        push = await with_retries(self.repository, attempt)
        if rejection := re.search(r"\[remote rejected\] *(.{0,500})", push.output.decode(errors="replace")):
            # GitHub's check for workflow files can time out. That says nothing about the work, so it is tried again.
            if _CHECK_TIMED_OUT in rejection[1]:
                raise ExecutorError(f"could not push {self.repository.branch} {rejection[1]}")
            raise Refusal(f"The repository rejected the push {rejection[1]}: {push.error_text}")
        if push.status:
            raise ExecutorError(f"could not push {self.repository.branch}: {push.error_text}")


async def _refuse_unless_wanted(wanted: Callable[[], Awaitable[bool]]) -> None:
    if not await wanted():
        raise Refusal("The Ticket no longer wants this work published.")
