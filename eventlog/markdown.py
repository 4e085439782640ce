"""One reading of GitHub-flavoured Markdown: which parts are hidden from a reader, and which are plain prose."""

import html
import re
from collections import Counter
from typing import Any, Final, NamedTuple
from urllib.parse import quote

import pyromark

from eventlog.invisible import without_invisible
from eventlog.raw_html import COMMENT_END, HIDING_TAGS, KNOWN_TAGS, MARKUP, shown_attributes

_PARSER: Final = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_FOOTNOTES)

_LINE_END: Final = re.compile(rb"\r(?!\n)")
_SURROGATE: Final = re.compile(rb"\xed[\xa0-\xbf].", re.DOTALL)
_DEFINITION: Final = re.compile(
    rb"\[(?P<label>(?:[^\\\[\]]|\\.)*+)\]:[ \t]*+(?:\r?\n[ \t>]*+)?(?:<(?:[^\\>\n]|\\.)*+>|\S*+)"
    rb"""(?P<title>[ \t]*+(?:\r?\n[ \t>]*+)?(?:"(?:[^\\"]|\\.)*+"|'(?:[^\\']|\\.)*+'|\((?:[^\\()]|\\.)*+\)))?""",
    re.DOTALL,
)
_FENCE: Final = re.compile(rb"[ \t]*(?:`+|~+)(?:[ \t]*[\w+#.-]{1,24}(?!\S))?(?P<rest>[^\r\n]*)")
_ENTITY: Final = re.compile(r"&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z]{1,32});?")
_SHORT_LABEL: Final = re.compile(r"\S{1,24}")
# `List<String>` is a tag to GitHub, which drops it. A few such names stay, but not enough to make a message of.
_MOST_UNKNOWN_NAMES: Final = 12
_UNKNOWN_NAME: Final = re.compile(rb"(?=.{1,32}\Z)[a-z0-9]+(?:-[a-z0-9]+){0,2}")

_NOT_PROSE: Final = frozenset({b"a", b"blockquote", b"code", b"pre", b"tt"})


class Edit(NamedTuple):
    start: int
    end: int
    replacement: bytes = b""


class _Node(NamedTuple):
    kind: str
    details: Any
    start: int
    end: int


