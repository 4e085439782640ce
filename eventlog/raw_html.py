"""The HTML that Markdown lets through, as GitHub's sanitizer and a browser treat it."""

import re
from typing import Final

# GitHub prints these tags as text.
_PRINTED: Final = rb"/?(?:title|textarea|style|xmp|iframe|noembed|noframes|script|plaintext)(?:\s|/?>)"
# Every branch also ends at the end of the text, so no input is scanned twice.
MARKUP: Final = re.compile(
    rb"<!--(?:-?>|.*?(?:--!?>|(?P<open_comment>\Z)))"
    rb"|<(?!" + _PRINTED + rb")(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)"
    rb"""(?P<attributes>(?:=\s*+(?:"[^"]*+"|'[^']*+'|["'].*+(?P<open_quote>)|[^\s>]*+)|[^>=]++)*)(?P<end>>?)"""
    rb"|<(?:[!?]|/(?![a-z]))[^>]*+>?",
    re.DOTALL | re.IGNORECASE,
)
COMMENT_END: Final = re.compile(rb"--!?>")

# The sanitizer drops any other tag, and keeps what is inside it.
KNOWN_TAGS: Final = frozenset(
    b"a abbr b bdo blockquote br caption cite code dd del details dfn div dl dt em figcaption figure h1 h2 h3 h4 h5 h6 "
    b"hr i img ins kbd li mark ol p picture pre q rt ruby s samp small source span strike strong sub summary sup table "
    b"tbody td tfoot th thead time tr tt u ul var video wbr".split()
)
HIDING_TAGS: Final = frozenset(b"audio datalist math noscript rp svg template video".split())

_ATTRIBUTE: Final = re.compile(rb"""\s*+([^\s=/]++)(?:\s*+=\s*+("[^"]*+"|'[^']*+'|\S*+))?|[\s=/]""")
_ADDRESSES: Final = {b"a": b"href", b"img": b"src", b"source": b"srcset", b"video": b"src"}
_LAYOUT: Final = re.compile(
    rb"""\s*(?:open|(?:width|height|colspan|rowspan|start|border|v?align|dir)=["']?"""
    rb"""(?:\d{1,5}(?:%|px)?|left|right|center|top|middle|bottom|auto|ltr|rtl)["']?)|[\s/]""",
    re.IGNORECASE,
)


def shown_attributes(tag: bytes, attributes: bytes) -> bytes:
    """Keep a tag's address and its layout. Alt text, titles and all other attributes go."""
    kept = []
    address = _ADDRESSES.get(tag)
    for found in _ATTRIBUTE.finditer(attributes):
        if found[2] and found[1].lower() == address and len(found[2].split()) == 1:
            kept.append(found[0])
            address = None
        elif _LAYOUT.fullmatch(found[0]):
            kept.append(found[0])
    return b"".join(kept)
