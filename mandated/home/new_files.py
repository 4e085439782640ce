"""Creating a file that appears whole or not at all, and replaces nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from eventlog.untrusted import BadInput
from mandated.home.restore_journal import sync


@contextmanager
def new_file(target: Path, what: str) -> Iterator[Path]:
    """Yields an empty file that only this user can read. It becomes `target` if the block succeeds."""
    if os.path.lexists(target):
        raise BadInput(f"{target} exists, and {what} overwrites nothing; choose another name")
    if not target.parent.is_dir():
        raise BadInput(f"there is no folder {target.parent}")
    with NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", suffix=".partial", delete=False) as file:
        partial = Path(file.name)
    try:
        yield partial
        sync(partial)
        _link_without_overwriting(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _link_without_overwriting(partial: Path, target: Path) -> None:
    try:
        os.link(partial, target)
    except FileExistsError:
        raise
    except OSError:
        # Not every file system has hard links. Creating the target first also fails if it exists.
        target.touch(0o600, exist_ok=False)
        partial.replace(target)
    sync(target.parent)
