"""Finding a mention as GitHub does, in the rendered text, except that a quotation mentions nobody."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_SILENT: Final = frozenset({"a", "blockquote", "code", "pre", "script", "style", "tt"})
_MARKUP: Final = re.compile(r"<!--.*?(?:-->|\Z)|<(/?)([A-Za-z][A-Za-z0-9]*+)[^<>]*+>", re.DOTALL)
_BARE_LINK: Final = re.compile(r"(?:https?://|www\.)\S+")


# Polling reads the same texts round after round.
@lru_cache(maxsize=256)
def mentions(login: str, body: str, title: str = "") -> bool:
    mention = re.compile(rf"(?<!\w)@{re.escape(login)}(?![\w/-]|\.\w)", re.ASCII | re.IGNORECASE)
    # `_@agent_` is a mention only once it is rendered, so the cheap test is looser than the real one.
    name = f"@{login}".lower()
    pages = []
    if name in title.lower():
        pages.append(_markdown().renderInline(title))
    if name in body.lower():
        pages.append(_markdown().render(body))
    return any(mention.search(_BARE_LINK.sub(" ", text)) for page in pages for text in _spoken(page))


def _spoken(html: str) -> Iterator[str]:
    """The stretches of text outside comments, code, links and quotations."""
    depth: Counter[str] = Counter()
    start = 0
    for markup in _MARKUP.finditer(html):
        if not depth.total():
            yield html[start : markup.start()]
        start = markup.end()
        if (tag := (markup[2] or "").lower()) in _SILENT:
            depth[tag] = max(0, depth[tag] + (-1 if markup[1] else 1))
    if not depth.total():
        yield html[start:]


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark")
