"""Gets a Ticket's directory ready for a turn: the clone, its branch, and the set-up command."""

from collections.abc import Mapping
from dataclasses import dataclass

import anyio

from executors.git.commits import Commits
from executors.git.mirror import Heads, Mirror, start_ref
from executors.port import ExecutorError, Repository
from executors.sandbox.launcher import Sandbox
from executors.sandbox.limits import OverLimit
from executors.sandbox.transcript import Transcript, TurnFailed
from executors.sandbox.workspace import Checkout


@dataclass(frozen=True)
class Preparation:
    """Each step may raise NotStarted or ExecutorError, and is safe to repeat."""

    sandbox: Sandbox
    transcript: Transcript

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
            await mirror.refresh(repository)
            if not await mirror.holds_all_of(earlier):
                self.transcript.note(f"the repository changed; the earlier files are in {workspace.archive()}")
                workspace.notice.write(
                    "This Ticket's repository has changed, so your directory was reset. "
                    "Work that was not published to the old repository is missing from it."
                )
        workspace.origin.write(name)

    async def check_out(self, repository: Repository, mirror: Mirror) -> None:
        checkout = self.sandbox.workspace.checkout.read()
        if checkout is None or checkout.branch != repository.branch:
            await self._start_branch(repository, mirror)
            return
        # There is no clone here if workers ran the earlier turns. Their commits may build on the branch's start.
        start = start_ref(self.sandbox.workspace.root.name) if checkout.start else ""
        try:
            heads = await mirror.refresh(repository)
            await self._update_clone(repository, mirror, heads, "" if self.sandbox.workspace.has_clone else start)
        except ExecutorError as error:
            # The clone still holds the work so far. The agent can continue with it, or repair the clone.
            mirror.folder.mkdir(parents=True, exist_ok=True)
            self.transcript.note(f"origin is out of date: {error}")

    async def restore(self, branch: str, commits: Commits, turn: int) -> None:
        """Check out commits that were made on another machine. What the clone held before `turn` is kept."""
        script = self.sandbox.script("restore.sh", branch, commits.tip or "", f"before-turn-{turn}")
        await self._run("restoring the last commits", [*script, "pack" if commits.pack else ""], {}, data=commits.pack)
        self.sandbox.workspace.set_up.path.unlink(missing_ok=True)

    async def set_up(self, repository: Repository | None, env: Mapping[str, str]) -> None:
        """Run the set-up command, once for each branch and again when the command changes."""
        command, last_run = self.sandbox.settings.setup, self.sandbox.workspace.set_up
        done = repr((command, repository and repository.branch))
        if command and last_run.read() != done:
            self.transcript.note("set-up")
            await self._run("the set-up command", self.sandbox.resolve(command), env, configured=True)
            last_run.write(done)

    async def _start_branch(self, repository: Repository, mirror: Mirror) -> None:
        heads = await mirror.refresh(repository)
        start = None
        if heads.branch:
            ref = f"refs/heads/{repository.branch}"
        elif repository.start:
            ref = start_ref(self.sandbox.workspace.root.name)
            start = await mirror.fetch_start(repository, ref)
        else:
            ref = f"refs/heads/{heads.base_name}"
        await self._update_clone(repository, mirror, heads, start=ref)
        self.sandbox.workspace.checkout.write(Checkout(branch=repository.branch, start=start))

    async def _update_clone(self, repository: Repository, mirror: Mirror, heads: Heads, start: str) -> None:
        origin = str(self.sandbox.inside(mirror.folder))
        sign_off = "sign-off" if self.sandbox.settings.commits.sign_off else ""
        script = self.sandbox.script("checkout.sh", origin, heads.base_name, repository.branch, start, sign_off)
        await self._run("the clone", script, {})

    async def _run(
        self, what: str, command: list[str], env: Mapping[str, str], *, configured: bool = False, data: bytes = b""
    ) -> None:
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
            raise ExecutorError(f"{what} {problem}; see {self.transcript.path}")
