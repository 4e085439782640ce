"""Parses GitHub-flavoured Markdown to find which parts are hidden from a reader, and which are plain prose."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Final, NamedTuple
from urllib.parse import quote

import pyromark

from eventlog.outside_text import github_parser
from eventlog.outside_text.invisible import without_invisible
from eventlog.outside_text.raw_html import RawHtml, TextEdit, TextSpan, shows_nothing

_PARSER: Final = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_FOOTNOTES)

_LONE_RETURN: Final = re.compile(rb"\r(?!\n)")
_SURROGATE: Final = re.compile(rb"\xed[\xa0-\xbf].", re.DOTALL)
_QUOTATION_MARKS: Final = re.compile(rb"\n[ \t>]++(?!\Z)")
_DEFINITION: Final = re.compile(
    rb"\[(?P<label>(?:[^\\\[\]]|\\.)++)\]:[ \t\v\f]*+(?:\r?\n[ \t>]*+)?(?:<(?:[^\\>\n]|\\.)*+>|\S++)"
    rb"""(?P<title>[ \t\v\f]*+(?:\r?\n[ \t>]*+)?(?:"(?:[^\\"]|\\.)*+"|'(?:[^\\']|\\.)*+'|\((?:[^\\()]|\\.)*+\)))?"""
    rb"(?=[ \t\v\f]*+(?:[\r\n]|\Z))",
    re.DOTALL,
)
_NEXT_LINE: Final = re.compile(rb"[ \t\r]*+\n[ \t>]*+")
_SHORT_LABEL: Final = re.compile(r"\S{1,24}")
_FENCE: Final = re.compile(rb"[ \t]*(?:`+|~+)(?:[ \t]*[\w+#.-]{1,24}(?!\S))?(?P<rest>[^\r\n]*)")
_ENTITY: Final = re.compile(rb"&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z]{1,32});?")
_FORMULA: Final = re.compile(rb"(?<=\$)[^$]++(?=\$)")
_COMMENT_IN_FORMULA: Final = re.compile(rb"(?<!\\)%[^\r\n$]*+")
_DISPLAYED_FORMULA: Final = re.compile(rb"\$\$[^$]++\$\$")
_HIDES_IN_FORMULA: Final = re.compile(rb"\\[hv]?phantom\b|\\(?:text)?color\s*+\{(?:white|transparent|#[fF]{3,6})\}")


class _MarkdownNode(NamedTuple):
    kind: str
    details: Any
    start: int
    end: int


