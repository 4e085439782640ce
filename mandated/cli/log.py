"""`log` and `export`."""

from contextlib import nullcontext
from typing import Annotated, Any, Final

import msgspec
from cyclopts import Parameter

from eventlog.store import StoredEvent
from mandated.cli.options import AlwaysJson, AsJson, Everything, Home, Limit, filter_options
from mandated.cli.reading import ListPrinter
from mandated.cli.table import Column
from mandated.cli.terminal import print_json_lines, progress_bar
from mandated.queries.answers import Json
from mandated.queries.events import EventFilter, event_view, list_events
from mandated.queries.printable import short_hash, short_time
from mandated.queries.progress import unseen

_COLUMNS: Final = (
    Column("Position", lambda row: str(row["position"]), "bold"),
    Column("At (UTC)", lambda row: short_time(row["at"]), "dim"),
    Column("Type", lambda row: row["type"]),
    Column("Subject", lambda row: row["subject"]),
    Column("Data", lambda row: row["gist"], elastic=True),
)


@filter_options(EventFilter)
def log(
    *, wanted: EventFilter, limit: Limit = None, everything: Everything = False, as_json: AsJson = False, home: Home
) -> None:
    listing = ListPrinter(as_json=as_json, limit=limit, everything=everything or bool(wanted.first and wanted.last))
    with home.log() as events:
        rows = list_events(events, wanted, listing.limit)
        listing.print(map(event_view if as_json else _table_row, rows), _COLUMNS, "No events.")


def _table_row(row: StoredEvent) -> Json:
    position, type, _, at, data, _, subject = row
    try:
        fields = msgspec.json.decode(data, type=dict[str, Any])
        gist = " ".join(f"{name}={_brief(value)}" for name, value in fields.items() if value != subject)
    except (msgspec.DecodeError, UnicodeDecodeError):
        gist = "unreadable; run `mandated verify`"
    return {"position": position, "at": at, "type": type, "subject": subject, "gist": gist}


def _brief(value: Any) -> str:
    match value:
        case {"id": id, "digest": _}:
            return f"<text {id}>"
        case dict():
            return "{" + " ".join(f"{name}={_brief(each)}" for name, each in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_brief, value)) + "]"
        case str():
            return short_hash(value) if len(value) == 64 and value.isalnum() else value
    return msgspec.json.encode(value).decode()


def export(
    *,
    texts: Annotated[bool, Parameter(help="Include what people and models wrote.")] = False,
    ticket: Annotated[str | None, Parameter(help="Only this Ticket's events, texts and policies, signed.")] = None,
    as_json: AlwaysJson = False,
    home: Home,
) -> None:
    from mandated.home.signing import open_export

    bar = progress_bar("Exporting") if ticket is None else nullcontext(unseen)
    with bar as advance, open_export(home, ticket, with_texts=texts, progress=advance) as (_, lines):
        print_json_lines(lines)
