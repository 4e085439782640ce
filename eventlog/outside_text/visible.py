"""What a reader sees of a text. Models and Executors get no more than that."""

import re
from itertools import takewhile
from typing import Final

from eventlog.outside_text.invisible import without_invisible

_MAY_HIDE: Final = re.compile(r"<[A-Za-z/!?]|\][(:]|&[#A-Za-z]|\||```|~~~|\$")
_MARKUP: Final = re.compile(r"[<\[\]&|`~$]")
_MOST_ROUNDS: Final = 5


def visible_text(text: str, *, plain: bool = False) -> str:
    """Remove invisible characters and, unless the text is shown `plain`, all that GitHub's Markdown hides.

    A text that hides nothing is returned as it is, and so is the result of an earlier call.
    """
    if plain:
        return without_invisible(text)
    # Taking one thing out can join its neighbours into another, as in `<!<!-- -->-- more -->`.
    for _ in range(_MOST_ROUNDS):
        shown = without_invisible(_as_rendered(text) if _MAY_HIDE.search(text) else text)
        if shown == text:
            return text
        text, before = shown, text
    # Only a text that was built for it keeps changing. The part before the change is safe.
    same = takewhile(lambda pair: pair[0] == pair[1], zip(text, before, strict=False))
    return without_invisible(_MARKUP.sub(" ", text[: len(list(same))]))


def _as_rendered(text: str) -> str:
    # The parser is slow to import, and most commands read no Markdown.
    from eventlog.outside_text.costly_markdown import without_costly_markup
    from eventlog.outside_text.markdown import MarkdownPage

    return MarkdownPage(without_costly_markup(text, keep_words=False)).visible()
