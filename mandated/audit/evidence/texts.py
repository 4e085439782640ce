"""The texts of a pack. Each is compared with its event's digest before it is used."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Final, NamedTuple

import msgspec

from eventlog import codec
from eventlog.batches import batches
from eventlog.inspection import redacted_text_ids
from eventlog.store import Log, LoggedEvent
from eventlog.texts import REDACTED, Text
from mandated.audit.verify.chain_check import altered_text, missing_text, text_digest

_AT_ONCE: Final = 25
"""A text may have megabytes."""


class TextUse(NamedTuple):
    position: int
    text: Text


class TextLine(msgspec.Struct, forbid_unknown_fields=True):
    """A line of `texts.jsonl`. A redacted text has no salt and no words."""

    id: Annotated[int, msgspec.Meta(gt=0, le=2**62)]
    event: int
    salt: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")] | None
    text: str | None


def uses_in(logged: LoggedEvent) -> list[TextUse]:
    return [TextUse(logged.position, text) for text in codec.texts_in(logged.event)]


class CheckedTexts:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._erased = redacted_text_ids(log)

    def read(self, uses: Iterable[TextUse]) -> Iterator[TextLine]:
        for some in batches(uses, _AT_ONCE):
            stored = self._log.salted_texts({text.id for _, text in some})
            for position, text in some:
                if text.id in self._erased:
                    yield TextLine(text.id, position, None, None)
                    continue
                if text.id not in stored:
                    raise missing_text(position, text.id)
                salt, body = stored[text.id]
                if text_digest(salt, body) != text.digest:
                    raise altered_text(position, text.id)
                yield TextLine(text.id, position, salt.hex(), body.decode(errors="replace"))

    def excerpts(self, uses: Iterable[TextUse], characters: int) -> dict[int, str]:
        return {line.id: _excerpt(line, characters) for line in self.read(uses)}


def _excerpt(line: TextLine, characters: int) -> str:
    if line.text is None:
        return REDACTED
    rest = f"… [the whole text is number {line.id} in texts.jsonl]"
    return line.text if len(line.text) <= characters else line.text[:characters] + rest
