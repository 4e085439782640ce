"""`verify` and `checkpoint`."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter

from eventlog.untrusted import BadInput
from mandated.audit.verify.chain_check import PackResult, VerifyResult
from mandated.audit.verify.database import verify_log
from mandated.audit.verify.signatures import Checkpoint, read_checkpoints
from mandated.cli.options import AlwaysJson, AsJson, Home
from mandated.cli.terminal import UsageError, complain, print_json, progress_bar, show, show_fields, styled
from mandated.home import signing
from mandated.queries.printable import counted, short_time

_MAX_CHECKPOINTS_BYTES: Final = 64 * 1024**2


def verify(
    file: Annotated[
        Path | None,
        Parameter(
            help="An evidence pack, or an export; - is standard input. Default: the log.", allow_leading_hyphen=True
        ),
    ] = None,
    /,
    *,
    decisions: Annotated[
        bool, Parameter(help="Also check that each Decision and Mandate follows from the log.")
    ] = False,
    checkpoint: Annotated[Path | None, Parameter(help="A file with one or more checkpoints, kept elsewhere.")] = None,
    key: Annotated[str | None, Parameter(help="The public key that signatures must have. Default: the home's.")] = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    if key is not None and not re.fullmatch(r"[0-9a-f]{64}", key := key.strip().lower()):
        raise UsageError("--key takes 64 hexadecimal digits: the public_key that `mandated checkpoint` prints")
    trusted = key or (signing.public_key(home) if file or checkpoint else None)
    pinned = _read_checkpoints(checkpoint, trusted) if checkpoint else []
    trusted = trusted or (pinned[0].public_key if pinned else None)
    with progress_bar("Verifying") as advance:
        if file is None:
            with home.log() as log:
                verdict = verify_log(log, decisions=decisions, checkpoints=pinned, progress=advance)
        elif _is_pack(file):
            from mandated.audit.evidence.checking import verify_pack

            verdict = verify_pack(file, checkpoints=pinned, trusted_key=trusted, progress=advance)
        else:
            from mandated.audit.verify.exports import verify_export

            with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as lines:
                verdict = verify_export(
                    lines, decisions=decisions, checkpoints=pinned, trusted_key=trusted, progress=advance
                )
    if verdict.checked == "ticket" and decisions:
        raise UsageError("--decisions needs the whole log, and this is the export of one Ticket")
    if key and verdict.ok and not verdict.signed_by:
        raise UsageError("nothing here is signed, so --key checks nothing; add --checkpoint")
    if as_json:
        print_json(verdict)
    elif verdict.ok:
        _show_intact(verdict)
    if not verdict.ok:
        place = "" if verdict.position is None else f" at position {verdict.position}"
        what = "export" if verdict.checked == "ticket" else verdict.checked
        complain(f"the {what} does not verify{place}: {verdict.problem}")
    return 0 if verdict.ok else 1


def _is_pack(path: Path) -> bool:
    if str(path) == "-":
        return False
    if path.is_dir():
        raise BadInput(f"{path} is a folder; give an export, or an evidence pack's zip file")
    # Looking into a pipe would consume it.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".zip" or file.read(2) == b"PK"


def _read_checkpoints(path: Path, trusted: str | None) -> list[Checkpoint]:
    with path.open("rb") as file:
        content = file.read(_MAX_CHECKPOINTS_BYTES + 1)
    try:
        if len(content) > _MAX_CHECKPOINTS_BYTES:
            raise BadInput(f"larger than {_MAX_CHECKPOINTS_BYTES // 1024**2} MB")
        return read_checkpoints(content.decode("utf-8-sig", errors="replace"), trusted)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _show_intact(verdict: VerifyResult) -> None:
    what = f"export of {verdict.ticket}" if verdict.ticket else verdict.checked
    texts = "not in this export" if verdict.texts is None else f"{verdict.texts:,}, each as it was written"
    judged = f"{verdict.decisions or 0:,}, each following from the log and the policy then in force"
    show(styled(f"The {what} is intact: {counted(verdict.events, 'event')}.", "bold green"))
    show_fields(
        [
            *(_pack_fields(verdict) if isinstance(verdict, PackResult) else ()),
            ("Head", verdict.head),
            ("Texts", texts + f"; {verdict.redacted:,} redacted, as the log records" * bool(verdict.redacted)),
            ("Decisions", None if verdict.decisions is None else judged),
            ("Checkpoint", None if verdict.checkpoint is None else f"unchanged through position {verdict.checkpoint}"),
            ("Signed with", verdict.signed_by),
        ]
    )
    if not verdict.signed_by:
        show(styled("Only --checkpoint can show that the end was not cut off, or the whole rewritten.", "dim"))
    elif verdict.checked == "pack" and verdict.checkpoint is None:
        show(styled("Only --checkpoint can show that the key's holder did not cut or rewrite the log.", "dim"))


def _pack_fields(pack: PackResult) -> list[tuple[str, str]]:
    start = short_time(pack.since) if pack.since else "the start of the log"
    return [
        ("Period", f"from {start} until {short_time(pack.until or '')} UTC"),
        ("Changes", f"{pack.changes:,}, of which {pack.flagged:,} flagged; the tables and the report match the events"),
    ]


def checkpoint(*, as_json: AlwaysJson = False, home: Home) -> None:
    """Print the log's head, signed, as one line of JSON. Store it where the service's operators cannot change it."""
    print_json(signing.checkpoint(home))
