"""Words, in scripts written with spaces and without."""

import re
from typing import Final

UNSPACED: Final = (
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # Japanese
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)

_WORD: Final = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}\u3000-\u303f\uff01-\uff20]+")


def count_words(text: str) -> int:
    """Where there are no spaces, two characters count as one word."""
    return len(_WORD.findall(text))
