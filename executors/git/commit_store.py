"""The commits of a Ticket whose turns run on workers, as the service keeps them."""

import anyio
import msgspec
from msgspec.structs import replace

from executors.git.commits import Commits
from executors.sandbox.workspace import JsonFile, Workspace


class SavedCommits(msgspec.Struct, frozen=True):
    branch: str
    turn: int
    """The last turn in which a worker could read the branch, or 0."""
    commits: Commits


class CommitStore:
    """The service's copy of the latest commits that workers sent for a Ticket. It is newer than any clone here."""

    def __init__(self, workspace: Workspace, branch: str) -> None:
        self._file = JsonFile(workspace.root / "commits.json", SavedCommits)
        self._branch = branch

    async def read(self) -> SavedCommits:
        saved = await anyio.to_thread.run_sync(self._file.read)
        return saved if saved and saved.branch == self._branch else SavedCommits(self._branch, 0, Commits(None))

    async def save(self, commits: Commits, turn: int) -> None:
        saved = await self.read()
        # A service that has lost its lock may share this home with the one that took over.
        if saved.turn > turn:
            return
        # The worker could not read the branch, or it has not moved: keep the pack that is here.
        if commits.tip is None or (commits.tip == saved.commits.tip and not commits.pack):
            turn = turn if commits.tip else saved.turn
            commits = replace(saved.commits, objection=commits.objection)
        await anyio.to_thread.run_sync(self._file.write, SavedCommits(self._branch, turn, commits))

    def clear(self) -> None:
        self._file.path.unlink(missing_ok=True)
