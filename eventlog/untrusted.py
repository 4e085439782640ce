"""The limits on JSON that others wrote, and the one way to parse it."""

import re
from itertools import accumulate
from typing import Final, TypeVar

import msgspec

T = TypeVar("T")

MAX_RECORD_BYTES: Final = 25 * 1024 * 1024
MAX_TEXT_CHARACTERS: Final = 1_000_000
MAX_NAME_CHARACTERS: Final = 500
MAX_NESTING: Final = 100

_ESCAPE: Final = re.compile(rb'\\[\\"]')
_STRING: Final = re.compile(rb'"[^"]*+"?')
_NOT_STRUCTURE: Final = bytes(set(range(256)) - set(b'[]{}"'))
_STEP: Final = dict(zip(b"[]{}", (1, -1, 1, -1), strict=True))
# Escaped backslashes and whole pairs are matched too, so that only a lone half reaches the group.
_SURROGATE: Final = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)


class BadInput(ValueError):
    """Invalid input. The message names the cause."""


def parse(data: bytes, expected: "type[T] | msgspec.json.Decoder[T]") -> T:
    """Decode JSON within the limits, or raise BadInput. `expected` is the result's type, or a decoder for it."""
    if len(data) > MAX_RECORD_BYTES:
        raise BadInput(f"larger than {MAX_RECORD_BYTES // 1024**2} MB")
    if _too_deep(data):
        raise BadInput(f"nested deeper than {MAX_NESTING} levels")
    try:
        if isinstance(expected, msgspec.json.Decoder):
            return expected.decode(fix_lone_surrogates(data))
        return msgspec.json.decode(fix_lone_surrogates(data), type=expected)
    except msgspec.DecodeError as error:
        raise BadInput(str(error)) from None
    except UnicodeDecodeError:
        raise BadInput("not UTF-8; save it as UTF-8") from None


def fix_lone_surrogates(data: bytes) -> bytes:
    """Half an emoji, as left by truncating a text, becomes U+FFFD."""
    return _SURROGATE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)


def _too_deep(data: bytes) -> bool:
    # An empty pair, like the `{/id}` in a link of GitHub's, adds at most the last level.
    outline = data.translate(None, _NOT_STRUCTURE)
    if outline.count(b"[") + outline.count(b"{") - outline.count(b"{}") < MAX_NESTING:
        return False
    # Whole-string operations leave the regular expression only the few strings that hold a bracket.
    structure = _ESCAPE.sub(b"", data).translate(None, _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", structure.replace(b'""', b"").replace(b'"{}"', b""))
    return MAX_NESTING + 1 in accumulate(map(_STEP.__getitem__, brackets))
