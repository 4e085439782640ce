"""Where GitHub's Markdown parser reads a text differently from ours, and so hides what ours would show.

Most functions give a small edit after which the two agree. The next reading then finds what is hidden.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from eventlog.outside_text.raw_html import TextEdit

_NO_BLOCK_TO_GITHUB: Final = re.compile(rb"(?<=<)!(?=[a-z])|(?:(?<=<)|(?<=</))(?i:s(?=earch\b))")
_BLOCK_TO_GITHUB: Final = re.compile(rb"(?:(?<=<)|(?<=</))source\b", re.IGNORECASE)
_AFTER_FENCE: Final = re.compile(rb"(?<=[`~]{3})[ \t]++(?![^\r\n])")
_BEFORE_TABLE_RULE: Final = re.compile(rb"\\(?=\r?\n[ \t>|:]*+-)")
_BARE_LINK: Final = re.compile(rb"(?:://|\bwww\.)[^\s<]*+", re.IGNORECASE)
_CDATA: Final = re.compile(rb"(?<!\\)<!\[CDATA\[.*?(?:\]\]>|\Z)", re.DOTALL)
_VERBATIM_BLOCK: Final = re.compile(rb"\s*<(pre|script|style|textarea)[\s>]", re.IGNORECASE)
_VERBATIM_END: Final = re.compile(rb"</(?:pre|script|style|textarea)>", re.IGNORECASE)
_LINES: Final = re.compile(rb"(?:[^\n]++|\n(?![ \t\r]*+(?:\n|\Z)))++")
_TABLE_RULE: Final = re.compile(rb"[ \t>]*+(\|?[ \t]*+:?-++:?(?:[ \t]*+\|[ \t]*+:?-++:?)*+[ \t]*+\|?)[ \t\r]*+")
_CONTAINER_MARKS: Final = re.compile(rb"(?:[ \t>]|(?:[-+*]|[0-9]{1,9}[.)])[ \t])*+")
_CELL_END: Final = re.compile(rb"(?<!\\)\|")


def with_githubs_blocks(source: bytes) -> bytes:
    """A copy of the same length in which blocks begin and end where they do on GitHub."""
    source = _BEFORE_TABLE_RULE.sub(b"/", source)
    source = _AFTER_FENCE.sub(lambda spaces: b" " * len(spaces[0]), source)
    return _BLOCK_TO_GITHUB.sub(b"center", _NO_BLOCK_TO_GITHUB.sub(b"x", source))


def end_of_verbatim_block(block: bytes, offset: int) -> Iterator[TextEdit]:
    """To GitHub `</script>` ends a `<pre>` block too."""
    last_line = block.rfind(b"\n", 0, -1)
    if (opening := _VERBATIM_BLOCK.match(block)) and (ending := _VERBATIM_END.search(block, 0, max(last_line, 0))):
        yield TextEdit(at := offset + ending.end(), at, b"</%s>" % opening[1].lower())


def end_of_table(source: bytes, start: int, end: int) -> Iterator[TextEdit]:
    """To GitHub a row that is indented like code ends the table."""
    indent = start - source.rfind(b"\n", 0, start) - 1
    position = start
    for row, below in pairwise(source[start:end].split(b"\n")):
        position += len(row) + 1
        marks = below[: len(below) - len(below.lstrip(b" \t>"))]
        if len(marks.expandtabs(4)) >= indent + 4:
            yield TextEdit(position, position, marks.rstrip() + b"\n")
            return


def missed_in_text(source: bytes, in_text: bytearray) -> Iterator[TextEdit]:
    for section in _CDATA.finditer(source):
        if in_text[section.start()] and section[0].endswith(b"]]>"):
            yield TextEdit(*section.span())
    # To GitHub a backtick or a backslash in a bare address belongs to it, and neither opens code nor escapes a tag.
    for link in _BARE_LINK.finditer(source):
        if not in_text[link.start()]:
            continue
        if (markup := in_text.find(0, *link.span())) >= 0 and source[markup] == ord("`"):
            yield TextEdit(*link.span(), link[0].replace(b"`", b"%60"))
        elif source.startswith(b"\\<", link.end() - 1):
            yield TextEdit(link.end() - 1, link.end(), b"%5C")


def missed_tables(source: bytes, understood: bytearray) -> Iterator[TextEdit]:
    """GitHub needs no `|` before a table's header. `understood` marks the tables, code and HTML that were found."""
    for block in _LINES.finditer(source):
        lines, start = block[0].split(b"\n"), block.start()
        for number, (line, below) in enumerate(pairwise(lines)):
            start += len(line) + 1
            if not (rule := _TABLE_RULE.fullmatch(below)) or understood[start + rule.start(1)]:
                continue
            header = _CONTAINER_MARKS.sub(b"", line, count=1)
            if header.startswith(b"|") or (columns := _cells(header)) != _cells(rule[1]) or not rule[1].strip(b"- \t"):
                continue
            if b"<" in block[0] or b"[" in block[0] or any(_cells(row) > columns for row in lines[number + 2 :]):
                yield TextEdit(at := start - 1 - len(header), at, b"|")
                yield TextEdit(start + rule.start(1), start + rule.end(1), b"|-" * columns)
            break


def _cells(row: bytes) -> int:
    return len(_CELL_END.findall(row.strip().strip(b"|"))) + 1
