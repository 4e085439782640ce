"""Small programs that run beside an agent, on the standard library alone.

The keeper and the forwarder start many times in a turn, and `signal`, `socket` and `contextlib` would double the time
that takes. So they use the built-in modules behind the first two, and do without the third.
"""

import sys
from pathlib import Path
from typing import Final

FOLDER: Final = Path(__file__).parent.resolve()
# The interpreter behind a virtual environment, which a sandbox need not see.
PYTHON: Final = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def command(program: str, *arguments: str, folder: Path = FOLDER) -> list[str]:
    return [str(PYTHON), "-ISB", str(folder / f"{program}.py"), *arguments]
