"""`evidence`."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mandated.cli.options import AsJson, Home, filter_options
from mandated.cli.terminal import print_result, progress_bar
from mandated.home.evidence import write_evidence
from mandated.home.new_files import new_file
from mandated.queries.filters import Filter
from mandated.queries.printable import counted


@filter_options(Filter)
def evidence(
    file: Annotated[Path, Parameter(help="A new file, such as 2026-q1.zip.")],
    /,
    *,
    wanted: Filter,
    as_json: AsJson = False,
    home: Home,
) -> None:
    with new_file(file, "a pack") as partial, partial.open("wb") as out, progress_bar("Packing") as advance:
        manifest, changes, flagged = write_evidence(home, wanted, out, advance)
    result = {"file": str(file.absolute()), "changes": changes, "flagged": flagged, "events": manifest.position}
    result |= {"head": manifest.hash, "since": manifest.since, "until": manifest.end, "public_key": manifest.public_key}
    print_result(
        result,
        as_json,
        f"Wrote {file}: {counted(changes, 'change')}, {flagged:,} flagged, and {counted(manifest.position, 'event')}.",
        "Unzip it and open report.html. Give the auditor the key separately, to check it with:",
        f"mandated verify {shlex.quote(file.name)} --key {manifest.public_key}",
    )
