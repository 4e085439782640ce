"""Measures a Ticket's folders, and frees the space that a runaway program used in them."""

import os
import stat
from _thread import LockType

LARGE_BYTES = 1024**2


class DiskUsage:
    """`total` and `new` are [bytes, files]. `new` counts what was written after `since`, a time in nanoseconds."""

    def __init__(self, roots: list[str], since: int, *, to_free: bool = False, unless: LockType | None = None) -> None:
        """`to_free` unlocks locked folders and lists what can be deleted. Use it only when no program is running.

        The count ends early if somebody takes the lock `unless`.
        """
        self.total, self.new = [0, 0], [0, 0]
        self._written: list[tuple[int, int, str, bool]] = []
        linked: set[int] = set()
        pending = list(roots)
        while pending and not (unless and unless.locked()):
            for path, file in _entries(pending.pop(), unlock=to_free):
                is_folder, size = stat.S_ISDIR(file.st_mode), file.st_blocks * 512
                if is_folder:
                    pending.append(path)
                elif file.st_nlink > 1:
                    size = 0 if file.st_ino in linked else size
                    linked.add(file.st_ino)
                # A program can fake the modification time, but not ctime.
                is_new = file.st_ctime_ns >= since
                self.add(size, 1, new=is_new)
                if to_free and is_new and not _is_git_data(path, size):
                    self._written.append((size, file.st_ctime_ns, path, is_folder))

    def add(self, size: int, files: int, *, new: bool) -> None:
        for counts in (self.total, self.new) if new else (self.total,):
            counts[0] += size
            counts[1] += files

    def free(self, *, by_count: bool) -> tuple[int, int]:
        """Delete at least half of what is new, and return the bytes and files deleted.

        The largest files go first, then the newest, so that edits made before the program ran away are kept.
        """

        def order(entry: tuple[int, int, str, bool]) -> tuple[bool, int, int]:
            size, written, path, is_folder = entry
            large = size if size >= LARGE_BYTES and not by_count else 0
            return (False, 0, len(path)) if is_folder and not by_count else (True, large, written)

        sizes, freed = [entry[0] for entry in self._written], [0, 0]
        enough, huge = (len(sizes) if by_count else sum(sizes)) / 2, max(LARGE_BYTES, max(sizes, default=0) // 2)
        for size, _, path, is_folder in sorted(self._written, key=order, reverse=True):
            if freed[by_count] >= enough and size < huge:
                break
            try:
                (os.rmdir if is_folder else os.unlink)(path)
            except OSError:
                continue
            freed = [freed[0] + size, freed[1] + 1]
        return freed[0], freed[1]


def _is_git_data(path: str, size: int) -> bool:
    inside = path.partition("/work/.git/")[2]
    if inside.startswith("objects/"):
        return "/tmp_" not in inside
    return bool(inside) and (size < LARGE_BYTES or inside in ("index", "packed-refs"))


def _entries(folder: str, *, unlock: bool) -> list[tuple[str, os.stat_result]]:
    found = []
    try:
        if unlock and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(folder, 0o700)
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    found.append((entry.path, entry.stat(follow_symlinks=False)))
                except OSError:
                    pass
    except OSError:
        pass
    return found
