"""Small programs that run next to an agent. They use only the standard library.

The keeper and the forwarder start many times in a turn, and importing `signal`, `socket` and `contextlib` would double
their start-up time. So they use `_signal` and `_socket`, and do without `contextlib`.
"""

import sys
from pathlib import Path
from typing import Final

FOLDER: Final = Path(__file__).parent.resolve()
# The interpreter behind a virtual environment, which a sandbox need not see.
PYTHON: Final = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def command(program: str, *arguments: str, folder: Path = FOLDER) -> list[str]:
    return [str(PYTHON), "-ISB", str(folder / f"{program}.py"), *arguments]
