"""Lists with a form of filters, newest first, at a cost that does not grow with the log."""

from typing import Any, Final, NamedTuple

import msgspec

from eventlog.untrusted import BadInput
from mandated.queries.filters import TIME_FIELDS, F, Filter, ListQuery, RowCount, fields_of, parse_end
from mandated.web.arguments import PageEnd
from projections.snapshot import Snapshot

_ROWS: Final = 50


class Page(NamedTuple):
    rows: list[Any]
    older: int | None
    """The `before` of the next page."""
    cut_short: bool
    """The search gave up before the page was full."""
    total: RowCount


def paged(
    state: Snapshot,
    query: ListQuery[F, Any],
    wanted: F,
    before: int | None,
    *,
    whole: bool = False,
    size: int | None = None,
) -> Page:
    """Without an index for the filter, only a stretch of rows is searched. The next page continues from there."""
    reach, size = query.reach(state, wanted), size or _ROWS
    if whole:
        reach = reach._replace(stretch=None)
    window, count = reach.window(size + 1, before), query.count(state, wanted, reach)
    nothing_here = count.rows == 0 and (count.exact or before is None)
    rows = [] if nothing_here else list(query.find(state, wanted, window))[::-1]
    if len(rows) > size:
        return Page(rows[:size], query.place(state, rows[size - 1]), False, count)
    finished = reach.ends_in(window) or count == (len(rows), True)
    return Page(rows, None if finished else (window.after or 0) + 1, not finished, count)


def form_of(kind: type[Filter]) -> Any:
    """Arguments that take any text for each filter, so that the page can show a mistake beside what was typed."""
    fields = [
        (field.name, tuple[str, ...], ()) if field.default == () else (field.name, str | None, None)
        for field in fields_of(kind)
    ]
    return msgspec.defstruct(f"{kind.__name__}Form", fields, bases=(PageEnd,), frozen=True)


def filter_values(form: PageEnd) -> dict[str, Any]:
    """As the API takes them. In a form, a day or a month under "until" is included."""
    values = {name: value for name, value in msgspec.structs.asdict(form).items() if value and name != "before"}
    if ":" not in values.get("thread", ":"):
        raise BadInput("a Thread's name starts with its Source's, as in `inbox:12`")
    return values | {name: parse_end(values[name]) for name in TIME_FIELDS if "until" in name and name in values}


def read_form(kind: type[F], form: PageEnd) -> F:
    try:
        return msgspec.convert(filter_values(form), kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(str(error).replace("`$.", "`")) from None


def search(state: Snapshot, query: ListQuery[Any, Any], form: PageEnd, *, whole: bool) -> dict[str, Any]:
    """What the template of a list needs."""
    values: dict[str, Any] = {"fields": list(fields_of(query.filter)), "whole": whole, "problem": None}
    try:
        wanted = read_form(query.filter, form)
    except BadInput as error:
        return values | {"found": None, "problem": str(error)}
    return values | {"found": paged(state, query, wanted, form.before, whole=whole), "filters": filter_values(form)}
