"""Making an agent's words safe to post: they ping nobody, load no image, hide nothing and forge no marker."""

import html
import re
from typing import Final

from eventlog.outside_text.costly_markdown import without_costly_markup
from eventlog.outside_text.markdown import MarkdownPage

# GitHub refuses a body of more than 65,536 characters. The rest is left for the host's own lines.
MAX_CHARACTERS: Final = 60_000
_CUT: Final = "\n\n(Cut here: the text is longer than GitHub allows.)"
_INVISIBLE: Final = "\u200b"

_AT: Final = r"(?<![A-Za-z0-9])(?:@|&\#0*64;|&\#[xX]0*40;|&commat;)(?![\s\u200b])"
_LIVE: Final = re.compile(rf"{_AT}|!(?=\[)|<(?=[A-Za-z/!?])")
_LINK: Final = r"https?://[\w./@%?=#:+~-]+"
_CODE: Final = r"^ *```.*?(?:^ *```|\Z)|`[^`\n]+`"
_CODE_LINK_OR_LIVE: Final = re.compile(rf"({_CODE})|({_LINK})|{_LIVE.pattern}", re.MULTILINE | re.DOTALL | re.ASCII)
_MARKER: Final = re.compile(r"(?<=<!--)(?= *mandated)")


def marker(key: str) -> str:
    return f"<!-- mandated:{key} -->"


def defuse(text: str) -> str:
    text = _MARKER.sub(_INVISIBLE, text[: MAX_CHARACTERS + 1])
    # Code is best left alone. The pattern only guesses where it lies, so the parser has the last word.
    gentle = _cut(_CODE_LINK_OR_LIVE.sub(_gently_disarmed, text))
    return gentle if _is_inert(gentle) else _cut(_LIVE.sub(_disarmed, text))


def defuse_title(title: str) -> str:
    return re.sub(_AT, _disarmed, " ".join(title.split()))[:256]


def _gently_disarmed(match: re.Match[str]) -> str:
    code, link = match.groups()
    return code or (link.replace("@", "%40") if link else _disarmed(match))


def _disarmed(match: re.Match[str]) -> str:
    return "&lt;" if match[0] == "<" else match[0] + _INVISIBLE


def _cut(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + _CUT


def _is_inert(text: str) -> bool:
    if without_costly_markup(text, keep_words=True) != text:
        return False
    page = MarkdownPage(text)
    return page.is_only_text() and not any(re.search(_AT, html.unescape(words)) for words in page.outside_code())
