"""Copies a Ticket's supplies from the service to a worker, which has no access to the repository."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Final

from executors.sandbox.workspace import Workspace

_PART_BYTES: Final = 4_000_000


def list_supplies(workspace: Workspace) -> dict[str, int]:
    """The size of each file, by its path in the folder."""
    files = [*workspace.supplies.glob("objects/*/*/*"), *workspace.supplies.glob("submodules/*")]
    return {str(file.relative_to(workspace.supplies)): file.stat().st_size for file in files}


def read_part(workspace: Workspace, name: str, offset: int) -> bytes:
    with (workspace.supplies / name).open("rb") as file:
        file.seek(offset)
        return file.read(_PART_BYTES)


async def download_supplies(
    workspace: Workspace, sizes: Mapping[str, int], read: Callable[[list[str], int], Awaitable[list[bytes]]]
) -> None:
    """A file's name is a hash, so one that has the right size is complete."""
    present = list_supplies(workspace)
    for names in _groups({name: size for name, size in sizes.items() if present.get(name) != size}):
        for offset in range(0, max(sizes[name] for name in names), _PART_BYTES):
            for name, part in zip(names, await read(names, offset), strict=True):
                (workspace.supplies / name).parent.mkdir(parents=True, exist_ok=True)
                with (workspace.supplies / name).open("ab" if offset else "wb") as file:
                    file.write(part)


def _groups(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Small files travel together, because each call takes a round trip through Temporal."""
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and total + size > _PART_BYTES:
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    if names:
        yield names
