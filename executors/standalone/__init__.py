"""Small programs that run beside an agent. They use the standard library alone and start in milliseconds."""

import sys
from pathlib import Path
from typing import Final

FOLDER: Final = Path(__file__).parent.resolve()
# The interpreter behind a virtual environment, which a sandbox need not see.
PYTHON: Final = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def command(program: str, *arguments: str, folder: Path = FOLDER) -> list[str]:
    return [str(PYTHON), "-ISB", str(folder / f"{program}.py"), *arguments]
