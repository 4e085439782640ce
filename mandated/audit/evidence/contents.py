"""The files of a pack that follow from its events. `evidence` writes them, and `verify` compares them."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby
from typing import Final

from jinja2 import Environment, PackageLoader, StrictUndefined

from eventlog import codec
from eventlog.batches import batches
from eventlog.vocabulary import Flag
from mandated.audit.evidence.manifest import TEXTS, Manifest
from mandated.audit.evidence.settings import SETTING_FIELDS, SETTINGS_TABLES, settings_history
from mandated.audit.evidence.texts import CheckedTexts, TextUse
from mandated.audit.evidence.work import TicketWork, tool_use, work_behind
from mandated.queries.changes import ChangeRow, change_row
from mandated.queries.printable import counted, printable, short_time
from mandated.queries.spreadsheet import csv_lines
from projections.queries.changes import changes
from projections.queries.lists import Window
from projections.records import Change
from projections.snapshot import Snapshot

COMPUTED_FILES: Final = ("changes.csv", *(f"{table}.csv" for table in SETTINGS_TABLES), TEXTS, "report.html")
# Not the columns of `changes --csv`, which may gain one without a new format.
_CHANGE_FIELDS: Final = (
    *("ticket", "place", "pull_request", "url", "merged_at", "merged_by", "merge_commit", "head", "requester"),
    *("directed_by", "policy", "executor", "agent", "model", "reviews", "approvals", "flags"),
    *("tickets", "request", "foreign_commits", "left_behind"),
)
_CHANGES_AT_ONCE: Final = 50
_EXCERPT_CHARACTERS: Final = 2_000

_TEMPLATES: Final = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters.update(time=short_time, counted=counted)


class PackContents:
    """Reads the merges again for each file, so that memory does not grow with their number."""

    def __init__(self, state: Snapshot, manifest: Manifest) -> None:
        self._state, self._manifest = state, manifest
        self._texts = CheckedTexts(state.log)
        self._settings = settings_history(state.log, manifest.period, self._texts)
        self.changes = self.flagged = self.texts = self.redacted = 0
        self._flags: Counter[Flag] = Counter()
        for change in self._changes():
            self.changes += 1
            self.flagged += change.flagged
            self._flags.update(change.recorded.flags)

    def files(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        tables = [csv_lines(_CHANGE_FIELDS, self._rows())]
        tables += [csv_lines(SETTING_FIELDS, rows) for rows in self._settings.tables.values()]
        return zip(COMPUTED_FILES, [*tables, self._text_lines(), self._report()], strict=True)

    def _changes(self) -> Iterator[Change]:
        return changes(self._state, Window(), self._manifest.period.span, flagged=False)

    def _rows(self) -> Iterator[ChangeRow]:
        return map(change_row, self._changes())

    def _batches(self) -> Iterator[tuple[list[Change], list[list[TicketWork]]]]:
        for some in batches(self._changes(), _CHANGES_AT_ONCE):
            yield some, work_behind(self._state.log, some)

    def _text_lines(self) -> Iterator[bytes]:
        for line in self._texts.read(self._text_uses()):
            self.texts += line.text is not None
            self.redacted += line.text is None
            yield codec.encode(line) + b"\n"

    def _text_uses(self) -> Iterator[TextUse]:
        seen: set[int] = set()
        work = (each for _, batch in self._batches() for each in chain.from_iterable(batch))
        for use in chain(chain.from_iterable(each.texts() for each in work), self._settings.texts):
            if use.text.id not in seen:
                seen.add(use.text.id)
                yield use

    def _details(self) -> Iterator[tuple[ChangeRow, list[TicketWork], dict[int, str]]]:
        for some, batch in self._batches():
            work = list(chain.from_iterable(batch))
            shown = [use for each in work for use in (each.request, each.summary, *(files for _, files in each.pushes))]
            excerpts = self._texts.excerpts(filter(None, shown), _EXCERPT_CHARACTERS)
            for change, its_work in zip(some, batch, strict=True):
                yield change_row(change), its_work, excerpts

    def _report(self) -> Iterator[bytes]:
        first = self._state.log.page(0, 1)
        pieces = _TEMPLATES.get_template("report.html").generate(
            pack=self._manifest,
            log_began=first[0][3] if first else None,
            count=self.changes,
            flagged=self.flagged,
            flags=self._flags,
            rows=self._rows(),
            details=self._details(),
            history=self._settings,
            tool_use=partial(tool_use, texts=self._texts),
            by_event=lambda rows: [list(some) for _, some in groupby(rows, lambda row: row.event)],
        )
        for some in batches(pieces, 1_000):
            yield "".join(some).encode()
