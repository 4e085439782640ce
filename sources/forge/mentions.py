"""Finds mentions in the rendered text, as forges do, except that a mention in a quotation does not count."""

import re
from functools import lru_cache
from typing import Final

from eventlog.outside_text.costly_markdown import without_costly_markup
from eventlog.outside_text.markdown import MarkdownPage

_BARE_LINK: Final = re.compile(r"(?:https?://|www\.)\S+")


# Polling reads the same texts round after round.
@lru_cache(maxsize=256)
def mentions(login: str, body: str, title: str = "") -> bool:
    mention = re.compile(rf"(?<!\w)@{re.escape(login)}(?![\w/-]|\.\w)", re.ASCII | re.IGNORECASE)
    # `_@agent_` is a mention only once it is rendered, so the cheap test is looser than the real one.
    name = f"@{login}".lower()
    # A title has no blocks, so it is read as the rest of a line.
    texts = ("Title: " + " ".join(title.split()), body)
    pages = (MarkdownPage(without_costly_markup(text, keep_words=True)) for text in texts if name in text.lower())
    return any(mention.search(_BARE_LINK.sub(" ", prose)) for page in pages for prose in page.prose())
