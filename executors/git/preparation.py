"""Gets a Ticket's directory ready for a turn: the clone, its branch, and the set-up command."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

import anyio

from executors.git.branch import Upstream, require_same_repository
from executors.git.commits import Commits
from executors.git.lfs import keep_contents
from executors.git.mirror import Mirror, object_format
from executors.port import ExecutorError, Repository
from executors.sandbox.launcher import Sandbox
from executors.sandbox.limits import OverLimit
from executors.sandbox.processes import TooMuchOutput
from executors.sandbox.standalone.lfs_filter import Pointer
from executors.sandbox.transcript import Transcript, TurnFailed

_MAX_OUTPUT_BYTES: Final = 128 * 1024**2
_BORROWED: Final = (
    "Your branch is that of the requester's own pull request. Report `ready` with a `pull_request` as usual: the host "
    "adds your commits to it, and leaves its title and body alone. Never rewrite a commit that origin has."
)


@dataclass
class Preparation:
    """Each step may raise NotStarted or ExecutorError, and is safe to repeat."""

    sandbox: Sandbox
    transcript: Transcript
    is_untouched: bool = field(default=False, init=False)
    """The folders were made in this turn, and hold nothing that an agent or an earlier set-up wrote."""

    def create_folders(self) -> None:
        workspace = self.sandbox.workspace
        self.is_untouched = workspace.create()
        if workspace.unpacking.path.exists():
            self.transcript.note(f"copying a set-up did not finish; those files are in {workspace.archive()}")
            self.is_untouched = True

    async def leave_other_repository(self, repository: Repository | None, mirror: Mirror | None) -> None:
        """A Ticket that moves from a private repository to a public one must not bring the files along."""
        workspace, name = self.sandbox.workspace, mirror.folder.name if mirror else ""
        earlier = workspace.origin.read()
        if earlier == name:
            return
        if earlier:
            if not (repository and mirror):
                raise ExecutorError(
                    "this Ticket's directory holds a repository that it no longer has; give its Source the "
                    f"repository and its credentials again, or remove {workspace.root}"
                )
            require_same_repository(checkout := workspace.checkout.read(), repository)
            await mirror.refresh(repository)
            was_renamed = checkout and repository.id and checkout.repository_id == repository.id
            if not (was_renamed or await mirror.holds_all_of(earlier)):
                self.transcript.note(f"the repository changed; the earlier files are in {workspace.archive()}")
                workspace.notice.write(
                    "This Ticket's repository has changed, so your directory was reset. "
                    "Work that was not published to the old repository is missing from it."
                )
        workspace.origin.write(name)

    async def check_out(
        self, repository: Repository, mirror: Mirror, fetch: Callable[[], Awaitable[Upstream]]
    ) -> Upstream | None:
        """None if the turn has to run with the mirror as it was. Also raises Blocked."""
        workspace = self.sandbox.workspace
        earlier = workspace.branch.read()
        try:
            upstream = await fetch()
            origin = str(self.sandbox.inside(mirror.folder))
            sign_off = "sign-off" if self.sandbox.settings.commits.sign_off else ""
            heads = upstream.heads
            arguments = (
                origin,
                heads.base_name,
                repository.branch,
                upstream.start,
                sign_off,
                object_format(heads.base),
                "anew" if earlier and earlier != repository.branch else "",
            )
            await self.run("the clone", self.sandbox.script("checkout.sh", *arguments), {})
        except ExecutorError as error:
            if earlier != repository.branch:
                raise
            # The clone still holds the work so far. The agent can continue with it, or repair the clone.
            mirror.folder.mkdir(parents=True, exist_ok=True)
            self.transcript.note(f"origin is out of date: {error}")
            return None
        if earlier and earlier != repository.branch:
            workspace.add_notice(
                f"The work continues on the branch {repository.branch}. Your earlier commits are on {earlier}."
            )
        if repository.borrowed:
            workspace.add_notice(_BORROWED)
        workspace.branch.write(repository.branch)
        return upstream

    async def restore(self, branch: str, commits: Commits, turn: int, upstream: Upstream | None) -> None:
        """Check out commits that were made on another machine. What the clone held before `turn` is kept."""
        self.is_untouched, store = False, self.sandbox.workspace.supplies
        await anyio.to_thread.run_sync(lambda: keep_contents({Pointer.to(each): each for each in commits.lfs}, store))
        script = self.sandbox.script("restore.sh", branch, commits.tip or "", f"before-turn-{turn}")
        try:
            await self.run("restoring the last commits", [*script, "pack" * bool(commits.pack)], {}, data=commits.pack)
        except ExecutorError:
            if not (upstream and (upstream.removed or upstream.old_bases)):
                raise
            await self.restore(branch, Commits(upstream.heads.branch or upstream.heads.base), turn, None)
            self.sandbox.workspace.add_notice(
                "Someone removed commits that your work was built on, so your branch starts again from origin. "
                "Do not bring them back unless you are asked to. Work that was not published is missing."
            )
        self.sandbox.workspace.set_up.path.unlink(missing_ok=True)

    async def set_up(self, repository: Repository | None, env: Mapping[str, str]) -> None:
        """Run the set-up command, once for each branch and again when the command changes."""
        command = self.sandbox.settings.setup
        if command and self.sandbox.workspace.set_up.read() != self._set_up_record(repository):
            self.transcript.note("set-up")
            await self.run("the set-up command", self.sandbox.resolve(command), env, configured=True)
            self.record_set_up(repository)

    def record_set_up(self, repository: Repository | None) -> None:
        self.sandbox.workspace.set_up.write(self._set_up_record(repository))

    def _set_up_record(self, repository: Repository | None) -> str:
        return repr((self.sandbox.settings.setup, repository and repository.branch))

    async def output_of(self, command: list[str]) -> bytes | None:
        """Runs a command that only reads. None if it fails, or prints too much."""
        with anyio.move_on_after(self.sandbox.settings.setup_minutes * 60), suppress(TooMuchOutput):
            async with self.sandbox.start(command, {}, read_only=True) as child:
                finished = await child.finish(limit=_MAX_OUTPUT_BYTES)
            return None if finished.status else finished.output
        return None

    async def run(
        self,
        what: str,
        command: list[str],
        env: Mapping[str, str],
        *,
        configured: bool = False,
        data: bytes | AsyncIterable[bytes] = b"",
    ) -> None:
        """Its output goes to the transcript."""
        problem = f"took more than setup_minutes ({self.sandbox.settings.setup_minutes:g})"
        try:
            with anyio.move_on_after(self.sandbox.settings.setup_minutes * 60):
                async with self.sandbox.start(command, env, configured=configured) as child:
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(child.feed, data)
                        tasks.start_soon(self.transcript.copy, child.stdout)
                        tasks.start_soon(self.transcript.copy, child.stderr)
                    status = await child.wait()
                    problem = f"ended with status {status}" if status else ""
        except* TurnFailed:
            problem = "wrote too much output"
        except* OverLimit as reached:
            problem = str(reached.exceptions[0])
        if problem:
            raise ExecutorError(f"{what} {problem}; see {self.transcript.command}")
