"""Measures this process's descendants through /proc. Without /proc, it finds none."""

import _thread
import os
import stat


def read(path: str) -> str:
    """Empty if the process is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def numbers(path: str) -> dict[str, int]:
    """The lines of the file that are a name and a number."""
    rows = (line.split() for line in read(path).split("\n"))
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


class Descendants:
    def __init__(self) -> None:
        self._is_ours: dict[int, bool] = {}
        self._lock = _thread.allocate_lock()

    def find(self) -> list[int]:
        """Return the descendants' ids. The parent of each process is read once and then cached."""
        with self._lock:
            pids = [int(name) for name in listing("/proc") if name.isdigit()]
            known = {pid: self._is_ours[pid] for pid in pids if pid in self._is_ours} | {0: False, os.getpid(): True}
            # A child that is listed before its parent is found the next time.
            for pid in pids:
                fields = [] if pid in known else read(f"/proc/{pid}/stat").rpartition(")")[2].split()
                if fields and int(fields[1]) in known:
                    known[pid] = known[int(fields[1])]
            self._is_ours = known
            return [pid for pid, ours in known.items() if ours and pid != os.getpid()]

    def signal(self, number: int) -> None:
        """Also reaches the processes that are started meanwhile."""
        reached: set[int] = set()
        while fresh := set(self.find()) - reached:
            for pid in fresh:
                try:
                    os.kill(pid, number)
                except OSError:
                    pass
            reached |= fresh


def resident(pid: int) -> tuple[int, int, int]:
    """A process's threads, private bytes and shared bytes. Fast, but shared pages are counted in full."""
    status = numbers(f"/proc/{pid}/status")
    private = status.get("RssAnon", 0) + status.get("VmSwap", 0)
    return status.get("Threads", 0), private * 1024, status.get("RssShmem", 0) * 1024


def proportional(pid: int) -> tuple[int, int]:
    """Its private and its shared bytes, with each page divided among the processes that use it."""
    pages = numbers(f"/proc/{pid}/smaps_rollup")
    if "Pss_Anon" not in pages:
        return resident(pid)[1:]
    return (pages["Pss_Anon"] + pages["SwapPss"]) * 1024, pages["Pss_Shmem"] * 1024


def unlinked_files(pids: list[int], device: int) -> tuple[int, int]:
    """The bytes in open files that no folder lists: those deleted from `device`, and those made in memory."""
    on_disk, in_memory = {}, {}
    for pid in pids:
        for descriptor in listing(f"/proc/{pid}/fd"):
            try:
                file = os.stat(link := f"/proc/{pid}/fd/{descriptor}")
                if file.st_nlink or not stat.S_ISREG(file.st_mode):
                    continue
                if file.st_dev == device:
                    on_disk[file.st_ino] = file.st_blocks * 512
                elif os.readlink(link).startswith("/memfd:"):
                    in_memory[file.st_ino] = file.st_blocks * 512
            except OSError:
                pass
    return sum(on_disk.values()), sum(in_memory.values())


def temporary_files(pids: list[int], size: int) -> tuple[int, int]:
    """The bytes and the files in the sandbox's /tmp and /dev/shm, each of which holds `size` bytes."""
    for pid in pids:
        try:
            mounts = [os.statvfs(f"/proc/{pid}/root{folder}") for folder in ("/tmp", "/dev/shm")]
        except OSError:
            continue
        # The size tells them from the machine's own, which bubblewrap itself sees.
        if all(each.f_blocks * each.f_frsize == size for each in mounts):
            used = sum(size - each.f_bfree * each.f_frsize for each in mounts)
            return used, sum(each.f_files - each.f_ffree for each in mounts)
    return 0, 0
