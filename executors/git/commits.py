"""Takes a Ticket's commits out of the sandbox, as a bundle."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Annotated, Final

import anyio
import msgspec

from executors.port import Refusal
from executors.sandbox.launcher import Sandbox
from executors.sandbox.limits import OverLimit
from executors.sandbox.processes import ProcessResult, TooMuchOutput
from executors.settings import CommitSettings

_STEP_SECONDS: Final = 300
_COMMIT_ID: Final = r"\A(?:[0-9a-f]{40}|[0-9a-f]{64})\Z"
_NOT_READY_STATUS: Final = 3
_MAX_NAMES_BYTES: Final = 100_000


class Commits(msgspec.Struct, frozen=True):
    """What the sandbox says the branch holds. None of it has been checked."""

    tip: Annotated[str, msgspec.Meta(pattern=_COMMIT_ID)] | None
    """None if the clone could not be read."""
    pack: bytes = b""
    """The objects that the mirror lacks."""
    objection: str | None = None
    """Why the branch cannot be published yet. The agent reads this."""
    lfs: tuple[bytes, ...] = ()
    """The contents of the Git LFS files in `pack`."""


async def take_commits(sandbox: Sandbox, branch: str, known: str | None = None) -> Commits:
    """The pack is empty if the branch is at the commit `known`. Raises NotStarted."""
    try:
        with within_limits(sandbox.settings.commits):
            return await _take(sandbox, branch, known)
    except Refusal as refusal:
        return Commits(None, objection=str(refusal))
    except OverLimit as reached:
        return Commits(None, objection=f"Reading your commits {reached}.")


async def _take(sandbox: Sandbox, branch: str, known: str | None) -> Commits:
    settings, ref = sandbox.settings.commits, f"refs/heads/{branch}"
    try:
        finished = await _run(sandbox, settings.max_megabytes * 1024**2, "bundle.sh", branch, known or "")
    except TooMuchOutput:
        names = await _run(sandbox, _MAX_NAMES_BYTES, "clone.py", "largest", ref)
        raise too_large(settings, names.output.decode(errors="replace")) from None
    line, _, bundle = finished.output.partition(b"\n")
    tip, error_text = line.decode(errors="replace"), finished.error_text or "git cannot read your clone."
    if finished.status not in (0, _NOT_READY_STATUS) or not re.match(_COMMIT_ID, tip):
        raise Refusal(error_text)
    lfs = await _take_lfs(sandbox, tip) if bundle and os.path.lexists(sandbox.workspace.work / ".git" / "lfs") else ()
    return Commits(tip, bundle.partition(b"\n\n")[2], error_text if finished.status else None, lfs)


async def _take_lfs(sandbox: Sandbox, tip: str) -> tuple[bytes, ...]:
    settings = sandbox.settings.commits
    try:
        finished = await _run(sandbox, settings.max_lfs_megabytes * 1024**2, "clone.py", "lfs", tip)
    except TooMuchOutput:
        names = await _run(sandbox, _MAX_NAMES_BYTES, "clone.py", "largest-lfs", tip)
        raise too_large(settings, names.output.decode(errors="replace"), in_lfs=True) from None
    if finished.status:
        raise Refusal(f"Your Git LFS files cannot be read: {finished.error_text}")
    output = BytesIO(finished.output)
    return tuple(output.read(int(size)) for size in output if re.fullmatch(rb"[0-9]{1,12}\n", size))


async def _run(sandbox: Sandbox, limit: float, script: str, *arguments: str) -> ProcessResult:
    # The agent controls the clone's configuration and hooks, so git runs there only in the sandbox.
    async with sandbox.start(sandbox.script(script, *arguments), {}) as child:
        return await child.finish(limit=limit)


def too_large(settings: CommitSettings, largest: str = "", *, in_lfs: bool = False) -> Refusal:
    limit = f"{settings.max_lfs_megabytes:g} MB in Git LFS" if in_lfs else f"{settings.max_megabytes:g} MB"
    return Refusal(
        f"Your commits hold more than {limit}, counting every version of every changed file. "
        f"Rewrite the branch without the large files{largest and ': '}{largest}."
    )


@contextmanager
def within_limits(settings: CommitSettings) -> Iterator[None]:
    """Raises Refusal if reading the commits takes too long, or they are too large."""
    try:
        with anyio.fail_after(_STEP_SECONDS):
            yield
    except TooMuchOutput:
        raise too_large(settings) from None
    except TimeoutError:
        raise Refusal(f"Reading your commits took more than {_STEP_SECONDS // 60} minutes.") from None
