"""`upgrade`. The service is down while it starts, so it imports none of the other tools."""

from typing import Annotated

from cyclopts import Parameter

from mandated.cli.options import AsJson, Home, Reason, person
from mandated.cli.terminal import UsageError, print_result, progress_bar
from mandated.maintenance import backups, preparation
from mandated.maintenance import upgrade as upgrading
from mandated.queries.answers import Json
from mandated.queries.printable import counted

Prepare = Annotated[bool, Parameter(help="Do the slow part now, while the older release still runs.")]
Discard = Annotated[bool, Parameter(help="Remove what --prepare made, with its backup.")]

_UP_TO_DATE = "The database is up to date. Nothing was changed."


def upgrade(
    *, prepare: Prepare = False, discard: Discard = False, reason: Reason = None, as_json: AsJson = False, home: Home
) -> None:
    if prepare and discard:
        raise UsageError("give either --prepare or --discard")
    if discard:
        result = preparation.discard(home)
        command, changed, lines = "upgrade --discard", result["discarded"], _describe_discarded(result)
    elif prepare:
        with progress_bar("Preparing") as advance:
            result = preparation.prepare(home, advance)
        command, changed, lines = "upgrade --prepare", result["prepared"], _describe_prepared(result)
    else:
        with progress_bar("Upgrading") as advance:
            result = upgrading.upgrade(home, person(reason), advance)
        command, changed, lines = "upgrade", result["backup"], _describe_upgraded(result)
    if changed:
        backups.note(home, command, person(reason), result)
    print_result(result, as_json, *lines)


def _describe_discarded(result: Json) -> list[str]:
    if not result["discarded"]:
        return ["No upgrade is prepared."]
    return ["Discarded the prepared upgrade.", *[f"Removed {result['removed']}"] * bool(result["removed"])]


def _describe_prepared(result: Json) -> list[str]:
    if not result["prepared"]:
        return [_UP_TO_DATE]
    return [
        f"Prepared the upgrade for {counted(result['events'], 'event')}. The older release can keep running.",
        f"Backed up to {result['backup']}",
        "Next, stop the service and run `mandated upgrade`. It adds the newer events, also to that backup.",
    ]


def _describe_upgraded(result: Json) -> list[str]:
    lines = [f"Backed up to {result['backup']}"] * bool(result["backup"])
    if result["from"] != result["to"]:
        lines.append(f"Upgraded the schema from revision {result['from']} to {result['to']}.")
    if result["rebuilt"]:
        lines.append("Switched to the prepared projections." if result["prepared"] else "Rebuilt the projections.")
    if result["transcripts"]:
        lines.append(f"Stored {counted(result['transcripts'], 'transcript')} in the log.")
    if result["transcript_files"]:
        lines.append(f"Moved the files in transcripts/ to {result['transcript_files']}")
    if result["transcripts_waiting"]:
        lines.append("The service stores the old transcripts in the log after it has started.")
    return lines or [_UP_TO_DATE]
