"""All output goes through here, so that untrusted text cannot send control codes to a terminal."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, TextIO

import msgspec

from mandated.queries.printable import printable
from mandated.queries.progress import Progress, unseen

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

_UNSAFE_IN_JSON: Final = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xd8\x9c|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_PIPE_WIDTH: Final = 200

_STYLES: Final = {
    **dict.fromkeys(("accept", "completed", "merged", "sent", "ok", "right", "approved"), "green"),
    **dict.fromkeys(("working", "queued", "awaiting_review", "waiting", "observed"), "cyan"),
    **dict.fromkeys(("awaiting_answer", "blocked", "over_budget", "unavailable", "warning"), "yellow"),
    **dict.fromkeys(("awaiting_approval", "rejected"), "yellow"),
    **dict.fromkeys(("stop", "stopped", "failed", "undelivered", "problem", "wrong"), "red"),
    **dict.fromkeys(("ignore", "idle", "withdrawn", "dropped", "closed"), "dim"),
}


class UsageError(Exception):
    """The options do not go together."""


def print_json(*values: Any) -> None:
    with ignore_broken_pipe(sys.stdout):
        print_json_lines(values)


def print_json_lines(values: Iterable[Any]) -> None:
    sys.stdout.flush()
    encode, write = msgspec.json.Encoder().encode, sys.stdout.buffer.write
    for value in values:
        write(_escaped(encode(value)) + b"\n")


def print_json_pieces(pieces: Iterable[bytes]) -> None:
    """One value, which is too long to be encoded at once."""
    with ignore_broken_pipe(sys.stdout):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(map(_escaped, pieces))
        sys.stdout.buffer.write(b"\n")


def _escaped(json: bytes) -> bytes:
    if json.isascii() and b"\x7f" not in json:
        return json
    return _UNSAFE_IN_JSON.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), json)


def say(text: str = "", style: str = "") -> None:
    """Only a terminal gets the style, and its lines broken between words. That takes rich, which is slow to import."""
    if style and sys.stdout.isatty():
        show(styled(text, style))
        return
    with ignore_broken_pipe(sys.stdout):
        print(printable(text))


def print_result(result: Any, as_json: bool, *lines: str) -> None:
    """The result as JSON, or the lines for a person."""
    if as_json:
        print_json(result)
    else:
        say("\n".join(lines))


def warn(text: str) -> None:
    with ignore_broken_pipe(sys.stderr):
        print(printable(text), file=sys.stderr)


@contextmanager
def ignore_broken_pipe(stream: TextIO) -> Iterator[None]:
    """If the reader closes the pipe, as `head` does, the work continues and the rest of the output is discarded."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(text: str) -> None:
    warn(f"mandated: {text}")


def console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(width=width, markup=False, highlight=False, emoji=False)


def screen_width() -> int:
    return console().width if sys.stdout.isatty() else _PIPE_WIDTH


class Styled(msgspec.Struct, frozen=True):
    """Printable text with a style. Rich can render it, but making one does not import rich."""

    text: str
    style: str

    def __str__(self) -> str:
        return self.text

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text(self.text, style=self.style)


def styled(text: str, style: str = "") -> Styled:
    return Styled(printable(text), style)


def joined(*parts: Styled) -> "Text":
    from rich.text import Text

    return Text.assemble(*((part.text, part.style) for part in parts))


def status_word(word: str, shown: str | None = None) -> Styled:
    """A phase, outcome or state, in its colour."""
    return styled(shown or word, _STYLES.get(word, ""))


def show(*parts: "RenderableType") -> None:
    for part in parts:
        console().print(styled(part) if isinstance(part, str) else part)


def show_fields(fields: Iterable[tuple[str, str | Styled | None]]) -> None:
    """Names and values in two columns. Empty values are left out."""
    given = [(name, value) for name, value in fields if value]
    width = max((len(name) for name, _ in given), default=0)
    lines = [f"{name:{width}}  {value}" for name, value in given]
    if not sys.stdout.isatty() and all(line.isprintable() and len(line) <= _PIPE_WIDTH for line in lines):
        for line in lines:
            say(line)
        return
    from rich.table import Table

    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in given:
        grid.add_row(styled(name, "dim"), styled(value) if isinstance(value, str) else value)
    show(grid)


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Yields a function to call with the amount done and the total. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield unseen
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
