"""`ticket ID`."""

from typing import Final

from eventlog.vocabulary import DEFAULT_EXECUTOR
from mandated.cli.options import AsJson, At, Home, TicketId
from mandated.cli.reading import snapshot
from mandated.cli.table import Column, show_table
from mandated.cli.terminal import joined, print_json, show, show_fields, status_word, styled
from mandated.engine.commands import ticket_named
from mandated.home.config import executor_table
from mandated.queries.answers import as_dict
from mandated.queries.printable import counted, one_line, short_hash, short_time
from mandated.queries.ticket import TicketDetail, ticket_detail

_ROWS: Final = 20
_SECTIONS: Final = {
    "inputs": (
        Column("Input", lambda row: row.trigger or row.reason or row.kind),
        Column("From", lambda row: row.sender),
        Column("As", lambda row: "owned" if row.owned else "context"),
        Column("Delivered", lambda row: "yes" if row.delivered else "no"),
        Column("Text", lambda row: row.text, elastic=True),
    ),
    "turns": (
        Column("Turn", lambda row: str(row.turn)),
        Column("Executor", lambda row: row.executor),
        Column("Configuration", lambda row: row.configuration and short_hash(row.configuration), "dim"),
        Column("Sandbox", lambda row: row.sandbox),
        Column("Agent", lambda row: " ".join(filter(None, (row.agent, row.agent_version)))),
        Column("Model", lambda row: row.model, elastic=True),
    ),
    "reports": (
        Column("Report", lambda row: status_word(row.status, row.status + " (by the host)" * row.by_host)),
        Column("At (UTC)", lambda row: short_time(row.at), "dim"),
        Column("Assignment", lambda row: row.assignment),
        Column("Summary", lambda row: row.summary, elastic=True),
    ),
    "approvals": (
        Column("Approval", lambda row: status_word(row.verdict)),
        Column("At (UTC)", lambda row: short_time(row.at), "dim"),
        Column("By", lambda row: row.sender),
        Column("Commit", lambda row: short_hash(row.commit)),
        Column("Rules", lambda row: ", ".join(row.rules), elastic=True),
    ),
    "revalidations": (
        Column("Revalidation", lambda row: status_word("ok" if row.ok else "failed", row.reason)),
        Column("At (UTC)", lambda row: short_time(row.at), "dim"),
        Column("For", lambda row: row.trigger),
        Column("Policy", lambda row: f"{short_hash(row.issued_under)} → {short_hash(row.checked_against)}"),
    ),
}


def ticket(id: TicketId, /, *, at: At = None, as_json: AsJson = False, home: Home) -> None:
    with snapshot(home, at, ticket=id) as state:
        detail = ticket_detail(state, ticket_named(state, id))
    if as_json:
        print_json(as_dict(detail))
        return
    _show_summary(detail, has_executor=detail.executor in home.config.all_executors)
    for name, columns in _SECTIONS.items():
        if rows := getattr(detail, name):
            show("")
            show_table(columns, rows[-_ROWS:])
            if len(rows) > _ROWS:
                show(styled(f"These are the latest {_ROWS} of {len(rows):,}. --json has all.", "dim"))


def _show_summary(detail: TicketDetail, *, has_executor: bool) -> None:
    mandate, usage, outcome = detail.mandate, detail.usage, detail.outcome
    phase = status_word(outcome or detail.phase, outcome and f"ended: {outcome}")
    rules = f", rules {', '.join(mandate.rules)}" if mandate.rules else ""
    basis = f"{mandate.strength} via {mandate.via}{rules}, policy {short_hash(mandate.policy)}"
    used = [counted(detail.assignments, "Assignment"), counted(usage.turns, "turn")]
    lacking = f"an {executor_table(detail.executor)} in the configuration"
    show(joined(styled(f"{detail.id}  ", "bold"), phase))
    show_fields(
        [
            ("Cause", detail.cause),
            ("Budget", detail.budget),
            ("Waits for", None if has_executor or outcome else lacking),
            ("Executor", None if detail.executor == DEFAULT_EXECUTOR else detail.executor),
            ("Held", f"{detail.held.summary} See `mandated diff {detail.id}`." if detail.held else None),
            ("Question", detail.question),
            ("Request", one_line(detail.request.text, 600)),
            ("From", one_line(f"{mandate.sender}, in {mandate.trigger}")),
            ("Accepted", f"{short_time(detail.accepted_at)} UTC, by {mandate.decision}"),
            ("Mandate", basis + " (withdrawn)" * mandate.withdrawn),
            ("Threads", one_line(", ".join(detail.threads), 600)),
            ("Pull request", detail.pull_request_url or detail.pull_request),
            ("Commits", " ".join(map(short_hash, detail.commits))),
            ("Usage", ", ".join(used + [counted(usage.tokens, "token")] * bool(usage.tokens))),
            ("Transcript", f"mandated transcript {detail.id}" if detail.transcripts else None),
            ("Last lines", "\n".join(detail.last_lines)),
        ]
    )
