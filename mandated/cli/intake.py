"""`ingest` and `run`."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO, Final

import anyio
import msgspec
from cyclopts import Parameter

from eventlog.arrivals import Arrival, Receipt
from eventlog.untrusted import BadInput
from mandated.audit.shapes import Json
from mandated.cli.logs import start_logging
from mandated.cli.options import AsJson, Home, Reason, SourceName, person
from mandated.cli.terminal import counted, print_json, progress_bar, say, warn
from mandated.runtime import control
from mandated.runtime.home import NotReady
from mandated.runtime.installation import Installation
from mandated.runtime.requests import Context, Receive
from mandated.runtime.transaction import Transaction
from sources.files import read_file
from sources.port import Source

File = Annotated[Path, Parameter(help="JSON Lines or a JSON array; - is standard input.", allow_leading_hyphen=True)]

_BATCH: Final = 2_000
_BATCH_CHARACTERS: Final = 8_000_000


def ingest(
    file: File, /, *, source: SourceName = None, reason: Reason = None, as_json: AsJson = False, home: Home
) -> int:
    reader = Installation(home, os.environ).source(source)
    with control.sender(home) as send:
        receipt = store_file(file, reader, send, reason)
    if as_json:
        print_json(receipt)
    else:
        say(describe(receipt))
    return 1 if receipt.rejected else 0


def run(
    file: Annotated[File | None, Parameter()] = None,
    /,
    *,
    source: SourceName = None,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    start_logging()
    with control.own_writer(home) as context:
        receipt = Receipt()
        if file:
            receipt = store_file(file, context.installation.source(source), partial(control.perform, context), reason)
        with progress_bar("Deciding") as advance:
            done = anyio.run(work_until_idle, context, lambda decided: advance(decided, receipt.stored or None))
    if as_json:
        print_json(msgspec.structs.asdict(receipt) | done)
    else:
        made = f"Made {counted(done['decisions'], 'Decision')} and {counted(done['tickets'], 'Ticket')}."
        say(f"{describe(receipt)} {made}" if file else made)
        if done["paused"]:
            say("The service is paused, so only stops were decided. `mandated resume` releases it.")
        elif done["policy"] is None:
            say("No policy has been applied, so nothing is admitted. See `mandated policy apply`.")
    return 1 if receipt.rejected else 0


async def work_until_idle(context: Context, progress: Callable[[int], None]) -> Json:
    from mandated.runtime.service import running

    def counts(state: Transaction) -> Json:
        ledger = state.ledger
        return {
            "decisions": ledger.decisions,
            "tickets": ledger.tickets,
            "paused": ledger.paused,
            "policy": ledger.policy,
        }

    async def report() -> None:
        progress((await writer.submit(counts))["decisions"] - before["decisions"])

    async def end_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            await anext(signals)
        raise NotReady("interrupted; `mandated run` goes on from here")

    writer, installation, _ = context
    before = await writer.submit(counts)
    async with (
        aclosing(installation),
        running(writer, installation, patient=False) as service,
        control.taking_commands(context),
        anyio.create_task_group() as group,
    ):
        group.start_soon(end_on_signal)
        await service.run_until_idle(report)
        group.cancel_scope.cancel()
    after = await writer.submit(counts)
    return after | {name: after[name] - before[name] for name in ("decisions", "tickets")}


def store_file(path: Path, source: Source, send: control.Send, reason: str | None, *, history: bool = False) -> Receipt:
    """Bad lines are named on standard error as they are found."""
    receipt, name = Receipt(), "standard input" if str(path) == "-" else str(path)
    by = person(reason)
    with (
        nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file,
        progress_bar("Storing") as advance,
    ):
        size = path.stat().st_size if str(path) != "-" and file.seekable() else 0
        try:
            for batch in _batches(source, file, name, receipt):
                receipt.add(Receipt(**send(Receive(source=source.name, arrivals=batch, history=history, person=by))))
                if size:
                    advance(file.tell(), size)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
    return receipt


def _batches(source: Source, file: BinaryIO, name: str, receipt: Receipt) -> Iterator[list[Arrival]]:
    batch: list[Arrival] = []
    characters = 0
    for record in read_file(source, file):
        if isinstance(record, BadInput):
            receipt.rejected += 1
            warn(f"{name}: {record}")
            continue
        receipt.dropped += not record
        for arrival in record:
            batch.append(arrival)
            characters += len(arrival.text)
        if len(batch) >= _BATCH or characters > _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def describe(receipt: Receipt) -> str:
    others = [
        counted(receipt.duplicates, "duplicate") if receipt.duplicates else "",
        f"{receipt.dropped:,} dropped" if receipt.dropped else "",
        f"{receipt.rejected:,} rejected" if receipt.rejected else "",
    ]
    aside = ", ".join(filter(None, others))
    return f"Stored {counted(receipt.stored, 'Trigger')}{f' ({aside})' if aside else ''}."
