"""Undoes what a spreadsheet does to ids, truth values and lists."""

import re
import unicodedata
from typing import Any, Final

from eventlog.untrusted import BadInput, parse

_TRUTH: Final = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "wahr", "vrai", "verdadero", "是"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "falsch", "faux", "falso", "否"), False),
}
_KEPT_AS_TEXT: Final = re.compile(r"""="(.*)"|'([=+\-@\d].*)""")
_WHOLE: Final = re.compile(r"(-?\d+)[.,]00?")
_GROUPED: Final = re.compile(r"[1-9]\d{0,2}([,'’\u00a0\u202f]\d{3})+(?:\.00?)?")
_DOTTED: Final = re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,00?)?")
_SCIENTIFIC: Final = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d{1,3})")
_DIGITS_KEPT: Final = 15


def plain(cell: str) -> str:
    """Without the spaces around it, and without the marks that keep a number as text."""
    cell = cell.strip()
    marked = cell.startswith(("'", "=")) and _KEPT_AS_TEXT.fullmatch(cell)
    return marked[1] or marked[2] or "" if marked else cell


def identifier(cell: str) -> str:
    if cell.isdigit():
        return unicodedata.normalize("NFKC", cell)
    if (text := plain(cell)) != cell.strip():
        return text
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", text.partition(".")[0])
    if _DOTTED.fullmatch(text):
        raise BadInput(f"is {text!r}; remove the dots if they mark thousands, or else write it as '{text}")
    if number := _SCIENTIFIC.fullmatch(text):
        digits, length = number[1] + (number[2] or ""), int(number[3]) + 1
        # Many ids round to the same number, and all but one of their messages would be lost as duplicates.
        if len(digits) < length or length > _DIGITS_KEPT or digits[length:].strip("0"):
            raise BadInput(f"was rounded to {text!r} by a spreadsheet; import the column as text, and save it again")
        return digits[:length]
    return text


def is_false(cell: str) -> bool:
    return _TRUTH.get(identifier(cell).casefold()) is False


def truth(cell: str) -> bool | None:
    if (word := identifier(cell).casefold()) and word not in _TRUTH:
        raise BadInput(f"must be true or false, not {cell[:40]!r}")
    return _TRUTH.get(word)


def items(cell: str) -> list[Any]:
    """A JSON array, or items between commas, semicolons or line breaks."""
    if re.match(r'\s*\[\s*[\]{"\d]', cell):
        try:
            return parse(cell.encode(), list[Any])
        except BadInput as error:
            raise BadInput(f"is not a valid JSON array: {error}") from None
    # pandas writes a list as Python does.
    if re.fullmatch(r"\s*\['.*'\]\s*", cell):
        return re.split(r"', *'", cell.strip()[2:-2])
    return list(filter(None, map(plain, re.split(r"[,;\n]", cell))))
