"""Tables with one line for each row. In a pipe they need no rich, which is slow to import and slow for long lists."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple

from eventlog.batches import batches
from mandated.cli.terminal import Styled, console, screen_width
from mandated.queries.printable import one_line

_MOST_ROWS: Final = 5_000
_GAP: Final = "  "
_NARROWEST_TEXT: Final = 12
_TITLE_STYLE: Final = "not dim bold"


class Column(NamedTuple):
    title: str
    cell: Callable[[Any], str | Styled | None]
    style: str = ""
    elastic: bool = False
    """It takes the remaining width, and its text is truncated to fit."""


class _Filled(NamedTuple):
    """A column with its cells, of which the first is its title."""

    column: Column
    cells: list[str | Styled]
    width: int


def show_table(columns: Sequence[Column], rows: Iterable[Any]) -> int:
    """Returns the number of rows. A long list is several tables, so that it need not fit into memory."""
    shown = 0
    for part in batches(rows, _MOST_ROWS):
        _show_part(columns, part)
        shown += len(part)
    return shown


def _show_part(columns: Sequence[Column], rows: Sequence[Any]) -> None:
    filled, screen = [_fill(column, rows) for column in columns], screen_width()
    left = screen - sum(each.width + len(_GAP) for each in filled if not each.column.elastic)
    # A truncated id is useless, so on a narrow terminal the free text is dropped and the other columns wrap.
    kept = [
        each._replace(width=min(each.width, left)) if each.column.elastic else each
        for each in filled
        if not each.column.elastic or left >= _NARROWEST_TEXT
    ]
    if sum(each.width + len(_GAP) for each in kept) - len(_GAP) > screen:
        _show_wrapped(kept)
        return
    texts = [[_fitted(str(cell), each.width) for cell in each.cells] for each in kept]
    if sys.stdout.isatty():
        texts = [_coloured(each, fitted) for each, fitted in zip(kept, texts, strict=True)]
    print("\n".join(_GAP.join(line).rstrip() for line in zip(*texts, strict=True)))


def _fill(column: Column, rows: Sequence[Any]) -> _Filled:
    cells: list[str | Styled] = [Styled(column.title, _TITLE_STYLE)]
    cells += (cell if isinstance(cell, Styled) else one_line(cell or "") for cell in map(column.cell, rows))
    return _Filled(column, cells, max(map(_width, map(str, cells))))


def _width(text: str) -> int:
    if text.removesuffix("…").isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fitted(text: str, width: int) -> str:
    if (spare := width - _width(text)) >= 0:
        return text + " " * spare
    if (start := text[:width]).isascii():
        return start[:-1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _coloured(filled: _Filled, texts: list[str]) -> list[str]:
    names = [cell.style if isinstance(cell, Styled) else "" for cell in filled.cells]
    codes = {name: _codes_around(f"{filled.column.style} {name}".strip()) for name in set(names)}
    return [text.join(codes[name]) for text, name in zip(texts, names, strict=True)]


def _codes_around(style: str) -> list[str]:
    """What this terminal gets before and after a text in that style."""
    with (screen := console()).capture() as captured:
        screen.print("|", style=style or None, end="")
    return captured.get().split("|")


def _show_wrapped(filled: Sequence[_Filled]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    for each in filled:
        table.add_column(each.column.title, style=each.column.style, overflow="fold")
    for row in zip(*(each.cells[1:] for each in filled), strict=True):
        table.add_row(*row)
    console().print(table)
