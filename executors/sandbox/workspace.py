"""A Ticket's folders, and what the host remembers about them."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Generic, TypeVar

import anyio
import msgspec

from executors.port import ExecutorError

T = TypeVar("T")


class Checkout(msgspec.Struct, frozen=True, kw_only=True):
    """The branch that the clone was last put on."""

    branch: str
    start: str | None
    """The commit of someone else's work that the branch began at, if it did not begin at the base."""
    pushed: tuple[str, ...] = ()
    """The commits that the host pushed to the branch: the only ones that it may replace."""


class Conversation(msgspec.Struct, frozen=True):
    session: str
    unfinished_turns: int = 0
    """In a row."""


@dataclass(frozen=True)
class JsonFile(Generic[T]):
    """A small value in a file beside the agent's folders, where the agent cannot reach it."""

    path: Path
    type: type[T]

    def read(self) -> T | None:
        """None if it is missing or a power cut tore it. Either costs work that is safe to repeat."""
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
        self.quarantine = root / "quarantine"
        self.checkout = JsonFile(root / "checkout.json", Checkout)
        self.conversation = JsonFile(root / "conversation.json", Conversation)
        self.set_up = JsonFile(root / "set-up.json", str)
        self.origin = JsonFile(root / "origin.json", str)
        """The name of the mirror that the folders were filled from."""
        self.notice = JsonFile(root / "notice.json", str)
        """What the agent is to be told in its next turn."""

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.work, self.agent_home, self.sockets):
            folder.mkdir(exist_ok=True)

    def set_aside(self) -> Path:
        """Start afresh, with the two folders moved to where no agent sees them. Gives that place."""
        place = Path(mkdtemp(prefix="earlier-", dir=self.root))
        self._forget()
        for folder in (self.work, self.agent_home):
            folder.chmod(0o700)
            folder.rename(place / folder.name)
        self.create()
        return place

    def _forget(self) -> None:
        for memo in (self.checkout, self.conversation, self.set_up):
            memo.path.unlink(missing_ok=True)

    def empty_quarantine(self) -> None:
        shutil.rmtree(self.quarantine, ignore_errors=True)

    async def remove(self) -> None:
        # The memos go first, so that a removal cut short leaves nothing that passes for a prepared workspace.
        self._forget()
        # Agents leave read-only folders, and trees deeper than shutil can recurse. Neither program follows links.
        await anyio.run_process(["chmod", "-R", "u+rwX", self.root], check=False)
        removal = await anyio.run_process(["rm", "-rf", self.root], check=False)
        if removal.returncode:
            raise ExecutorError(f"could not remove all of {self.root}; check its permissions")
