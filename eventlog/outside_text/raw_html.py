"""The HTML that Markdown lets through, as GitHub's sanitizer and a browser treat it."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from typing import Final, NamedTuple

from eventlog.outside_text.invisible import without_invisible

# GitHub prints these tags as text.
_PRINTED: Final = rb"/?(?:title|textarea|style|xmp|iframe|noembed|noframes|script|plaintext)(?:\s|/?>)"
# Every branch also ends at the end of the text, so nothing is scanned twice.
_MARKUP: Final = re.compile(
    rb"<!--(?:-?>|.*?(?:--!?>|(?P<open_comment>\Z)))"
    rb"|<(?!" + _PRINTED + rb")(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)"
    rb"""(?P<attributes>(?:=\s*+(?:"[^"]*+"|'[^']*+'|["'].*+(?P<open_quote>)|[^\s>]*+)|[^>=]++)*)(?P<end>>?)"""
    rb"|<(?:[!?]|/(?![a-z]))[^>]*+>?",
    re.DOTALL | re.IGNORECASE,
)
_COMMENT_END: Final = re.compile(rb"--!?>")
_SCRIPT: Final = re.compile(rb"<(/?)(script|style)(?=[\s>])", re.IGNORECASE)

# The sanitizer drops any other tag, and keeps what is inside it.
_KNOWN_TAGS: Final = re.compile(
    rb"a|abbr|b|bdo|blockquote|br|caption|cite|code|dd|del|details|dfn|div|dl|dt|em|figcaption|figure|h[1-6]|hr|i|img"
    rb"|ins|kbd|li|mark|ol|p|picture|pre|q|rp|rt|ruby|s|samp|small|source|span|strike|strong|sub|summary|sup|table"
    rb"|tbody|td|tfoot|th|thead|time|tr|tt|u|ul|var|video|wbr"
)
# `List<String>` is such a tag to GitHub. A few such names are kept, but too few to hide a message in.
_MOST_UNKNOWN_NAMES: Final = 12
_UNKNOWN_NAME: Final = re.compile(rb"(?=.{1,32}\Z)[a-z0-9]+(?:-[a-z0-9]+){0,2}")
_HIDING_TAGS: Final = frozenset({b"audio", b"datalist", b"math", b"noscript", b"rp", b"svg", b"template", b"video"})
_NOT_PROSE: Final = frozenset({b"a", b"blockquote", b"code", b"pre", b"tt"})

_ATTRIBUTE: Final = re.compile(rb"""\s*+([^\s=/]++)(?:\s*+=\s*+("[^"]*+"|'[^']*+'|\S*+))?|\s++/?|[=/]""")
_ADDRESSES: Final = {b"a": b"href", b"img": b"src", b"video": b"src"}
_NO_SIZE: Final = re.compile(rb"""\b(?:width|height)\s*+=\s*+["']?0*[0-3](?:px)?(?![\w%])""", re.IGNORECASE)
_LAYOUT: Final = re.compile(
    rb"""\s*+(?:open|/?|(?:width|height|colspan|rowspan|start|border|v?align|dir)=["']?"""
    rb"""(?:\d{1,5}(?:%|px)?|left|right|center|top|middle|bottom|auto|ltr|rtl)["']?)""",
    re.IGNORECASE,
)


class TextEdit(NamedTuple):
    start: int
    end: int
    replacement: bytes = b""


class TextSpan(NamedTuple):
    """Text between two pieces of markup. It is prose unless it is in code, a link or a quotation."""

    start: int
    end: int
    prose: bool


class RawHtml:
    """Takes one text's pieces of HTML in order, since a comment or an element can reach from one into the next."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._edits: list[TextEdit] = []
        self._comment_start: int | None = None
        self._open: Counter[bytes] = Counter()
        self._hiding_since: dict[bytes, int] = {}
        self._unknown_names: set[bytes] = set()
        self._unknown_tag_end: int | None = None
        self._link_start: int | None = None

    @property
    def in_prose(self) -> bool:
        return not self._open.total()

    def read(self, code: bytes, offset: int) -> list[TextSpan]:
        """Read the piece at `offset` of the source, and return the text between its tags."""
        position = 0
        spans: list[TextSpan] = []
        if self._comment_start is not None:
            if not (closing := _COMMENT_END.search(code)):
                return []
            self._edits.append(TextEdit(self._comment_start, offset + closing.end()))
            self._comment_start, position = None, closing.end()
        for markup in _MARKUP.finditer(code, position):
            start, end = offset + markup.start(), offset + markup.end()
            spans += self._spans(offset + position, start)
            position = markup.end()
            if markup["open_comment"] is not None:
                self._comment_start = start
            elif markup["open_quote"] is not None:
                self._edits.append(TextEdit(start, len(self._source)))
            elif markup["name"] and markup["end"]:
                self._read_tag(markup, start, end)
            else:
                self._edits.append(TextEdit(start, end))
        return [*spans, *self._spans(offset + position, offset + len(code))]

    def edits(self) -> list[TextEdit]:
        self._close_link(len(self._source))
        never_closed = (self._comment_start, self._hiding_since.get(b"rp"))
        return self._edits + [TextEdit(start, len(self._source)) for start in never_closed if start is not None]

    def _spans(self, start: int, end: int) -> Iterator[TextSpan]:
        """GitHub prints a script as text, but it is code all the same."""
        for tag in _SCRIPT.finditer(self._source, start, end):
            yield TextSpan(start, tag.start(), self.in_prose)
            self._count(tag[2].lower(), closes=bool(tag[1]))
            start = tag.start()
        yield TextSpan(start, end, self.in_prose)

    def _count(self, name: bytes, *, closes: bool) -> None:
        self._open[name] = max(0, self._open[name] + (-1 if closes else 1))

    def _read_tag(self, tag: re.Match[bytes], start: int, end: int) -> None:
        name, closes, attributes = tag["name"].lower(), bool(tag["slash"]), tag["attributes"]
        if name in _NOT_PROSE:
            self._count(name, closes=closes)
        if name in _HIDING_TAGS and not closes:
            self._hiding_since.setdefault(name, end)
        elif name in self._hiding_since:
            self._edits.append(TextEdit(self._hiding_since.pop(name), start))
        if name == b"a":
            self._close_link(end if closes else start)
            self._link_start = None if closes else start
        if _is_unseen(name, attributes) or not (_KNOWN_TAGS.fullmatch(name) or self._may_stay(name, start, end)):
            self._edits.append(TextEdit(start, end))
        elif (kept := _shown_attributes(attributes, None if closes else _ADDRESSES.get(name))) != attributes:
            self._edits.append(TextEdit(end - 1 - len(attributes), end - 1, kept))

    def _close_link(self, end: int) -> None:
        """Nobody can see the address of a link that has no text."""
        if self._link_start is not None and shows_nothing(self._source[self._link_start : end]):
            self._edits.append(TextEdit(self._link_start, end))
        self._link_start = None

    def _may_stay(self, name: bytes, start: int, end: int) -> bool:
        before, self._unknown_tag_end = self._unknown_tag_end, end
        if name in self._unknown_names:
            return True
        follows_another = before is not None and not self._source[before:start].strip()
        if follows_another or len(self._unknown_names) == _MOST_UNKNOWN_NAMES or not _UNKNOWN_NAME.fullmatch(name):
            return False
        self._unknown_names.add(name)
        return True


def _is_unseen(name: bytes, attributes: bytes) -> bool:
    """A browser shows one of a picture's sources at most, and its `img` is enough for an agent."""
    return name == b"source" or (name == b"img" and _NO_SIZE.search(attributes) is not None)


def _is_shown_image(markup: re.Match[bytes]) -> bool:
    return (markup["name"] or b"").lower() == b"img" and not _is_unseen(b"img", markup["attributes"])


def shows_nothing(code: bytes) -> bool:
    text = _MARKUP.sub(lambda markup: b"image" * _is_shown_image(markup), code)
    return not without_invisible(html.unescape(text.decode())).strip()


def _shown_attributes(attributes: bytes, address: bytes | None) -> bytes:
    """Keep a tag's address and its layout. Alt text, titles and all other attributes go."""
    kept = []
    for found in _ATTRIBUTE.finditer(attributes):
        if found[2] and found[1].lower() == address:
            kept.append(found[0][: -len(found[2])] + b"%20".join(found[2].split()))
            address = None
        elif _LAYOUT.fullmatch(found[0]):
            kept.append(found[0])
    return b"".join(kept)
