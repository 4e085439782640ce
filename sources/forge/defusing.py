"""Makes an agent's text safe to post: it mentions nobody, loads no image, hides nothing and forges no marker.

It also closes no issue but the Ticket's own.
"""

import html
import re
from collections.abc import Collection
from typing import Final

from eventlog.outside_text.closing_words import without_closing_words
from eventlog.outside_text.costly_markdown import without_costly_markup
from eventlog.outside_text.markdown import MarkdownPage

# GitHub refuses a body of more than 65,536 characters. The rest is left for the host's own lines.
MAX_CHARACTERS: Final = 60_000
# Gitea keeps 255, and a draft's title gets a prefix.
_TITLE_CHARACTERS: Final = 245
_CUT: Final = "\n\n(Cut here: the text is longer than a comment may be.)"
_INVISIBLE: Final = "\u200b"

_AT: Final = r"(?<![A-Za-z0-9])(?:@|&\#0*64;|&\#[xX]0*40;|&commat;)(?![\s\u200b])"
_BRACKET: Final = r"(?:\[|&\#0*91;|&\#[xX]0*5[bB];|&lsqb;|&lbrack;)"
# Gitea shows `[[address.png]]` as an image, even if the brackets are escaped.
_SHORT_LINK: Final = rf"{_BRACKET}(?=\\?{_BRACKET})"
_ACTIVE: Final = re.compile(rf"{_AT}|{_SHORT_LINK}|!(?=\[)|<(?=[A-Za-z/!?])")
_LINK: Final = r"https?://[\w./@%?=#:+~-]+"
_CODE: Final = r"^ *```.*?(?:^ *```|\Z)|`[^`\n]+`"
_CODE_LINK_OR_ACTIVE: Final = re.compile(rf"({_CODE})|({_LINK})|{_ACTIVE.pattern}", re.MULTILINE | re.DOTALL | re.ASCII)
_MARKER: Final = re.compile(r"(?<=<!--)(?= *mandated)")


def marker(key: str) -> str:
    return f"<!-- mandated:{key} -->"


def defuse(text: str, own_issue: Collection[str] = ()) -> str:
    """Gitea closes the issues that a pull request's comments name, too."""
    text = without_closing_words(text[: MAX_CHARACTERS + 1], own_issue)
    # Again, because a cut can turn the own issue's number into another.
    return without_closing_words(_without_markup(text), own_issue)


def _without_markup(text: str) -> str:
    text = _MARKER.sub(_INVISIBLE, text[: MAX_CHARACTERS + 1])
    # Try to leave code unchanged. The pattern only guesses where code is, so the parser checks the result.
    lightly_escaped = _cut(_CODE_LINK_OR_ACTIVE.sub(_escape_outside_code, text))
    return lightly_escaped if _is_harmless(lightly_escaped) else _cut(_ACTIVE.sub(_escape, text))


def defuse_title(title: str, own_issue: Collection[str] = ()) -> str:
    title = re.sub(_AT, _escape, " ".join(title.split()))[:_TITLE_CHARACTERS]
    while (safe := without_closing_words(title, own_issue)[:_TITLE_CHARACTERS]) != title:
        title = safe
    return title


def _escape_outside_code(match: re.Match[str]) -> str:
    code, link = match.groups()
    return code or (link.replace("@", "%40") if link else _escape(match))


def _escape(match: re.Match[str]) -> str:
    return "&lt;" if match[0] == "<" else match[0] + _INVISIBLE


def _cut(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + _CUT


def _is_harmless(text: str) -> bool:
    if without_costly_markup(text, keep_words=True) != text:
        return False
    page = MarkdownPage(text)
    # The parser can end a span between two brackets.
    words = html.unescape("".join(page.outside_code()))
    has_mention = any(re.search(_AT, html.unescape(span)) for span in page.outside_code())
    return page.is_only_text() and not has_mention and not re.search(_SHORT_LINK, words)
