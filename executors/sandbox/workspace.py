"""A Ticket's folders, and what the host remembers about them."""

import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Generic, TypeVar

import anyio
import msgspec

from eventlog.vocabulary import DEFAULT_EXECUTOR
from executors.port import ExecutorError, images_of

T = TypeVar("T")


class StartedPush(msgspec.Struct, frozen=True):
    tip: str
    seen: tuple[str, ...]
    """What the Checkout's `seen` becomes if the push arrives."""
    replacing: str | None = None
    """Where the remote branch was before."""


class Checkout(msgspec.Struct, frozen=True, kw_only=True):
    """The Ticket's branch, and what the host has seen happen to it."""

    branch: str
    start: str | None
    """The commit that the branch started from, if that is someone else's work and not the base."""
    pushed: tuple[str, ...] = ()
    """The commits that the host pushed to the branch: the only ones that it may replace."""
    seen: tuple[str, ...] = ()
    """The commits that have been on the remote branch. Those that someone removed are never pushed again."""
    removed_before_turn: tuple[str, ...] = ()
    """Those that were already gone when the latest turn began."""
    base: str | None = None
    old_bases: tuple[str, ...] = ()
    """Where the base was before it was force-pushed, or replaced by another branch."""
    started: StartedPush | None = None
    """A push whose outcome the host has not learned."""
    place: str | None = None
    repository_id: str | None = None


class SignedCommits(msgspec.Struct, frozen=True):
    """With these, a clone that is still at `unsigned_tip` moves to `tip`, which has the same files."""

    unsigned_tip: str
    tip: str
    pack: bytes


class SavedSession(msgspec.Struct, frozen=True):
    session: str
    unfinished_turns: int = 0
    """How many turns in a row did not finish."""


@dataclass(frozen=True)
class JsonFile(Generic[T]):
    """A small value in a file beside the agent's folders, where the agent cannot reach it."""

    path: Path
    type: type[T]

    def read(self) -> T | None:
        """None if the file is missing or a power cut damaged it. The caller then redoes work that is safe to redo."""
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=self.type)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def write(self, value: T) -> None:
        draft = self.path.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(value))
        draft.replace(self.path)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.work = root / "work"
        self.agent_home = root / "home"
        self.sockets = root / "sockets"
        self.supplies = root / "supplies"
        """Git LFS contents and submodules. The sandbox can only read them."""
        self.private_submodules = JsonFile(root / "private-submodules.json", dict[str, str | None])
        """The URL of each that the agent has had, with its parent's if it is nested."""
        self.images = images_of(root)
        self.signed = JsonFile(root / "signed.json", SignedCommits)
        self.quarantine = root / "quarantine"
        self.checkout = JsonFile(root / "checkout.json", Checkout)
        self.branch = JsonFile(root / "branch.json", str)
        """The branch that the host last checked out in the clone."""
        self.conversation = JsonFile(root / "conversation.json", SavedSession)
        self.set_up = JsonFile(root / "set-up.json", str)
        self.unpacking = JsonFile(root / "unpacking.json", bool)
        """It exists while another Ticket's set-up is copied in."""
        self.origin = JsonFile(root / "origin.json", str)
        """The name of the mirror that the clone was made from."""
        self.notice = JsonFile(root / "notice.json", str)
        """A message for the agent's next turn."""
        self._executor = JsonFile(root / "executor.json", str)

    @property
    def has_clone(self) -> bool:
        return os.path.lexists(self.work / ".git")

    def hand_to(self, executor: str) -> None:
        """Another executor keeps the files, but cannot continue the conversation, and needs its own set-up."""
        if (self._executor.read() or DEFAULT_EXECUTOR) != executor:
            self.conversation.path.unlink(missing_ok=True)
            self.set_up.path.unlink(missing_ok=True)
            self._executor.write(executor)

    def create(self) -> bool:
        """Returns whether the agent's folders are new, so that nothing can have run in them."""
        kept = [self.work.exists(), self.agent_home.exists()]
        if not all(kept):
            # Someone deleted a folder, and with it what the set-up command made.
            self.set_up.path.unlink(missing_ok=True)
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.work, self.agent_home, self.sockets, self.supplies):
            folder.mkdir(exist_ok=True)
        return not any(kept)

    def add_notice(self, text: str) -> None:
        """Earlier notices stay, until a turn has finished with them."""
        self.notice.write("\n\n".join(dict.fromkeys(filter(None, [*(self.notice.read() or "").split("\n\n"), text]))))

    def archive(self) -> Path:
        """Move the agent's folders out of its sight, and create empty ones. Returns where they went."""
        place = Path(mkdtemp(prefix="earlier-", dir=self.root))
        self._delete_records()
        for folder in (self.work, self.agent_home, self.supplies):
            folder.chmod(0o700)
            folder.rename(place / folder.name)
        self.private_submodules.path.unlink(missing_ok=True)
        self.unpacking.path.unlink(missing_ok=True)
        self.create()
        return place

    def _delete_records(self) -> None:
        for record in (self.checkout, self.branch, self.signed, self.conversation, self.set_up):
            record.path.unlink(missing_ok=True)

    async def remove(self) -> None:
        # The records go first, so that a half-removed workspace is never mistaken for a prepared one.
        self._delete_records()
        # Agents leave read-only folders, and trees deeper than shutil can recurse. Neither program follows links.
        await anyio.run_process(["chmod", "-R", "u+rwX", self.root], check=False)
        removal = await anyio.run_process(["rm", "-rf", self.root], check=False)
        if removal.returncode:
            raise ExecutorError(f"could not remove all of {self.root}; check its permissions")
