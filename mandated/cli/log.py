"""`log` and `export`."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Final

import msgspec
from cyclopts import Parameter, validators

from eventlog.store import StoredEvent
from mandated.cli.options import AsJson, Everything, Home, Limit, Since, Until, optional_time
from mandated.cli.terminal import Column, print_json_lines, progress_bar, short_hash, short_time
from mandated.cli.viewing import Listing
from mandated.engine.commands import ticket_named
from mandated.queries.event_list import EventFilter, list_events
from mandated.queries.shapes import Json, event_json

_POSITIVE: Final = validators.Number(gt=0)
_COLUMNS: Final = (
    Column("Position", lambda row: str(row["position"]), "bold"),
    Column("At (UTC)", lambda row: short_time(row["at"]), "dim"),
    Column("Type", lambda row: row["type"]),
    Column("Subject", lambda row: row["subject"]),
    Column("Data", lambda row: row["gist"], elastic=True),
)


def log(
    *,
    type: Annotated[tuple[str, ...], Parameter(help="Such as decision.made, or a family: ticket. Repeatable.")] = (),
    subject: Annotated[str | None, Parameter(help="A Ticket, a Trigger's key, or a family such as policy.")] = None,
    first: Annotated[int | None, Parameter(name="--from", help="From this position on.", validator=_POSITIVE)] = None,
    last: Annotated[int | None, Parameter(name="--to", help="Through this position.", validator=_POSITIVE)] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    listing = Listing(as_json=as_json, limit=limit, everything=everything or bool(first and last))
    wanted = EventFilter(
        types=type,
        subject=subject,
        first=first,
        last=last,
        since=optional_time(since),
        until=optional_time(until),
        limit=listing.limit,
    )
    with home.log() as events:
        listing.print(map(event_json if as_json else _table_row, list_events(events, wanted)), _COLUMNS, "No events.")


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
    as_json: Annotated[bool, Parameter(name="--json", show=False)] = False,
    home: Home,
) -> None:
    from mandated.audit.verify.exports import export_log, export_ticket
    from mandated.home.signing import signing_key
    from mandated.service.writer import wall_clock

    if ticket is not None:
        with home.snapshot() as state:
            print_json_lines(export_ticket(state.log, ticket_named(state, ticket).id, signing_key(home), wall_clock()))
        return
    with home.log() as events:
        print_json_lines(_with_progress(export_log(events, with_texts=texts), events.head().position))


def _with_progress(lines: Iterable[Json], total: int) -> Iterator[Json]:
    with progress_bar("Exporting") as advance:
        for line in lines:
            if line["position"] % 5_000 == 0:
                advance(line["position"], total)
            yield line
