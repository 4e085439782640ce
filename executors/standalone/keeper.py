"""Runs a program, and ends it with all its descendants when it exits or the lifeline closes.

Usage: keeper.py LIFELINE announce|delegate PROGRAM [ARGUMENT...]

LIFELINE is a socket whose other end the service holds, so it closes however the service dies. One byte on it
says that the program has started; with `delegate`, the program inherits the socket and sends that byte itself.
"""

# ruff: noqa: SIM105

import _signal as signal  # type: ignore[import-not-found]
import _thread
import ctypes
import os
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 0.5


def signal_group(leader: int, number: int) -> None:
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):
        pass


def end_with_lifeline(lifeline: int, child: int) -> None:
    try:
        os.read(lifeline, 1)
    except ConnectionError:
        pass
    # The grace lets git remove its lock files.
    signal_group(child, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    signal_group(child, signal.SIGKILL)


def kill_adopted() -> None:
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:  # noqa: PTH123
                if stat.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                    os.kill(int(entry), signal.SIGKILL)
        except OSError:
            pass


def end_descendants() -> None:
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_adopted()
                time.sleep(0.002)
    except ChildProcessError:
        pass


def main(lifeline: int, delegate: bool, command: list[str]) -> int:
    if sys.platform == "linux":
        # A descendant that detaches is then adopted by this process instead of init.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A service manager signals all of a unit's processes. This one has to outlive the program.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.set_inheritable(lifeline, delegate)
    try:
        child = os.posix_spawnp(
            command[0], command, os.environ, setsid=True, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    if not delegate:
        try:
            os.write(lifeline, b"!")
        except ConnectionError:
            pass
    _thread.start_new_thread(end_with_lifeline, (lifeline, child))
    while (ended := os.wait())[0] != child:
        pass
    signal_group(child, signal.SIGKILL)
    end_descendants()
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    # The service waits for this exit, and the interpreter has nothing to tidy.
    os._exit(main(int(sys.argv[1]), sys.argv[2] == "delegate", sys.argv[3:]))
