"""Transcripts and diffs are redacted line by line: the text is erased, and a copy keeps the lines that do not quote."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import accumulate
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.agent_actions import ToolCall, decoded_lines
from eventlog.store import Log, LoggedEvent
from eventlog.texts import REDACTED, Text
from mandated.audit.redaction.quoting import Quotations
from mandated.engine.state import State

_FIELDS: Final = ("lines", "tool_calls", "hosts", "diff")


class SearchedText(NamedTuple):
    id: int
    record: LoggedEvent
    quoting: frozenset[int]
    """The indexes of the lines that quote."""
    rest: str
    """The other lines."""


def search_records(log: Log, subject: str, quotations: Quotations, searched: Container[int]) -> Iterator[SearchedText]:
    """Searches the texts that are new. A quotation may begin in one text and go on in the next."""
    records = sorted(log.about(subject), key=lambda each: getattr(each.event, "part", 0))
    for field in _FIELDS:
        owners = {text.id: each for each in records if (text := getattr(each.event, field, None))}
        first_new = next((index for index, id in enumerate(owners) if id not in searched), None)
        if first_new is None:
            continue
        wanted = list(owners)[max(0, first_new - 1) :]
        bodies = log.texts(wanted)
        texts = [(id, bodies[id].split("\n")) for id in wanted if id in bodies]
        starts = [0, *accumulate(len(lines) for _, lines in texts)]
        quoting = defaultdict(set)
        for number in quotations.lines_with_any([line for _, lines in texts for line in lines]):
            index = bisect_right(starts, number) - 1
            quoting[index].add(number - starts[index])
        for index, (id, lines) in enumerate(texts):
            rest = "\n".join(line for number, line in enumerate(lines) if number not in quoting[index])
            yield SearchedText(id, owners[id], frozenset(quoting[index]), rest)


def clean_copy(
    state: State, record: LoggedEvent, erased: Mapping[int, str], quoting: Mapping[int, frozenset[int]]
) -> events.Event | None:
    """`erased` has the texts that are about to be erased. None if the record has none of them."""
    changes: dict[str, Any] = {}
    for field in _FIELDS:
        text: Text | None = getattr(record.event, field, None)
        if text and text.id in erased and text.id in quoting:
            lines = erased[text.id].split("\n")
            for number in quoting[text.id]:
                lines[number] = _without_words(lines[number]) if field == "tool_calls" else REDACTED
            changes[field] = state.keep("\n".join(lines))
    if changes and isinstance(record.event, events.TranscriptRecorded):
        changes["written_at"] = record.event.written_at or record.at
    return replace(record.event, is_copy=True, **changes) if changes else None


def _without_words(line: str) -> str:
    """That a call was made, and how it ended, quotes nobody."""
    for call in decoded_lines([line], ToolCall):
        bare = ToolCall(number=call.number, kind=call.kind, title=REDACTED, result=call.result)
        return msgspec.json.encode(bare).decode()
    return REDACTED
