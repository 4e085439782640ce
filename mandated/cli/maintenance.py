"""The operator's tools. None of them sends a reply or starts work."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Final

import msgspec
from cyclopts import Parameter

from eventlog.database import full_text
from eventlog.untrusted import BadInput
from mandated.cli.options import AsJson, Home, person
from mandated.cli.terminal import print_result, progress_bar
from mandated.commands import control
from mandated.home.folder import require_not_newer
from mandated.maintenance import backups, rebuilding
from mandated.maintenance import move as moving
from mandated.maintenance.restore import restoring
from mandated.maintenance.restore.carry_over import Carried
from mandated.queries.policies import as_toml, policy_json
from mandated.queries.printable import counted, one_line, short_hash, short_time

Reason = Annotated[str | None, Parameter(help="Why you are doing this. It is recorded.")]
Check = Annotated[bool, Parameter(help="Change nothing, and name the rows that a rebuild would change.")]
SearchIndex = Annotated[bool, Parameter(help="Also make the search index anew.")]
BackupTarget = Annotated[str | None, Parameter(help="A new file, or a folder. Default: the home's backups/.")]
BackupFile = Annotated[Path, Parameter(help="What `mandated backup` wrote.")]
DatabaseUrl = Annotated[str, Parameter(help="An empty database: postgresql://user@host/name, or sqlite:///FILE.")]

_NAMED: Final = 50


def rebuild(
    *,
    check: Check = False,
    search_index: SearchIndex = False,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    if check:
        return _check(home, as_json)
    with home.log() as log:
        require_not_newer(log.connection)
    with progress_bar("Rebuilding") as advance:
        request = rebuilding.RebuildProjections(person=person(reason), search_index=search_index)
        result = control.send(home, request, advance)
    print_result(result, as_json, f"Rebuilt the projections from {counted(result['events'], 'event')}.")
    return 0


def _check(home: Home, as_json: bool) -> int:
    with home.snapshot() as state, progress_bar("Comparing") as advance:
        result = rebuilding.check(state.connection, advance)
    events, found = result["events"], result["differences"]
    lines = [f"{each['table']}: {one_line(str(each['key']))}" for each in found[:_NAMED]]
    lines += [f"These are the first {_NAMED}; --json has all."] * (len(found) > _NAMED)
    verdict = f"The projections match the log's {counted(events, 'event')}."
    if found:
        command = "mandated rebuild" + " --search-index" * any(each["table"] == full_text.TABLE for each in found)
        verdict = f"{counted(len(found), 'row differs', 'rows differ')} from the log. `{command}` fixes that."
    print_result(result, as_json, *lines, verdict)
    return 1 if found else 0


def backup(file: BackupTarget = None, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    if file and file.endswith("/") and not Path(file).is_dir():
        raise BadInput(f"there is no folder {file}")
    with progress_bar("Copying") as advance:
        result = backups.back_up_for(home, person(reason), Path(file) if file else None, advance)
    events = counted(result["head"]["position"], "event")
    print_result(
        result,
        as_json,
        f"Backed up and verified {events}, with their texts, mandated.toml and policy.toml:",
        result["backup"],
        f"Left out: {', '.join(backups.LEFT_OUT)}.",
    )


def restore(file: BackupFile, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    """Restore a backup, and leave the service paused. An existing log is kept aside. A missing home is created."""
    with progress_bar("Restoring") as advance:
        restored = restoring.restore(home, file, person(reason), advance)
    result = msgspec.to_builtins(restored) | {"paused": True, "policy": policy_json(restored.hash, restored.policy)}
    del result["hash"]
    result |= result.pop("carried")
    summary = {"backup": str(file.absolute()), "events": restored.events, "kept": restored.kept}
    backups.note(home, "restore", person(reason), summary)
    print_result(result, as_json, *_describe(restored))


def _describe(restored: restoring.Restored) -> list[str]:
    lines = [f"Restored {counted(restored.events, 'event')}, up to {short_time(restored.until or 'the start')} UTC."]
    lines += [f"Copied {name} from the backup." for name in restored.files]
    if restored.kept:
        lines.append(f"The replaced log and files are kept in {restored.kept}")
    if restored.left_behind:
        lines.append(f"The replaced log has {counted(restored.left_behind, 'event')} that the backup lacks.")
    lines += _describe_carried(restored.carried)
    if restored.gap:
        lines += [
            f"The replaced log is damaged from position {restored.damaged_at} on. Its readable events were copied."
            if restored.damaged_at
            else "This home has no readable log that continues the backup, so any later events are lost.",
            "Repeat any stops, policy changes and redactions that were lost, and check `mandated token list`.",
            "Work that was waiting or queued in the backup is on hold until a person decides: see `mandated status`.",
            f"Messages written since {short_time(restored.gap.since or 'the start')} UTC may have been served already, "
            "so they start no work until you `reevaluate` them.",
            "Inbox lines without `at` are held only until `resume`, so ingest old ones before you resume.",
        ]
    if restored.hash is None:
        lines += ["", "The restored log has no policy, so nothing is admitted."]
    else:
        lines += ["", f"The policy in force is {short_hash(restored.hash)}:", "", as_toml(restored.policy)]
    if restored.replaced_policy not in (None, restored.hash):
        lines.append(f"That is not the policy {short_hash(restored.replaced_policy)}, which was in force until now.")
    return [
        *lines,
        "The service is paused. Check `mandated policy diff`, `mandated tickets --live` and",
        "`mandated replies --state waiting`, then run `mandated resume`.",
    ]


def _describe_carried(carried: Carried) -> Iterator[str]:
    if carried.stopped_since:
        yield f"Stopped again: {', '.join(carried.stopped_since)}."
    live = [each for each in carried.tickets_left_behind if each.outcome is None]
    for each in live[:_NAMED]:
        work = f", with the pull request {one_line(each.url or each.pull_request)}" if each.pull_request else ""
        yield f"{each.was} of that log, for {one_line(each.trigger)}{work}, was live. Nothing continues its work."
    if len(live) > _NAMED:
        yield f"So were {len(live) - _NAMED:,} more; `mandated log --type ticket.left_behind` has all."
    if carried.held:
        yield f"{counted(len(carried.held), 'message waits', 'messages wait')} for `mandated reevaluate` or `dismiss`."
    if carried.redacted_again:
        yield f"Redacted again: the texts of {counted(len(carried.redacted_again), 'Trigger')}."
    if carried.withdrawn_again:
        yield f"Withdrawn again: {counted(len(carried.withdrawn_again), 'reply', 'replies')}."


def move(url: DatabaseUrl, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    with progress_bar("Copying") as advance:
        result = moving.move(home, home.database_at(url, "the target"), person(reason), advance)
    backups.note(home, "move", person(reason), result)
    head = result["head"]
    print_result(
        result,
        as_json,
        f"Copied {counted(head['position'], 'event')}. The copy has the hash {short_hash(head['hash'])} there too.",
        f"Before any other command, put this at the top of {home.config_file}:",
        f'\ndatabase = "{result["database"]}"\n',
        "A password belongs in PGPASSWORD or ~/.pgpass. The old log is unchanged; remove it once the new one works.",
    )
