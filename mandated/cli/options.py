"""Parameters that many commands share."""

import os
import pwd
from typing import Annotated

from cyclopts import Parameter, validators

from eventlog.instants import Instant
from mandated.engine.state import Person
from mandated.home import folder
from mandated.queries.times import parse_time


def _has_source(_: object, thread: str | None) -> None:
    if thread is not None and ":" not in thread:
        raise ValueError("A Thread's name starts with its Source's, as in inbox:12.")


Home = Annotated[folder.Home, Parameter(parse=False)]
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON: one object, or one a line for a list.")]
Reason = Annotated[str | None, Parameter(help="Why you are doing this. It goes into the log.")]
At = Annotated[str | None, Parameter(help="Show the past: a position in the log, or a time.")]
Since = Annotated[str | None, Parameter(help="From this time on: 2026-03-01, 2026-03-01T09:30Z, or an age like 7d.")]
Until = Annotated[str | None, Parameter(help="Before this time.")]
Limit = Annotated[
    int | None,
    Parameter(name=("--limit", "-n"), help="Only the latest that many.", validator=validators.Number(gt=0, lte=10**9)),
]
Everything = Annotated[bool, Parameter(name="--all", help="Show every row of a table, not only the latest 50.")]
SourceName = Annotated[str | None, Parameter(help="A Source's name.")]
Sender = Annotated[str | None, Parameter(help="A sender's name or account id.")]
ThreadKey = Annotated[str | None, Parameter(help="A Thread, such as inbox:12.", validator=_has_source)]
PolicyHash = Annotated[str | None, Parameter(help="A version of the policy: its hash, or the first few digits.")]


def optional_time(text: str | None) -> Instant | None:
    return None if text is None else parse_time(text)


def person(reason: str | None) -> Person:
    """The system user, by id: anyone can set $USER."""
    try:
        actor = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        actor = f"uid {os.getuid()}"
    return Person(actor, reason.encode(errors="replace").decode() if reason else None)
