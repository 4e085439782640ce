"""A seccomp filter that keeps programs from reserving disk space without writing it.

One `fallocate` can fill a disk between two watchdog checks. Programs get the error of a file system that lacks
the call, on which the C library writes the blocks instead.
"""

import ctypes
import errno
import os
from _struct import pack  # type: ignore[import-not-found,unused-ignore]

PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PR_SET_NO_NEW_PRIVS = 22, 2, 38
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000
# Offsets in struct seccomp_data.
NUMBER, ARCHITECTURE, SECOND_ARGUMENT = 0, 4, 24
# The architecture's id, and its numbers for fallocate and ioctl.
MACHINES = {"x86_64": (0xC000003E, 285, 16), "aarch64": (0xC00000B7, 47, 29)}
IO_URING_SETUP = 425
FALLOC_FL_PUNCH_HOLE = 2
FS_IOC_RESVSP, FS_IOC_RESVSP64, FS_IOC_ZERO_RANGE = 0x40305828, 0x4030582A, 0x40305839


class Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def forbid_reserving_space(sandboxed: bool) -> None:
    """Applies to this process and every process that it starts.

    The kernel takes a filter only from root, or from a process that has given up gaining privileges. Outside a sandbox
    that is left to the operator, since it breaks `sudo`.
    """
    if os.uname().machine not in MACHINES:
        return
    architecture, fallocate, ioctl = MACHINES[os.uname().machine]
    # An operation, the steps to skip if true and if false, and an operand. A name skips to one of the last two steps.
    steps: list[tuple[int, int | str, int | str, int]] = [
        (LOAD, 0, 0, ARCHITECTURE),
        (IF_EQUAL, 0, "allow", architecture),
        (LOAD, 0, 0, NUMBER),
        (IF_EQUAL, 0, 1, IO_URING_SETUP),
        (RETURN, 0, 0, FAIL | errno.ENOSYS),
        (IF_EQUAL, 0, 2, fallocate),
        (LOAD, 0, 0, SECOND_ARGUMENT),
        (IF_ANY_BIT, "allow", "refuse", FALLOC_FL_PUNCH_HOLE),
        (IF_EQUAL, 0, "allow", ioctl),
        (LOAD, 0, 0, SECOND_ARGUMENT),
        *((IF_EQUAL, "refuse", 0, request) for request in (FS_IOC_RESVSP, FS_IOC_RESVSP64, FS_IOC_ZERO_RANGE)),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, FAIL | errno.EOPNOTSUPP),
    ]
    code = b""
    for index, (operation, if_true, if_false, operand) in enumerate(steps):
        skips: dict[int | str, int] = {"allow": len(steps) - index - 3, "refuse": len(steps) - index - 2}
        code += pack("HBBI", operation, skips.get(if_true, if_true), skips.get(if_false, if_false), operand)
    prctl = ctypes.CDLL(None).prctl
    if sandboxed:
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.byref(Program(len(steps), code)), 0, 0)