class MarkdownPage:
    """A text as GitHub shows it. Positions count UTF-8 bytes, as the parser does."""

    def __init__(self, text: str) -> None:
        self._original = text.encode(errors="surrogatepass")
        self._source = _SURROGATE.sub("\ufffd".encode(), _LONE_RETURN.sub(b"\n", self._original))
        self._html = RawHtml(self._source)
        self._edits: list[TextEdit] = []
        self._spans: list[TextSpan] = []
        self._definitions: list[re.Match[bytes]] = []
        self._used_labels: set[str] = set()
        self._inlined_labels: set[str] = set()
        self._footnotes: list[_MarkdownNode] = []
        self._cited: set[str] = set()
        self._in_table_or_verbatim = bytearray(len(self._source) + 1)
        self._has_html = False
        self._read()
        self._edits += [*self._html.edits(), *self._unused_definitions(), *self._hidden_in_text()]
        self._edits += github_parser.missed_tables(self._source, self._in_table_or_verbatim)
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
        """The spans of visible text outside code, links and quotations."""
        shown, position = bytearray(self._source), 0
        for start, end, _ in self._edits:
            start, position = max(start, position), max(end, position)
            shown[start:position] = b"?" * (position - start)
        return [shown[start:end].decode() for start, end, prose in self._spans if prose]

    def outside_code(self) -> list[str]:
        return [self._source[start:end].decode() for start, end, _ in self._spans]

    def is_only_text(self) -> bool:
        """Whether it has no image, no HTML and nothing hidden."""
        return not (self._edits or self._has_html)

    def _read(self) -> None:
        parents: list[_MarkdownNode] = []
        inside: Counter[str] = Counter()
        html_lines: list[tuple[int, int]] = []
        position, first_in_block = 0, False
        for event, span in _PARSER.events_with_range(github_parser.with_githubs_blocks(self._source).decode()):
            start, end = span["start"], span["end"]
            kind, details = _unpacked(event)
            self._has_html |= kind in ("Html", "InlineHtml")
            opaque = inside["Image"] or inside["CodeBlock"]
            # The parser reports nothing for link definitions, so they lie between the things that it reports.
            if (reached := end if kind == "End" else start) - position > 4 and not (opaque or inside["Link"]):
                self._definitions += _DEFINITION.finditer(self._source, position, reached)
            if first_in_block:
                self._find_definitions_at(start, parents[-1].end)
                first_in_block = False
            if kind == "Start":
                parents.append(node := _MarkdownNode(*_unpacked(details), start, end))
                inside[node.kind] += 1
                first_in_block = node.kind in ("Paragraph", "Item", "Heading") and self._source[start] != ord("#")
                position = max(position, start + len("[^]:") * (node.kind == "FootnoteDefinition"))
                continue
            if kind == "End":
                node = parents.pop()
                inside[node.kind] -= 1
                if node.kind == "HtmlBlock":
                    self._read_html_block(html_lines, quoted=inside["BlockQuote"] > 0)
                    html_lines = []
                if not inside["Image"]:
                    self._close(node, position)
            elif opaque:
                pass
            elif kind == "Text" and not inside["HtmlBlock"]:
                self._add_text(start, end, prose=self._html.in_prose and not (inside["Link"] or inside["BlockQuote"]))
            elif kind == "Html":
                html_lines.append((start, end))
            elif kind == "InlineHtml":
                code = self._source[start:end]
                self._html.read(_QUOTATION_MARKS.sub(lambda marks: b"\n".ljust(len(marks[0])), code), start)
            elif kind == "FootnoteReference" and not inside["FootnoteDefinition"]:
                self._cited.add(_label(details))
            position = max(position, end)
        self._definitions += _DEFINITION.finditer(self._source, position)

    def _add_text(self, start: int, end: int, *, prose: bool) -> None:
        if self._spans and self._spans[-1][1:] == (start, prose):
            start = self._spans.pop().start
        self._spans.append(TextSpan(start, end, prose))

    def _close(self, node: _MarkdownNode, content_end: int) -> None:
        if node.kind in ("Table", "CodeBlock", "HtmlBlock"):
            self._in_table_or_verbatim[node.start : node.end] = b"\1" * (node.end - node.start)
        if node.kind in ("Link", "Image"):
            self._close_link(node, content_end)
        elif node.kind == "Table":
            self._edits += github_parser.end_of_table(self._source, node.start, node.end)
        elif node.kind == "TableRow":
            # Cells beyond those of the header are not shown.
            if (extra := self._source[content_end : node.end].rstrip()).strip(b"| \t"):
                self._edits.append(TextEdit(content_end, content_end + len(extra), b"|"))
        elif node.kind == "CodeBlock" and node.details != "Indented":
            if node.details["Fenced"] == "math" and _HIDES_IN_FORMULA.search(self._source, node.start, node.end):
                self._edits.append(TextEdit(node.start, node.end))
            elif (fence := _FENCE.match(self._source, node.start)) and fence["rest"].strip():
                self._edits.append(TextEdit(*fence.span("rest")))
            if node.details["Fenced"] == "math":
                self._edits += self._formula_comments(node.start, node.end)
        elif node.kind == "FootnoteDefinition":
            self._footnotes.append(node)

    def _formula_comments(self, start: int, end: int) -> list[TextEdit]:
        return [TextEdit(*comment.span()) for comment in _COMMENT_IN_FORMULA.finditer(self._source, start, end)]

    def _close_link(self, node: _MarkdownNode, content_end: int) -> None:
        style, address, label = node.details["link_type"], node.details["dest_url"], _label(node.details["id"])
        if style in ("Autolink", "Email"):
            return
        is_image = node.kind == "Image"
        text_start = node.start + 1 + is_image
        text_end = self._source.index(b"]", max(content_end, text_start))
        end = node.end + 2 * (style == "Collapsed" and self._source.startswith(b"[]", node.end))
        if is_image:
            self._edits.append(TextEdit(text_start, text_end))
        elif shows_nothing(self._source[text_start:text_end]):
            self._edits.append(TextEdit(node.start, end))
            return
        # In `[text][label]` and `![label]` the label is not shown, so a long one is replaced by the address.
        label_may_stay = _SHORT_LABEL.fullmatch(label) if style == "Reference" else not is_image
        if style == "Inline":
            if not node.details["title"] and " " not in address:
                return
        elif label_may_stay:
            self._used_labels.add(label)
            return
        elif label in self._inlined_labels:
            # A long address that is repeated for each use would make the text grow without bound.
            address = ""
        self._inlined_labels.add(label)
        self._edits.append(TextEdit(text_end, end, f"]({quote(address, safe='%/:?#@!$&*+,;=')})".encode()))

    def _read_html_block(self, lines: list[tuple[int, int]], *, quoted: bool) -> None:
        first, last = lines[0][0], lines[-1][1]
        # The `>` of enclosing quotations lie between the lines, and must not end a tag.
        block = bytearray(b" " * (last - first))
        for start, end in lines:
            block[start - first : end - first] = self._source[start:end]
        for start, end, prose in self._html.read(bytes(block), first):
            self._spans.append(TextSpan(start, end, prose and not quoted))
        self._edits += github_parser.end_of_verbatim_block(bytes(block), first)

    def _find_definitions_at(self, start: int, end: int) -> None:
        """GitHub accepts definitions that our parser does not, such as an address with an open bracket."""
        if self._source[start - 1 : start] == b"\\":
            return
        while (definition := _DEFINITION.match(self._source, start, end)) and definition["label"][:1] != b"^":
            self._definitions.append(definition)
            start = line.end() if (line := _NEXT_LINE.match(self._source, definition.end())) else end

    def _unused_definitions(self) -> Iterator[TextEdit]:
        """Of two definitions with one label, the first counts."""
        for note in self._footnotes:
            if (label := _label(note.details)) not in self._cited:
                yield TextEdit(note.start, note.end)
            self._cited.discard(label)
        for definition in self._definitions:
            if (label := _label(definition["label"].decode())) not in self._used_labels:
                yield TextEdit(*definition.span())
            elif definition["title"]:
                yield TextEdit(*definition.span("title"))
            self._used_labels.discard(label)

    def _hidden_in_text(self) -> Iterator[TextEdit]:
        in_text = bytearray(len(self._source))
        for start, end, _ in self._spans:
            in_text[start:end] = b"\1" * (end - start)
        for formula in _FORMULA.finditer(self._source):
            commands = _HIDES_IN_FORMULA.finditer(self._source, *formula.span())
            if any(in_text[command.end() - 1] for command in commands):
                yield TextEdit(*formula.span())
        for formula in _DISPLAYED_FORMULA.finditer(self._source):
            yield from (comment for comment in self._formula_comments(*formula.span()) if in_text[comment.start])
        yield from github_parser.missed_in_text(self._source, in_text)
        # Entities become characters for `without_invisible` to remove, unless an emoji or a script needs them all.
        entities = [entity for entity in _ENTITY.finditer(self._source) if in_text[entity.start()]]
        invisible = [entity for entity in entities if not without_invisible(_character(entity).decode())]
        if invisible and without_invisible(decoded := _ENTITY.sub(_character, self._source).decode()) != decoded:
            yield from (TextEdit(*entity.span(), _character(entity)) for entity in invisible)


def as_title(line: str) -> str:
    """A title that is put before a body must not open a block, such as code, and so change what the body hides."""
    first = next(_PARSER.events(line.encode(errors="replace").decode()), None)
    return line if first == {"Start": "Paragraph"} or not line.strip() else f"Title: {line}"


def _character(entity: re.Match[bytes]) -> bytes:
    # `unescape` gives nothing for a control character.
    return html.unescape(entity[0].decode()).encode() or b"\0"


def _unpacked(event: Any) -> tuple[str, Any]:
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


def _label(text: str) -> str:
    return " ".join(text.split()).casefold()
