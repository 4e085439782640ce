"""Characters that show nothing, and the few places where emoji and scripts need them."""

import re
from typing import Final

# Control characters, Unicode's "default ignorable" code points, and a few more that draw nothing.
_INVISIBLE: Final = (
    "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc"
    "\U0001bca0-\U0001bca3\U0001d159\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_EMOJI: Final = (
    "\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u27ff\u2900-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
)
_HAN: Final = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Arabic, Syriac, the scripts of India and South-East Asia, Mongolian and Adlam.
_JOINED: Final = (
    "\u0620-\u0dff\u0f00-\u109f\u1780-\u17b3\u17b6-\u17ff\u1820-\u18af\u1a00-\u1cff\ua800-\uabff"
    "\ufb50-\ufdff\ufe70-\ufefc\U00011000-\U00011fff\U0001e900-\U0001e95f"
)
# Only England, Scotland and Wales are drawn. Any other tags after the black flag are hidden letters.
_FLAGS: Final = "|".join("".join(chr(0xE0000 + ord(c)) for c in f"gb{name}\x7f") for name in ("eng", "sct", "wls"))

_RUN: Final = re.compile(f"[{_INVISIBLE}]+")
_VISIBLE_ASCII: Final = bytes(code for code in range(128) if not _RUN.match(chr(code)))
# It is slow to compile and seldom used, so `re` compiles it on first use.
_NEEDED: Final = (
    f"(?<=\U0001f3f4)(?:{_FLAGS})"
    f"|(?<=[{_EMOJI}])(?:\ufe0f?\u200d(?=[{_EMOJI}])|[\ufe0e\ufe0f])"
    "|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    f"|(?<=[{_HAN}])[\ufe00-\ufe02\U000e0100-\U000e011f]"
    "|(?<=[\u1000-\u109f\u2200-\u22ff])\ufe00"
    "|(?<=[\u1820-\u18af])[\u180b-\u180f]"
    f"|(?<=[{_JOINED}])(?:\u200d\u200c\u200d|\u200c\u200d|[\u200c\u200d])"
    f"|[\u200c\u200d](?=[{_JOINED}])"
    "|(?<=[\u2801-\u28ff])\u2800"
)


def without_invisible(text: str) -> str:
    # This rules out most texts, several times faster than the pattern.
    if text.isascii() and not text.encode().translate(None, _VISIBLE_ASCII):
        return text
    return _RUN.sub(_needed_part, text)


def _needed_part(run: re.Match[str]) -> str:
    needed = re.compile(_NEEDED).match(run.string, run.start())
    return needed[0] if needed else ""
