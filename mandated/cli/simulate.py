"""`policy simulate`."""

from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter, validators

from mandated.audit.simulate import replay
from mandated.audit.simulate.draft_judge import Judgement
from mandated.cli.options import AsJson, Everything, Home
from mandated.cli.table import Column, show_table
from mandated.cli.terminal import (
    Styled,
    print_json_pieces,
    progress_bar,
    say,
    show,
    show_fields,
    status_word,
    styled,
    warn,
)
from mandated.commands.policy_warnings import warnings_about
from mandated.home.drafts import read_draft
from mandated.queries.long_answers import collected, json_pieces
from mandated.queries.printable import counted, short_hash

DraftFile = Annotated[Path, Parameter(help="The draft, written like policy.toml.")]
Latest = Annotated[
    int | None, Parameter(name=("--limit", "-n"), help="Replay only the latest N.", validator=validators.Number(gt=0))
]

_TABLE_ROWS: Final = 50
_FLIP_COLUMNS: Final = (
    Column("Decision", lambda row: row.id, "bold"),
    Column("Was", lambda row: _verdict(row.before)),
    Column("Would be", lambda row: _verdict(row.after)),
    Column("Sender", lambda row: row.sender),
    Column("Text", lambda row: row.text, elastic=True),
)
_UNKNOWN_COLUMNS: Final = tuple(column for column in _FLIP_COLUMNS if column.title != "Would be")
_NEEDS_ASSESSMENT: Final = "Needs assessment: only a model can judge these"


def simulate(
    file: DraftFile, /, *, limit: Latest = None, everything: Everything = False, as_json: AsJson = False, home: Home
) -> None:
    """Replay the recorded Decisions under a draft. It writes nothing, and calls no model."""
    draft = read_draft(file, home.config)
    shown, has_model = None if as_json or everything else _TABLE_ROWS, home.config.model is not None
    with home.snapshot() as state, progress_bar("Replaying") as advance:
        result = replay.simulate(state, draft, limit=limit, progress=advance, has_model=has_model, shown=shown)
        warnings = warnings_about(state, draft, home.config)
    for warning in warnings:
        warn(f"warning: {warning}")
    if as_json:
        print_json_pieces(json_pieces(result))
    else:
        _show(result)


def _show(result: replay.Simulation) -> None:
    counts = result.counts
    own, earlier = result.draft_flips, collected(row for row in result.flips if not row.by_draft)
    for title, rows, total, columns in (
        ("Would flip", own.decisions, own.count, _FLIP_COLUMNS),
        ("Would differ today even without this draft", earlier, result.earlier_flips, _FLIP_COLUMNS),
        (_NEEDS_ASSESSMENT, result.needs_assessment, counts.needs_assessment, _UNKNOWN_COLUMNS),
        ("Redacted: the text that would decide is gone", result.redacted, counts.redacted, _UNKNOWN_COLUMNS),
    ):
        if rows:
            cut = f" (the latest {len(rows)} of {total:,}; --all shows more)" if len(rows) < total else ""
            show(styled(title + cut, "bold"))
            show_table(columns, rows)
            say()
    replayed = f"{'the latest ' if counts.left_out else ''}{counted(counts.decisions, 'Decision')}"
    say(f"Under the draft {short_hash(result.policy)}, {own.count:,} of {replayed} would flip.")
    if (own.count, 0) != (counts.flips, result.earlier_flips):
        say("That is against the policy in force. Against what was recorded under earlier versions:")
    figures = [
        *((each.count, f"{each.before} → {each.after}".replace("_", " ")) for each in result.transitions),
        (counts.needs_assessment, "unknown: needs assessment"),
        (counts.redacted, "unknown: redacted"),
        (counts.same_outcome, "the same outcome, for another reason"),
        (counts.unchanged, "unchanged"),
        (counts.superseded, "skipped, since the message was judged again later"),
    ]
    width = len(f"{counts.decisions:,}") + 2
    for count, words in figures:
        if count:
            say(f"{count:>{width},}  {words}")
    if result.tickets:
        say("\nThese live Tickets would be told. Their Mandates would stay in force.")
        show_fields((each.ticket, ", ".join(each.reasons)) for each in result.tickets)
    say("\nLater messages keep their recorded Ticket, even if a flip would have added or removed that Ticket.")


def _verdict(verdict: Judgement) -> Styled:
    rules = [f"[{rule}]" for rule in verdict.rules]
    if verdict.would_accept:
        return status_word("observed", " ".join(["would accept", *rules]))
    grounds = [verdict.reason] if verdict.reason else rules
    return status_word(verdict.outcome, " ".join([verdict.outcome, *grounds]))
