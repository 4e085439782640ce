"""How the answer of `why` is laid out for a person."""

from typing import Final

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from mandated.audit.why.answer import Explanation
from mandated.audit.why.narration import StoryEntry
from mandated.cli.terminal import console, joined, styled

_WIDEST: Final = 120
_QUOTED_LINES: Final = 8
_QUOTED_CHARACTERS: Final = 700
_FIRST_ENTRIES: Final = 40
_LAST_ENTRIES: Final = 60
_TOPICS: Final = {
    **dict.fromkeys(("Gate", "Decision", "Mandate", "Revalidation"), "bold cyan"),
    **dict.fromkeys(("Policy", "Redaction", "Refusal", "Budget"), "yellow"),
    **dict.fromkeys(("Trigger", "Ticket", "Report"), "bold"),
}


def show_story(told: Explanation, *, full: bool) -> None:
    parts: list[RenderableType] = [styled(told.remark, "yellow")] if told.remark else []
    parts += [styled(told.answer, "bold"), "", _story(told.story, full=full)]
    if told.would_admit:
        any_one = " Any one of these:" if len(told.would_admit) > 1 else ""
        parts += ["", styled(f"The smallest change to the policy that would have let it through.{any_one}", "bold")]
    for option in told.would_admit:
        parts += ["", Padding.indent(styled(option.text), 2), Padding.indent(styled(option.toml, "green"), 6)]
    if told.hints:
        parts += ["", *map(styled, told.hints)]
    screen = console()
    for line in screen.render_lines(Group(*parts), screen.options.update(width=min(screen.width, _WIDEST)), pad=False):
        screen.print(_trimmed(line), soft_wrap=True)


def _trimmed(line: list[Segment]) -> Text:
    """Tables pad their cells with spaces, which would be copied along with a line."""
    text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
    text.rstrip()
    return text


def _story(entries: list[StoryEntry], *, full: bool) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Event", justify="right", style="dim", no_wrap=True)
    table.add_column("UTC", style="dim", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    left_out = 0 if full else max(0, len(entries) - _FIRST_ENTRIES - _LAST_ENTRIES)
    position, day, time = 0, "", ""
    for number, entry in enumerate(entries):
        if _FIRST_ENTRIES <= number < _FIRST_ENTRIES + left_out:
            if number == _FIRST_ENTRIES:
                table.add_row("", "", "", styled(f"[{left_out:,} more entries; --full shows them]", "dim"))
            continue
        if day != (day := entry.at[:10]):
            table.add_row("", styled(day, "underline"))
            time = ""
        told: list[RenderableType] = [styled(entry.text)]
        if entry.quote:
            told.append(_Quote(entry.quote, full=full))
        table.add_row(
            str(entry.position) if position != (position := entry.position) else "",
            styled(entry.at[11:19] if time != (time := entry.at[11:19]) else ""),
            styled(entry.topic, _TOPICS.get(entry.topic, "")),
            Group(*told),
        )
    return table


class _Quote:
    """Every line has a bar before it, so that no outside text can be mistaken for the program's own words."""

    def __init__(self, text: str, *, full: bool) -> None:
        whole = text.strip()
        self._shown = whole if full else "\n".join(whole[:_QUOTED_CHARACTERS].split("\n")[:_QUOTED_LINES])
        self._left_out = len(whole) - len(self._shown)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in joined(styled(self._shown, "italic")).wrap(console, max(options.max_width - 2, 2), overflow="fold"):
            yield Text.assemble(("│ ", "dim"), line)
        if self._left_out:
            yield styled(f"[{self._left_out:,} more characters; --full shows them]", "dim")
