"""Finds the cgroup under which the service may create a cgroup for each program that it starts."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final

_NEEDED: Final = {"memory", "pids"}


@cache
def delegated() -> Path | None:
    """This process's cgroup v2, prepared for children, if it was delegated (as by systemd's `Delegate=yes`)."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                return take_over(Path("/sys/fs/cgroup", line.removeprefix("0::/")))
    return None


def take_over(group: Path) -> Path | None:
    """Prepare the cgroup for children. If this process may not manage it, change nothing and return None."""
    controllers = set((group / "cgroup.controllers").read_text().split())
    members = (group / "cgroup.procs").read_text().split()
    # With other programs in it, it is the cgroup of a terminal or of another service.
    if not controllers >= _NEEDED or not all(map(_is_ours, members)):
        return None
    # Root can write to any cgroup, so only systemd's attribute shows that this one was delegated.
    if os.geteuid() == 0 and not {"trusted.delegate", "user.delegate"} & set(os.listxattr(group)):
        return None
    # A cgroup that limits its children can hold no process itself.
    (group / "service").mkdir(exist_ok=True)
    for member in members:
        with suppress(ProcessLookupError):
            (group / "service" / "cgroup.procs").write_text(member)
    # With `cpu`, a turn of a thousand busy processes gets no more time than the service.
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers & {*_NEEDED, "cpu"}))
    return group


def _is_ours(pid: str) -> bool:
    """Whether it is this process or a descendant."""
    try:
        while pid not in ("0", str(os.getpid())):
            pid = Path("/proc", pid, "stat").read_text(errors="replace").rpartition(")")[2].split()[1]
    except (FileNotFoundError, ProcessLookupError):
        return True
    return pid != "0"