class Page:
    """A text as GitHub shows it. Positions count UTF-8 bytes, as the parser does."""

    def __init__(self, text: str) -> None:
        self._original = text.encode(errors="surrogatepass")
        self._source = _SURROGATE.sub("\ufffd".encode(), _LINE_END.sub(b"\n", self._original))
        self._edits: list[Edit] = []
        self._prose: list[tuple[int, int]] = []
        self._in_comment: int | None = None
        self._open_tags: Counter[bytes] = Counter()
        self._hiding_since: dict[bytes, int] = {}
        self._unknown_names: set[bytes] = set()
        self._unknown_tag_end: int | None = None
        self._gaps: list[tuple[int, int]] = []
        self._labels: set[str] = set()
        self._inlined: set[str] = set()
        self._footnotes: list[_Node] = []
        self._cited: set[str] = set()
        self._read()
        self._edits.sort(key=lambda edit: (edit.start, -edit.end))

    def visible(self) -> str:
        """The text without its hidden parts."""
        parts: list[bytes] = []
        position = 0
        for start, end, replacement in self._edits:
            if start >= position:
                parts += self._original[position:start], replacement
            position = max(position, end)
        return b"".join([*parts, self._original[position:]]).decode(errors="surrogatepass")

    def prose(self) -> list[str]:
        """The stretches of visible text outside code, links and quotations."""
        shown = bytearray(self._source)
        position = 0
        for start, end, _ in self._edits:
            start, position = max(start, position), max(end, position)
            shown[start:position] = b"?" * (position - start)
        return [shown[start:end].decode() for start, end in self._prose]

    def _read(self) -> None:
        parents: list[_Node] = []
        inside: Counter[str] = Counter()
        position = 0
        texts: list[tuple[int, int, bool]] = []
        lines: list[tuple[int, int]] = []
        for event, span in _PARSER.events_with_range(self._source.decode()):
            start, end = span["start"], span["end"]
            kind, details = _unpacked(event)
            reached = end if kind == "End" else start
            # The parser reports nothing for link definitions, so they lie between the things that it reports.
            if reached - position > 3 and not (inside["Link"] or inside["Image"] or inside["CodeBlock"]):
                self._gaps.append((position, reached))
            if kind == "Start":
                parents.append(node := _Node(*_unpacked(details), start, end))
                inside[node.kind] += 1
                position = max(position, start + len("[^]:") * (node.kind == "FootnoteDefinition"))
                continue
            if kind == "End":
                node = parents.pop()
                inside[node.kind] -= 1
                if node.kind == "HtmlBlock":
                    self._read_html(lines, texts, quoted=inside["BlockQuote"] > 0)
                    lines = []
                elif not inside["Image"]:
                    self._close(node, position)
            elif inside["Image"] or inside["CodeBlock"]:
                pass
            elif kind == "Text" and not inside["HtmlBlock"]:
                prose = not (inside["Link"] or inside["BlockQuote"] or self._open_tags.total())
                if texts and texts[-1][1:] == (start, prose):
                    start = texts.pop()[0]
                texts.append((start, end, prose))
            elif kind == "Html":
                lines.append((start, end))
            elif kind == "InlineHtml":
                self._read_html([(start, end)], texts, quoted=True, inline=True)
            elif kind == "FootnoteReference" and not inside["FootnoteDefinition"]:
                self._cited.add(_label(details))
            position = max(position, end)
        self._gaps.append((position, len(self._source)))
        self._finish(texts)

    def _close(self, node: _Node, content_end: int) -> None:
        if node.kind in ("Link", "Image"):
            self._close_link(node, content_end)
        elif node.kind == "TableRow":
            # Cells beyond those of the header are not shown.
            if (extra := self._source[content_end : node.end].rstrip()).strip(b"| \t"):
                self._edits.append(Edit(content_end, content_end + len(extra), b"|"))
        elif node.kind == "CodeBlock" and node.details != "Indented":
            if (fence := _FENCE.match(self._source, node.start)) and fence["rest"].strip():
                self._edits.append(Edit(*fence.span("rest")))
        elif node.kind == "FootnoteDefinition":
            self._footnotes.append(node)

    def _close_link(self, node: _Node, text_end: int) -> None:
        style, address, label = node.details["link_type"], node.details["dest_url"], node.details["id"]
        if style in ("Autolink", "Email"):
            return
        is_image = node.kind == "Image"
        text_start = node.start + 1 + is_image
        text_end = self._source.index(b"]", max(text_end, text_start))
        end = node.end + 2 * (style == "Collapsed" and self._source.startswith(b"[]", node.end))
        if is_image:
            self._edits.append(Edit(text_start, text_end))
        elif text_end - text_start < 1000 and _is_blank(self._source[text_start:text_end]):
            self._edits.append(Edit(node.start, end))
            return
        if style == "Inline":
            if not node.details["title"] and " " not in address:
                return
        elif _SHORT_LABEL.fullmatch(label) if style == "Reference" else not is_image:
            self._labels.add(_label(label))
            return
        elif _label(label) in self._inlined:
            # A long address that is repeated for each use would make the text grow without bound.
            address = ""
        else:
            self._inlined.add(_label(label))
        self._edits.append(Edit(text_end, end, f"]({quote(address, safe='%/:?#@!$&*+,;=')})".encode()))

    def _read_html(
        self, lines: list[tuple[int, int]], texts: list[tuple[int, int, bool]], *, quoted: bool, inline: bool = False
    ) -> None:
        if not lines:
            return
        first, last = lines[0][0], lines[-1][1]
        # Between the lines stand the marks of the enclosing quotations, which must not end a tag.
        block = bytearray(b" " * (last - first))
        for start, end in lines:
            block[start - first : end - first] = self._source[start:end]
        code = re.sub(rb"\n[ \t>]++(?!\Z)", lambda marks: b"\n".ljust(len(marks[0])), block) if inline else bytes(block)
        position = 0
        if self._in_comment is not None:
            if not (closing := COMMENT_END.search(code)):
                return
            self._edits.append(Edit(self._in_comment, first + closing.end()))
            self._in_comment, position = None, closing.end()
        for markup in MARKUP.finditer(code, position):
            start, end = first + markup.start(), first + markup.end()
            texts.append((first + position, start, not (quoted or self._open_tags.total())))
            position = markup.end()
            if markup["open_comment"] is not None:
                self._in_comment = start
            elif markup["open_quote"] is not None:
                self._edits.append(Edit(start, len(self._source)))
            elif markup["name"] and markup["end"]:
                self._read_tag(markup, start, end)
            else:
                self._edits.append(Edit(start, end))
        texts.append((first + position, last, not (quoted or self._open_tags.total())))

    def _read_tag(self, tag: re.Match[bytes], start: int, end: int) -> None:
        name, closes = tag["name"].lower(), bool(tag["slash"])
        if name in _NOT_PROSE:
            self._open_tags[name] = max(0, self._open_tags[name] + (-1 if closes else 1))
        if name in HIDING_TAGS and not closes:
            self._hiding_since.setdefault(name, end)
        elif name in self._hiding_since:
            self._edits.append(Edit(self._hiding_since.pop(name), start))
        if name not in KNOWN_TAGS and not self._may_stay(name, start, end):
            self._edits.append(Edit(start, end))
        elif (kept := shown_attributes(b"" if closes else name, tag["attributes"])) != tag["attributes"]:
            self._edits.append(Edit(end - 1 - len(tag["attributes"]), end - 1, kept))

    def _may_stay(self, name: bytes, start: int, end: int) -> bool:
        before, self._unknown_tag_end = self._unknown_tag_end, end
        if name in self._unknown_names:
            return True
        follows_another = before is not None and not self._source[before:start].strip()
        if follows_another or len(self._unknown_names) == _MOST_UNKNOWN_NAMES or not _UNKNOWN_NAME.fullmatch(name):
            return False
        self._unknown_names.add(name)
        return True

    def _finish(self, texts: list[tuple[int, int, bool]]) -> None:
        for start in (self._in_comment, self._hiding_since.get(b"rp")):
            if start is not None:
                self._edits.append(Edit(start, len(self._source)))
        for note in self._footnotes:
            if (label := _label(note.details)) in self._cited:
                self._cited.remove(label)
            else:
                self._edits.append(Edit(note.start, note.end))
        for start, end in self._gaps:
            for definition in _DEFINITION.finditer(self._source, start, end):
                # Of two definitions with one label, the first counts.
                if (label := _label(definition["label"].decode())) not in self._labels:
                    self._edits.append(Edit(*definition.span()))
                elif definition["title"]:
                    self._edits.append(Edit(*definition.span("title")))
                self._labels.discard(label)
        for start, end, prose in texts:
            if prose and start < end:
                self._prose.append((start, end))
            if b"&" in (text := self._source[start:end]):
                self._decode_invisible_entities(start, text.decode())

    def _decode_invisible_entities(self, start: int, text: str) -> None:
        """Write them as characters, for `without_invisible` to remove, unless an emoji or a script needs them all."""
        decoded = _ENTITY.sub(_character, text)
        if without_invisible(decoded) == decoded:
            return
        for entity in re.finditer(_ENTITY.pattern.encode(), text.encode()):
            character = _character(_ENTITY.match(entity[0].decode()))
            if not without_invisible(character):
                self._edits.append(Edit(start + entity.start(), start + entity.end(), character.encode()))


def _character(entity: Any) -> str:
    return html.unescape(entity[0]) or "\0"


def _is_blank(text: bytes) -> bool:
    return not without_invisible(html.unescape(MARKUP.sub(_image_or_nothing, text).decode())).strip()


def _image_or_nothing(markup: re.Match[bytes]) -> bytes:
    return b"image" if (markup["name"] or b"").lower() == b"img" else b""


def _unpacked(event: Any) -> tuple[str, Any]:
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


def _label(text: str) -> str:
    return " ".join(text.split()).casefold()
