"""The last commits that a Ticket's workers handed to the service."""

import anyio
import msgspec
from msgspec.structs import replace

from executors.git.commits import Commits
from executors.sandbox.workspace import JsonFile, Workspace


class Saved(msgspec.Struct, frozen=True):
    branch: str
    turn: int
    """The last one in which the branch could be read, or 0."""
    commits: Commits


class Custody:
    def __init__(self, workspace: Workspace, branch: str) -> None:
        self._memo = JsonFile(workspace.root / "commits.json", Saved)
        self._branch = branch

    async def read(self) -> Saved:
        saved = await anyio.to_thread.run_sync(self._memo.read)
        return saved if saved and saved.branch == self._branch else Saved(self._branch, 0, Commits(None))

    async def keep(self, commits: Commits, turn: int) -> None:
        saved = await self.read()
        # A service that has lost its lock shares the home with the one that took over.
        if saved.turn > turn:
            return
        if commits.tip is None or (commits.tip == saved.commits.tip and not commits.pack):
            turn = turn if commits.tip else saved.turn
            commits = replace(saved.commits, objection=commits.objection)
        await anyio.to_thread.run_sync(self._memo.write, Saved(self._branch, turn, commits))
