"""Short commands on an empty home, against a Python that only imports the two main libraries."""

import subprocess
import sys
from statistics import median
from time import perf_counter

from tests.support.home import PROGRAM

_BASELINE = "import sqlalchemy, msgspec"
_HELP = ("--help", "--version", "tikets", "tickets --help")
_READING = ("tickets", "decisions", "status", "log", "why T-1", "report")
_ROUNDS = 9


def _seconds(*command):
    start = perf_counter()
    errors = subprocess.run(command, capture_output=True).stderr
    assert b"Traceback" not in errors, errors
    return perf_counter() - start


def measure(home):
    for name in (*_HELP, *_READING, "run"):
        command = PROGRAM, "--home", home.path, *name.split()
        rounds = [(_seconds(*command), _seconds(sys.executable, "-c", _BASELINE)) for _ in range(_ROUNDS)]
        seconds, ratio = median(own for own, _ in rounds), median(own / baseline for own, baseline in rounds)
        yield f"`mandated {name}`", f"{seconds * 1000:.0f} ms", f"{ratio:.2f} x `{_BASELINE}`"
