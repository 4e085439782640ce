"""Runs a program, and ends it with all its descendants when it exits or the lifeline closes.

Usage: keeper.py LIFELINE LIMITS|"" announce|delegate|finish PROGRAM [ARGUMENT...]

LIFELINE is a socket whose other end the service holds, so it closes however the service dies. One byte on it
says that the program has started; with `delegate`, the program inherits the socket and sends that byte itself.
With `finish`, the program gets a few seconds to finish after the lifeline has closed.
If the program reached one of its LIMITS, the watchdog's verdict follows, after a line break.
"""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import ctypes
import marshal
import os
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 0.5
FINISH_SECONDS = 5


def signal_group(leader: int, number: int) -> None:
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):
        pass


def end_with_lifeline(lifeline: int, child: int, cancelled: list[bool], patience: float) -> None:
    try:
        os.read(lifeline, 1)
    except ConnectionError:
        pass
    cancelled.append(True)
    time.sleep(patience)
    # The grace period lets git remove its lock files.
    signal_group(child, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    signal_group(child, signal.SIGKILL)


def kill_adopted() -> None:
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:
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


def send(lifeline: int, data: bytes) -> None:
    try:
        os.write(lifeline, data)
    except ConnectionError:
        pass


def main(lifeline: int, limits: str, mode: str, command: list[str]) -> int:
    delegate = mode == "delegate"
    if sys.platform == "linux":
        # A descendant that detaches is then adopted by this process instead of init.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A service manager signals all of a unit's processes. This one has to outlive the program.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.set_inheritable(lifeline, delegate)
    watchdog = None
    if limits:
        sys.path.append(os.path.dirname(__file__))
        from watchdog import Watchdog  # type: ignore[import-not-found]

        watchdog = Watchdog(**marshal.loads(bytes.fromhex(limits)))
        watchdog.enter()
    try:
        child = os.posix_spawnp(
            command[0], command, os.environ, setsid=True, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        if watchdog:
            watchdog.leave()
            watchdog.finish(measure=False)
        return 127
    if not delegate:
        send(lifeline, b"!")
    if watchdog:
        watchdog.leave()
        watchdog.watch(child)
    cancelled: list[bool] = []
    _thread.start_new_thread(end_with_lifeline, (lifeline, child, cancelled, FINISH_SECONDS if mode == "finish" else 0))
    while (ended := os.wait())[0] != child:
        pass
    signal_group(child, signal.SIGKILL)
    end_descendants()
    # A stop does not wait for the files to be counted.
    if watchdog and (verdict := watchdog.finish(measure=not cancelled)):
        send(lifeline, f"\n{verdict}".encode())
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    # The service waits for this exit, and the interpreter has nothing to clean up.
    os._exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]))
