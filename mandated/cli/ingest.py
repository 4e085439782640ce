"""`ingest` and `run`."""

import os
import signal
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter

from eventlog.arrivals import Receipt
from mandated.cli.file_input import describe, store_file
from mandated.cli.file_options import NO_FLAGS, FileFlags
from mandated.cli.options import AsJson, Home, Reason, SourceName
from mandated.cli.service import start_logging
from mandated.cli.terminal import print_json, print_result, progress_bar, say
from mandated.commands import control
from mandated.commands.host_status import host_status
from mandated.commands.requests import Context
from mandated.home.folder import NotReady
from mandated.home.installation import Installation
from mandated.queries.answers import Json
from mandated.queries.health import conditions
from mandated.queries.printable import counted, one_line
from mandated.service.checkpoints import CheckpointSender
from mandated.service.transaction import Transaction

File = Annotated[
    Path,
    Parameter(help="JSON, CSV or a forge's export, also gzipped; - is standard input.", allow_leading_hyphen=True),
]


def ingest(
    file: File,
    /,
    *,
    source: SourceName = None,
    flags: FileFlags = NO_FLAGS,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    reader = Installation(home, os.environ).source(source)
    home.require_log()
    # The lock is taken for each batch, so that a pipe that stays open does not block other commands.
    receipt = store_file(file, flags.options(file), reader, partial(control.send, home), reason)
    print_result(receipt.counts(), as_json, describe(receipt))
    return 1 if receipt.rejected else 0


def run(
    file: File | None = None,
    /,
    *,
    source: SourceName = None,
    flags: FileFlags = NO_FLAGS,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    start_logging()
    with control.own_writer(home) as context:
        receipt = Receipt()
        reader = context.installation.source(source) if file or source else None
        if file and reader:
            receipt = store_file(file, flags.options(file), reader, partial(control.perform, context), reason)
        with progress_bar("Deciding") as advance:
            done = anyio.run(work_until_idle, context, lambda decided: advance(decided, receipt.stored or None))
    if as_json:
        print_json(receipt.counts() | done)
    else:
        made = f"Made {counted(done['decisions'], 'Decision')} and {counted(done['tickets'], 'Ticket')}."
        say(f"{describe(receipt)} {made}" if file else made)
        if done["paused"]:
            say("The service is paused, so only stops were decided. `mandated resume` starts it again.")
        elif done["policy"] is None:
            say("No policy has been applied, so nothing is admitted. See `mandated policy apply`.")
        _show_what_could_not_run(context.installation)
    return 1 if receipt.rejected else 0


def _show_what_could_not_run(installation: Installation) -> None:
    with installation.home.snapshot() as state:
        for condition in conditions(state, host_status(state, installation), shown=3):
            if condition.kind in ("undelivered", "low_disk", "stuck"):
                detail = one_line(condition.detail or "", 500)
                say(" ".join(filter(None, (condition.message, detail, condition.advice))))


async def work_until_idle(context: Context, progress: Callable[[int], None]) -> Json:
    # The socket takes the requests that have been imported.
    from mandated.maintenance import rebuilding  # noqa: F401
    from mandated.maintenance.redact import erasing  # noqa: F401
    from mandated.service.passes import running

    def counts(state: Transaction) -> Json:
        return {name: getattr(state.global_state, name) for name in ("decisions", "tickets", "paused", "policy")}

    async def report() -> None:
        progress((await writer.submit(counts))["decisions"] - before["decisions"])

    async def end_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            await anext(signals)
        raise NotReady("interrupted; `mandated run` continues from here")

    writer, installation, _ = context
    before = await writer.submit(counts)
    async with (
        aclosing(installation),
        running(writer, installation, patient=False) as service,
        control.taking_commands(context, service.conditions),
        anyio.create_task_group() as group,
    ):
        group.start_soon(end_on_signal)
        await service.run_until_idle(report)
        if checkpoints := installation.config.checkpoints:
            await CheckpointSender(writer, checkpoints).send_if_due()
        group.cancel_scope.cancel()
    after = await writer.submit(counts)
    return after | {name: after[name] - before[name] for name in ("decisions", "tickets")}
