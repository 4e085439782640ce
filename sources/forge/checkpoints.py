"""The signed checkpoints in a pull request's body. Each is an HTML comment on a line of its own."""

import re
from typing import Final

# Ten fit beside the longest text that an agent may write.
_KEPT: Final = 10
_LINE: Final = r"^<!-- mandated checkpoint ([^\r\n]{0,400}) -->[ \t]*(?:\r?\n|\Z)"


def checkpoints_in(body: str | None) -> list[str]:
    """Only the first block counts. The agent's text comes after it, and may imitate one."""
    block = re.search(f"(?:{_LINE})+", body or "", re.MULTILINE)
    return re.findall(_LINE, block[0], re.MULTILINE) if block else []


def checkpoint_lines(old_body: str | None, new: str | None) -> str:
    """The earlier ones stay, or the next push would erase the proof that the log was cut since."""
    found = list(dict.fromkeys([*checkpoints_in(old_body), *([new] if new else [])]))
    del found[1 : 1 - _KEPT]
    return "\n".join(f"<!-- mandated checkpoint {each} -->" for each in found)
