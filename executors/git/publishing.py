"""Checks a Ticket's commits and pushes them."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from eventlog.masking import Secrets
from executors.git.branch import Branch, require_same_format, require_same_repository
from executors.git.changed_files import changed_files
from executors.git.commit_checks import CommitChecks
from executors.git.commits import Commits, within_limits
from executors.git.file_checks import FileChecks
from executors.git.lfs import LfsServer
from executors.git.mirror import Mirror, was_rejected, with_retries
from executors.git.planned_push import CheckedPush, read_held
from executors.git.quarantine import Quarantine
from executors.git.rejections import push_error
from executors.git.signing import signing
from executors.port import Blocked, Pushed, Refusal, Repository, Review
from executors.sandbox.processes import ProcessResult
from executors.sandbox.workspace import Workspace
from executors.settings import CommitSettings


@dataclass(frozen=True)
class Publisher:
    settings: CommitSettings
    environ: Mapping[str, str]
    secrets: Secrets
    workspace: Workspace
    commits: Callable[[], Awaitable[Commits]]
    mirror: Mirror
    repository: Repository
    home: Path

    async def publish(self, wanted: Callable[[], Awaitable[bool]], review: Review | None) -> Pushed:
        checkout = self.workspace.checkout.read()
        if checkout is None or checkout.branch != self.repository.branch:
            self._require_open_pull_request()
            raise Refusal(f"The work now belongs on {self.repository.branch}. Bring it there, then report again.")
        require_same_repository(checkout, self.repository)
        heads = await self.mirror.refresh(self.repository)
        require_same_format(checkout, heads)
        lfs = LfsServer(self.home, self.repository, self.environ)
        with closing(Quarantine(self.workspace.quarantine, self.mirror.folder, self.environ)) as quarantine:
            branch = Branch(self.workspace, self.repository, quarantine, heads, checkout)
            with within_limits(self.settings):
                await branch.observe(self.settings, self.environ)
                held = review.commit if review else None
                taken, lfs_contents = await self._take_commits(quarantine, held)
                # A held commit was signed before it was shown to anyone, and must keep its id.
                async with nullcontext(held) if held else signing(branch, self.settings, self.home, taken) as tip:
                    additions = await branch.additions(tip)
                    warning = await branch.check_base(tip)
                    own = await CommitChecks(self.settings, quarantine, heads, branch.checkout.start).check(tip)
                    uploads = await FileChecks(self.settings, self.secrets, branch, lfs).check(tip, lfs_contents)
                # Anyone can write the agent's name into a commit.
                by_host = {*branch.checkout.pushed, *(additions or ())}
                pushed = tuple(commit for commit in own if commit in by_host)
                files = await changed_files(quarantine, pushed, self.repository.published)
            # A person who rebases the branch becomes the committer of all its commits.
            if not (own or (additions is None and (checkout.pushed or self.repository.published))):
                raise Refusal(
                    "Your branch has no commits of its own. Commit your work, or report without a pull request."
                )
            push, diff = CheckedPush(self.settings, self.workspace, quarantine, heads, checkout.start, tip), None
            # Before the push, so that no failure can come between the push and its record.
            with suppress(Refusal):
                diff = self.secrets.mask(await push.diff((), ())) if own else None
            if additions is None:
                await _refuse_unless_wanted(wanted)
            else:
                await self._require_usable_branch()
                if review:
                    wanted = partial(review.allows, push)
                if uploads:
                    await _refuse_unless_wanted(wanted)
                    await lfs.upload(uploads, self.workspace.supplies)
                starting = partial(review.starting, pushed, files) if review else None
                await self._push(branch, tip, additions, wanted, starting)
        return Pushed(base=heads.base_name, commits=pushed, files=files, warning=warning, diff=diff)

    async def _take_commits(self, quarantine: Quarantine, held: str | None) -> tuple[str, Sequence[bytes]]:
        commits = await (read_held(self.workspace, held) if held else self.commits())
        if commits.objection or not commits.tip:
            raise Refusal(commits.objection)
        if commits.pack:
            await quarantine.add_pack(commits.pack)
        if not await quarantine.is_commit(commits.tip):
            raise Refusal("Your branch does not point at a commit.")
        return commits.tip, commits.lfs

    def _require_open_pull_request(self) -> None:
        if self.repository.closed:
            raise Blocked("The pull request was merged or closed before the latest commits were pushed.")

    async def _require_usable_branch(self) -> None:
        self._require_open_pull_request()
        name = self.repository.branch
        for ref in map(os.fsdecode, await self.mirror.refs()):
            other = ref.removeprefix("refs/heads/")
            if name.startswith(f"{other}/") or other.startswith(f"{name}/"):
                raise Blocked(f"git cannot create the branch {name} while a branch {other} exists. Rename that one.")

    async def _push(
        self,
        branch: Branch,
        tip: str,
        additions: Sequence[str],
        wanted: Callable[[], Awaitable[bool]],
        starting: Callable[[], Awaitable[None]] | None,
    ) -> None:
        async def attempt() -> ProcessResult:
            await _refuse_unless_wanted(wanted)
            if starting:
                await starting()
            await branch.begin_push(tip, additions)
            return await self.mirror.push(
                self.repository, tip, replacing=branch.heads.branch, objects=self.workspace.quarantine
            )

        push = await with_retries(self.repository, attempt)
        if not push.status or was_rejected(push):
            branch.end_push(arrived=not push.status)
        if push.status:
            raise push_error(push, self.repository)


async def _refuse_unless_wanted(wanted: Callable[[], Awaitable[bool]]) -> None:
    if not await wanted():
        raise Refusal("The Ticket no longer wants this work published.")
