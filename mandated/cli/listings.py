"""`tickets`, `decisions`, `triggers` and `replies`."""

import sys
from typing import Annotated, Final

from cyclopts import Parameter, validators

from eventlog.vocabulary import DecisionOutcome, DecisionReason, Label, Phase, ReplyPurpose, ReplyState, TicketOutcome
from mandated.cli.options import (
    AsJson,
    At,
    Everything,
    Home,
    Limit,
    PolicyHash,
    Sender,
    Since,
    SourceName,
    ThreadKey,
    Until,
    optional_time,
)
from mandated.cli.terminal import Column, UsageError, short_time, status_word
from mandated.cli.viewing import Listing, snapshot
from mandated.queries import listings
from mandated.queries.shapes import Json
from mandated.queries.spreadsheet import DECISION_FIELDS, csv_lines

TICKET_COLUMNS: Final = (
    Column("Ticket", lambda row: row["id"], "bold"),
    Column("Accepted (UTC)", lambda row: short_time(row["accepted_at"]), "dim"),
    Column(
        "Phase", lambda row: status_word(row["outcome"] or row["phase"], row["outcome"] and f"ended: {row['outcome']}")
    ),
    Column("Thread", lambda row: row["thread"]),
    Column("For", lambda row: row["mandate"]["sender"]),
    Column("Request", lambda row: row["summary"], elastic=True),
)
DECISION_COLUMNS: Final = (
    Column("Decision", lambda row: row["id"], "bold"),
    Column("At (UTC)", lambda row: short_time(row["at"]), "dim"),
    Column("Outcome", lambda row: status_word("observed" if row["would_accept"] else row["outcome"], _outcome(row))),
    Column("Trigger", lambda row: row["trigger"]),
    Column("Sender", lambda row: row["sender"]),
    Column("Text", lambda row: row["text"], elastic=True),
)
_TRIGGER_COLUMNS: Final = (
    Column("Trigger", lambda row: row["key"], "bold"),
    Column("Sent (UTC)", lambda row: short_time(row["at"]), "dim"),
    Column("Thread", lambda row: row["thread"]),
    Column(
        "Sender",
        lambda row: (row["sender"] or "") + ("" if row["sender_kind"] == "person" else f" ({row['sender_kind']})"),
    ),
    Column("Text", lambda row: row["text"], elastic=True),
)
_REPLY_COLUMNS: Final = (
    Column("Reply", lambda row: str(row["id"]), "bold"),
    Column("Ticket", lambda row: row["ticket"]),
    Column("Queued (UTC)", lambda row: short_time(row["at"]), "dim"),
    Column("Thread", lambda row: row["thread"]),
    Column("Purpose", lambda row: row["purpose"]),
    Column("State", lambda row: status_word(row["state"])),
    Column("Text", lambda row: row["text"], elastic=True),
)


def _outcome(row: Json) -> str:
    if row["would_accept"]:
        return " ".join(["would accept", *(f"[{rule}]" for rule in row["rules"])])
    return f"{row['outcome']} {row['reason'] or ', '.join(row['tickets'])}{' (dismissed)' if row['dismissed'] else ''}"


