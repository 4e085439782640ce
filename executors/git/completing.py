"""The host's last steps in a clone before a turn: the signed commits, Git LFS contents and submodules."""

from contextlib import suppress
from typing import Final

import anyio

from executors.git.preparation import Preparation
from executors.git.supplies import Supplies
from executors.sandbox.launcher import Sandbox
from executors.sandbox.processes import TooMuchOutput
from executors.sandbox.transcript import Transcript
from executors.sandbox.workspace import SignedCommits

_MAX_OUTPUT_BYTES: Final = 10_000
_INCOMPLETE: Final = "The host could not finish your clone, so submodules and Git LFS contents may be missing."


async def adopt_signed(sandbox: Sandbox, transcript: Transcript, branch: str, signed: SignedCommits) -> None:
    await _try(sandbox, transcript, sandbox.script("adopt.sh", branch, signed.unsigned_tip, signed.tip), signed.pack)


async def add_supplies(preparation: Preparation, supplies: Supplies) -> bool:
    """Also tells the agent what is missing. Returns whether the clone has all that the host fetched."""
    sandbox, transcript = preparation.sandbox, preparation.transcript
    # Most clones need nothing, and a program that only reads is spared the count of their files.
    is_complete = await preparation.output_of(sandbox.script("clone.py", "check")) is not None
    is_complete = is_complete or await _try(sandbox, transcript, sandbox.script("clone.py", "complete"))
    notes = supplies.notes if is_complete else [*supplies.notes, _INCOMPLETE]
    for line in (*supplies.errors, *notes):
        transcript.note(line)
    for note in notes:
        sandbox.workspace.add_notice(note)
    return is_complete


async def _try(sandbox: Sandbox, transcript: Transcript, script: list[str], data: bytes = b"") -> bool:
    """If it fails, the turn still runs, since only the agent can repair a clone that it broke."""
    cause = "it took too long, or printed too much"
    with anyio.move_on_after(sandbox.settings.setup_minutes * 60), suppress(TooMuchOutput):
        async with sandbox.start(script, {}) as child:
            finished = await child.finish(data, limit=_MAX_OUTPUT_BYTES)
        if not finished.status:
            return True
        cause = finished.error_text
    transcript.note(f"finishing the clone failed: {cause}")
    return False
