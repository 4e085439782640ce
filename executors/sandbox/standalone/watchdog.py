"""Enforces the limits on a program and its descendants. It runs in the keeper, so a busy service cannot delay it."""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import os
import resource
import sys
import time

import descendants  # type: ignore[import-not-found]
import syscalls  # type: ignore[import-not-found]
from folders import DiskUsage  # type: ignore[import-not-found]

MEGABYTE = 1024**2
FASTEST_WRITER = 8_000 * MEGABYTE
"""Bytes a second."""
SPARE_INODES = 10_000


def write(path: str, value: object) -> None:
    with open(path, "w") as file:
        file.write(str(value))


def set_oom_score(score: str) -> None:
    try:
        write("/proc/self/oom_score_adj", score)
    except OSError:
        # Some containers forbid it, and the limits hold without it.
        pass


class Watchdog:
    def __init__(
        self,
        *,
        memory: int,
        processes: int,
        disk: int,
        files: int,
        keep_free: int,
        tmp: int,
        folders: list[str],
        may_delete: bool,
        read_only: bool,
        cgroup: str,
    ) -> None:
        """Sizes are in bytes. `tmp` is 0 outside a sandbox, and `cgroup`, the one to create, may be empty.

        `read_only` says that the sandbox lets the program write to none of the `folders`.
        """
        self.reached = ""
        """The name of the limit that ended the program."""
        self._memory, self._processes, self._allowed, self._tmp = memory, processes, (disk, files), tmp
        self._keep_free, self._folders, self._may_delete, self._cgroup = keep_free, folders, may_delete, cgroup
        self._read_only = read_only
        # File times come from a clock that lags by up to one tick.
        self._since = time.time_ns() - 10_000_000
        self._disk = os.open(folders[0], os.O_RDONLY)
        self._device = os.fstat(self._disk).st_dev
        self._free_at_start = self._free()
        self._check_below = keep_free
        self._tree = descendants.Descendants()
        self._child = 0
        self._ending = _thread.allocate_lock()
        self._score = ""

    def enter(self) -> None:
        """Apply to this process the settings that the program must inherit."""
        if sys.platform != "linux":
            return
        syscalls.forbid_reserving_space(sandboxed=bool(self._tmp))
        # If the whole machine runs out of memory, the kernel then picks the program and not the service.
        self._score = descendants.read("/proc/self/oom_score_adj")
        set_oom_score("1000")
        if self._cgroup:
            os.mkdir(self._cgroup)
            settings = {"memory.max": self._memory, "memory.oom.group": 1, "pids.max": self._processes}
            if os.path.exists(f"{self._cgroup}/memory.swap.max"):
                settings["memory.swap.max"] = 0
            for name, value in (settings | {"cgroup.procs": 0}).items():
                write(f"{self._cgroup}/{name}", value)
        elif not self._tmp:
            # Outside a sandbox this counts all of the user's threads, so it can only be a rough backstop.
            running = int(descendants.read("/proc/loadavg").split()[3].partition("/")[2])
            soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
            if not 0 <= soft <= (cap := running + 4 * self._processes):
                resource.setrlimit(resource.RLIMIT_NPROC, (cap, hard))

    def leave(self) -> None:
        """Undo `enter` for this process, once the program has started."""
        if self._cgroup:
            write(f"{os.path.dirname(self._cgroup)}/service/cgroup.procs", 0)
        if self._score:
            set_oom_score(self._score)

    def watch(self, child: int) -> None:
        self._child = child
        for loop in (self._watch_disk, self._watch_processes, self._watch_folders):
            _thread.start_new_thread(loop, ())

    def finish(self, *, measure: bool) -> str:
        """Call when all processes are gone. Returns the limit reached and the bytes and files deleted, or nothing."""
        self._ending.acquire()
        measure = measure and not self._read_only
        reached = self.reached or self._cgroup_verdict() or (self._over_quota(self._usage()) if measure else "")
        if self._cgroup:
            try:
                os.rmdir(self._cgroup)
            except OSError:
                pass
        freed = 0, 0
        if self._may_delete and reached in ("disk", "files", "free_space", "free_inodes"):
            usage, by_count = DiskUsage(self._folders, self._since, to_free=True), reached in ("files", "free_inodes")
            # The disk may have been filled by another program, or by files that vanished with the processes.
            if self._over_quota(usage) or (reached.startswith("free_") and self._wrote_much(usage, by_count)):
                freed = usage.free(by_count=by_count)
        return reached and f"{reached} {freed[0]} {freed[1]}"

    def _end(self, limit: str) -> None:
        with self._ending:
            self.reached = self.reached or limit
            try:
                os.killpg(self._child, signal.SIGKILL)
            except OSError:
                pass
            self._tree.signal(signal.SIGKILL)

    def _watch_disk(self) -> None:
        """Below `keep_free`, kill the program if it used the space. Below half of that, kill it in any case."""
        last_bytes = min(self._keep_free, self._free_at_start[0]) // 2
        last_inodes = min(SPARE_INODES, self._free_at_start[1] // 2)
        while not self.reached:
            free, inodes = self._free()
            if inodes < last_inodes:
                self._end("free_inodes")
            elif free < last_bytes or (free < self._check_below and self._is_filling_the_disk()):
                self._end("free_space")
            headroom = min((free - self._check_below) / FASTEST_WRITER, inodes / 1e6 if last_inodes else 1)
            time.sleep(min(max(headroom, 0.002), 0.1))

    def _is_filling_the_disk(self) -> bool:
        # Paused, since a writer would fill the disk while its files are counted.
        self._tree.signal(signal.SIGSTOP)
        if self._wrote_much(self._usage(), by_count=False):
            return True
        self._check_below = self._free()[0] - 8 * MEGABYTE
        self._tree.signal(signal.SIGCONT)
        return False

    def _wrote_much(self, usage: DiskUsage, by_count: bool) -> bool:
        taken = self._free_at_start[by_count] - self._free()[by_count]
        return bool(usage.new[by_count] >= max(taken // 4, 100 if by_count else 4 * MEGABYTE))

    def _watch_processes(self) -> None:
        while not self.reached:
            time.sleep(0.05)
            began = time.thread_time()
            if limit := self._cgroup_verdict() if self._cgroup else self._measured_verdict():
                self._end(limit)
            time.sleep(min(20 * (time.thread_time() - began), 0.2))

    def _cgroup_verdict(self) -> str:
        if self._cgroup and descendants.numbers(f"{self._cgroup}/memory.events").get("oom"):
            return "memory"
        return "processes" if self._cgroup and descendants.numbers(f"{self._cgroup}/pids.events").get("max") else ""

    def _measured_verdict(self) -> str:
        pids = self._tree.find()
        if len(pids) > self._processes:
            return "processes"
        rough = [descendants.resident(pid) for pid in pids]
        if sum(each[0] for each in rough) > self._processes:
            return "processes"
        in_files = descendants.unlinked_files(pids, self._device)[1] + self._temporary(pids)[0]

        def too_much(shares: list[tuple[int, int]]) -> bool:
            # A file in memory that is also mapped shows in both of the last two.
            return bool(sum(each[0] for each in shares) + max(sum(each[1] for each in shares), in_files) > self._memory)

        if too_much([each[1:] for each in rough]) and too_much([descendants.proportional(pid) for pid in pids]):
            return "memory"
        return ""

    def _watch_folders(self) -> None:
        """Counting is slow, so count only now and then, or when the disk lost more than the folders may still use."""
        due, free, room = time.monotonic() + 0.5, self._free_at_start, list(self._allowed)
        while not self.reached:
            time.sleep(0.05)
            now, began = self._free(), time.monotonic()
            if began >= due or any(free[each] - now[each] > room[each] for each in (0, 1)):
                # `finish` counts again, and two threads that count at once slow each other down severalfold.
                usage = self._usage(unless=self._ending)
                if limit := self._over_quota(usage):
                    self._end(limit)
                due, free = time.monotonic() + max(1, 20 * (time.monotonic() - began)), now
                room = [max(cap - used, cap // 100) for cap, used in zip(self._allowed, usage.total, strict=True)]

    def _over_quota(self, usage: DiskUsage) -> str:
        for name, cap, total, new in zip(("disk", "files"), self._allowed, usage.total, usage.new, strict=True):
            # In folders that were too large already, a program can still clean up or hand over its commits.
            if total > cap and new > cap // 100:
                return name
        return ""

    def _usage(self, unless: _thread.LockType | None = None) -> DiskUsage:
        usage, pids = DiskUsage(self._folders, self._since, unless=unless), self._tree.find()
        usage.add(descendants.unlinked_files(pids, self._device)[0], self._temporary(pids)[1], new=True)
        return usage

    def _temporary(self, pids: list[int]) -> tuple[int, int]:
        return descendants.temporary_files(pids, self._tmp) if self._tmp else (0, 0)

    def _free(self) -> tuple[int, int]:
        """The disk's bytes and inodes."""
        disk = os.fstatvfs(self._disk)
        return disk.f_bavail * disk.f_frsize, disk.f_favail