def tickets(
    *,
    phase: Annotated[tuple[Phase, ...], Parameter(help="In this phase. May be repeated.")] = (),
    outcome: Annotated[TicketOutcome | None, Parameter(help="Ended this way.")] = None,
    live: Annotated[bool, Parameter(help="Not ended.")] = False,
    requester_removed: Annotated[bool, Parameter(help="Whose sender the policy would no longer let in.")] = False,
    source: SourceName = None,
    thread: ThreadKey = None,
    sender: Sender = None,
    policy: PolicyHash = None,
    since: Since = None,
    until: Until = None,
    at: At = None,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    listing = Listing(as_json=as_json, limit=limit, everything=everything)
    wanted = listings.TicketFilter(
        phases=phase,
        outcome=outcome,
        live=live,
        requester_removed=requester_removed,
        source=source,
        thread=thread,
        sender=sender,
        policy=policy,
        since=optional_time(since),
        until=optional_time(until),
        limit=listing.limit,
    )
    with snapshot(home, at) as state:
        listing.print(listings.tickets(state, wanted), TICKET_COLUMNS, "No Tickets.")


def decisions(
    *,
    would_accept: Annotated[bool, Parameter(help="Those that were only observed.")] = False,
    unmatched: Annotated[bool, Parameter(help="Those that met the rules and passed none.")] = False,
    outcome: Annotated[DecisionOutcome | None, Parameter(help="With this outcome.")] = None,
    reason: Annotated[DecisionReason | None, Parameter(help="With this reason.", show_choices=False)] = None,
    rule: Annotated[str | None, Parameter(help="That matched this rule.")] = None,
    label: Annotated[Label | None, Parameter(help="With this label.")] = None,
    labelled: Annotated[bool | None, Parameter(negative="--unlabelled", help="With, or without, a label.")] = None,
    backfilled: Annotated[bool | None, Parameter(negative="--live", help="Of history, or of live traffic.")] = None,
    source: SourceName = None,
    thread: ThreadKey = None,
    sender: Sender = None,
    policy: PolicyHash = None,
    since: Since = None,
    until: Until = None,
    at: At = None,
    sample: Annotated[
        int | None, Parameter(help="Draw that many at random.", validator=validators.Number(gt=0))
    ] = None,
    seed: Annotated[int, Parameter(help="The same seed draws the same sample.")] = 0,
    limit: Limit = None,
    everything: Everything = False,
    as_csv: Annotated[bool, Parameter(name="--csv", help="Print CSV for a spreadsheet.")] = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    if as_csv and as_json:
        raise UsageError("choose --csv or --json, not both")
    listing = Listing(as_json=as_json, limit=limit, everything=everything or as_csv or sample is not None)
    wanted = listings.DecisionFilter(
        would_accept=would_accept,
        unmatched=unmatched,
        outcome=outcome,
        reason=reason,
        rule=rule,
        label=label,
        labelled=labelled,
        backfilled=backfilled,
        source=source,
        thread=thread,
        sender=sender,
        policy=policy,
        since=optional_time(since),
        until=optional_time(until),
        limit=listing.limit,
    )
    with snapshot(home, at) as state:
        rows = listings.decisions(state, wanted)
        if sample:
            rows = listings.sampled(rows, sample, seed)
        if as_csv:
            sys.stdout.buffer.writelines(csv_lines(DECISION_FIELDS, rows))
        else:
            listing.print(rows, DECISION_COLUMNS, "No Decisions.")


def triggers(
    *,
    waiting: Annotated[bool, Parameter(help="Those that wait for an Eval.")] = False,
    source: SourceName = None,
    thread: ThreadKey = None,
    sender: Sender = None,
    since: Since = None,
    until: Until = None,
    at: At = None,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    listing = Listing(as_json=as_json, limit=limit, everything=everything)
    wanted = listings.TriggerFilter(
        waiting=waiting,
        source=source,
        thread=thread,
        sender=sender,
        since=optional_time(since),
        until=optional_time(until),
        limit=listing.limit,
    )
    with snapshot(home, at) as state:
        listing.print(listings.triggers(state, wanted), _TRIGGER_COLUMNS, "No Triggers.")


def replies(
    *,
    ticket: Annotated[str | None, Parameter(help="Of this Ticket.")] = None,
    state: Annotated[ReplyState | None, Parameter(help="In this state.")] = None,
    purpose: Annotated[ReplyPurpose | None, Parameter(help="With this purpose.")] = None,
    thread: ThreadKey = None,
    since: Since = None,
    until: Until = None,
    at: At = None,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    listing = Listing(as_json=as_json, limit=limit, everything=everything)
    wanted = listings.ReplyFilter(
        ticket=ticket,
        state=state,
        purpose=purpose,
        thread=thread,
        since=optional_time(since),
        until=optional_time(until),
        limit=listing.limit,
    )
    with snapshot(home, at) as projections:
        listing.print(listings.replies(projections, wanted), _REPLY_COLUMNS, "No replies.")
