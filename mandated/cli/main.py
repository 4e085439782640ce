"""The entry point. It sets up the garbage collector, which would otherwise take a fifth of a short command's time."""

import gc
import io
import os
import sys


def main() -> int:
    # Imports make many objects and hardly any garbage.
    gc.disable()
    _prepare_output()
    from mandated.cli.dispatch import dispatch

    status = dispatch(sys.argv[1:], when_imported=_start_collecting)
    # Python would search all that is left for garbage as it exits.
    gc.freeze()
    return status


def _prepare_output() -> None:
    """Standard output may be closed, or have an encoding that lacks some letters of a message."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdout = sys.stdout or open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115, PTH123


def _start_collecting() -> None:
    gc.freeze()
    # A batch allocates tens of thousands of rows. By default the collector would run every few hundred.
    gc.set_threshold(50_000, 10, 10)
    gc.enable()
