"""`doctor`."""

import os
from collections import Counter

import anyio

from eventlog.findings import Finding
from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import joined, print_json, say, show, status_word, styled
from mandated.home.doctor import examine
from mandated.queries.printable import counted, one_line


def doctor(*, as_json: AsJson = False, home: Home) -> int:
    """Check the configuration, credentials, sandbox, model and log. The exit status is 1 if there is a problem.

    Run it with the service's environment. It reads from each Source, makes one call to the router's model, and gives
    an ACP agent one short turn.
    """
    levels: Counter[str] = Counter()

    async def report() -> None:
        async for finding in examine(home, os.environ):
            levels[finding.level] += 1
            (print_json if as_json else _show)(finding)

    anyio.run(report)
    if not as_json:
        faults = [counted(levels[level], level) for level in ("problem", "warning") if levels[level]]
        say(f"\n{' and '.join(faults) or 'All is well'}.")
    return 1 if levels["problem"] else 0


def _show(finding: Finding) -> None:
    level, subject = status_word(finding.level, f"{finding.level:<9}"), styled(f"{finding.subject}: ", "bold")
    show(joined(level, subject, styled(one_line(finding.message, 2_000))))
