"""Takes a Ticket's commits out of the sandbox, as a bundle."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Final

import anyio
import msgspec

from executors.port import Refusal
from executors.sandbox.launcher import Sandbox
from executors.sandbox.limits import OverLimit
from executors.sandbox.processes import TooMuchOutput
from executors.settings import CommitSettings

_STEP_SECONDS: Final = 300
_COMMIT_ID: Final = r"\A[0-9a-f]{40}\Z"
_NOT_READY_STATUS: Final = 3


class Commits(msgspec.Struct, frozen=True):
    """What the sandbox says the branch holds. None of it has been checked."""

    tip: Annotated[str, msgspec.Meta(pattern=_COMMIT_ID)] | None
    """None if the clone could not be read."""
    pack: bytes = b""
    """The objects that the mirror lacks."""
    objection: str | None = None
    """Why the branch cannot be published yet. The agent reads this."""


async def take_commits(sandbox: Sandbox, branch: str, known: str | None = None) -> Commits:
    """The pack is empty if the branch is at the commit `known`. Raises NotStarted."""
    settings = sandbox.settings.commits
    try:
        with within_limits(settings):
            # The agent controls the clone's configuration and hooks, so git runs there only in the sandbox.
            async with sandbox.start(sandbox.script("bundle.sh", branch, known or ""), {}) as script:
                finished = await script.finish(limit=settings.max_megabytes * 1024**2)
    except Refusal as refusal:
        return Commits(None, objection=str(refusal))
    except OverLimit as reached:
        return Commits(None, objection=f"Reading your commits {reached}.")
    line, _, bundle = finished.output.partition(b"\n")
    tip, error_text = line.decode(errors="replace"), finished.error_text or "git cannot read your clone."
    if finished.status not in (0, _NOT_READY_STATUS) or not re.match(_COMMIT_ID, tip):
        return Commits(None, objection=error_text)
    return Commits(tip, bundle.partition(b"\n\n")[2], error_text if finished.status else None)


@contextmanager
def within_limits(settings: CommitSettings) -> Iterator[None]:
    """Raises Refusal if reading the commits takes too long, or they are too large."""
    try:
        with anyio.fail_after(_STEP_SECONDS):
            yield
    except TooMuchOutput:
        raise Refusal(
            f"Your commits hold more than {settings.max_megabytes:g} MB, counting every version of every "
            "changed file. Rewrite the branch without the large files."
        ) from None
    except TimeoutError:
        raise Refusal(f"Reading your commits took more than {_STEP_SECONDS // 60} minutes.") from None
