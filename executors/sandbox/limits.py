"""How much of the machine a Ticket's programs may use, and the message for a limit that was reached."""

import marshal
import os
from dataclasses import dataclass
from typing import Final
from uuid import uuid4

from executors.sandbox import cgroups
from executors.sandbox.processes import WatchdogSetup
from executors.sandbox.workspace import Workspace
from executors.settings import LimitSettings

_MEGABYTE: Final = 1024**2
_DEFAULT_MEMORY_MEGABYTES: Final = 8192
# The log needs room to record the end of the turn, whatever `min_free_megabytes` says.
_MIN_FREE_BYTES: Final = 32 * _MEGABYTE


class OverLimit(Exception):
    """A program was killed. The message follows the program's name in a sentence, and may be posted in public."""


@dataclass(frozen=True)
class Limits:
    settings: LimitSettings
    min_free_bytes: int

    @property
    def memory_megabytes(self) -> int:
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _MEGABYTE
        return self.settings.memory_megabytes or min(_DEFAULT_MEMORY_MEGABYTES, machine // 2)

    @property
    def tmp_bytes(self) -> int:
        return (self.settings.tmp_megabytes or self.memory_megabytes // 4) * _MEGABYTE

    def describe(self) -> str:
        settings = self.settings
        method = "a cgroup" if cgroups.delegated() else "regular checks, since this process has no cgroup of its own"
        return (
            f"a turn gets {settings.disk_megabytes:,} MB of disk in {settings.files:,} files, and "
            f"{self.memory_megabytes:,} MB of memory and {settings.processes:,} processes, enforced by {method}"
        )

    def for_watchdog(
        self, workspace: Workspace, *, sandboxed: bool, may_delete: bool, read_only: bool = False
    ) -> WatchdogSetup:
        """The arguments are marshalled, because the keeper can read that format without importing anything."""
        parent = cgroups.delegated()
        arguments = {
            "memory": self.memory_megabytes * _MEGABYTE,
            "processes": self.settings.processes,
            "disk": self.settings.disk_megabytes * _MEGABYTE,
            "files": self.settings.files,
            "keep_free": max(self.min_free_bytes, _MIN_FREE_BYTES),
            "tmp": self.tmp_bytes if sandboxed else 0,
            "folders": [str(workspace.work), str(workspace.agent_home)],
            "may_delete": may_delete,
            "read_only": read_only,
            "cgroup": str(parent / f"{workspace.root.name}-{uuid4().hex[:8]}") if parent else "",
        }
        return WatchdogSetup(marshal.dumps(arguments).hex(), self._explain)

    def _explain(self, verdict: str) -> OverLimit:
        """`verdict` is what the watchdog's `finish` returned."""
        limit, freed_bytes, freed_files = verdict.split()
        settings, table = self.settings, "under [executor.limits]"
        message = {
            "memory": f"used more than {self.memory_megabytes:,} MB of memory (memory_megabytes {table})",
            "processes": f"ran more than {settings.processes:,} processes and threads (processes {table})",
            "disk": f"used more than {settings.disk_megabytes:,} MB of disk (disk_megabytes {table})",
            "files": f"made more than {settings.files:,} files (files {table})",
            "free_space": "was ended because the disk was nearly full (min_free_megabytes under [health])",
            "free_inodes": "was ended because the disk was nearly out of inodes",
        }[limit]
        if count := int(freed_files):
            message += f"; the host deleted {count:,} of the files that it wrote ({int(freed_bytes) // _MEGABYTE:,} MB)"
        return OverLimit(message)
