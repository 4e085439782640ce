"""Gives a turn's images to its agent as files, which last only as long as the turn."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from executors.port import Turn
from executors.sandbox.launcher import Sandbox


@contextmanager
def image_files(turn: Turn, sandbox: Sandbox) -> Iterator[Turn]:
    """Gives the turn with `images` in its briefing."""
    folder = sandbox.workspace.images
    # A crash may have left some behind.
    shutil.rmtree(folder, ignore_errors=True)
    try:
        listed = []
        for number, image in enumerate(turn.images, 1):
            entry = {"message": image.message, "name": image.name, "path": None, "problem": image.problem}
            if image.data:
                file = folder / f"{number}.{image.media_type.removeprefix('image/')}"
                folder.mkdir(exist_ok=True)
                file.write_bytes(image.data)
                entry["path"] = str(sandbox.inside(folder.parent) / folder.name / file.name)
            listed.append(entry)
        yield replace(turn, briefing=replace(turn.briefing, images=listed))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
