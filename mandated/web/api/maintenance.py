"""The operator's tools that can run beside the service."""

from typing import Annotated

import anyio
from msgspec import Meta

from eventlog.findings import Finding
from eventlog.untrusted import BadInput
from mandated.audit.redaction.search import triggers_of
from mandated.commands import requests
from mandated.home.doctor import examine
from mandated.maintenance import backups, rebuilding
from mandated.maintenance.redact import erasing
from mandated.queries.answers import Json
from mandated.queries.filters import Sender
from mandated.web.arguments import Arguments, Reason, WithReason
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class RedactionRequest(Arguments, frozen=True):
    keys: Annotated[tuple[str, ...], Meta(description="Triggers, such as inbox:12.")] = ()
    sender: Sender = None
    source: str | None = None
    words: Annotated[tuple[str, ...], Meta(description="Also erase what repeats one of these single words.")] = ()
    yes: Annotated[bool, Meta(description="Erase. It cannot be undone.")] = False
    reason: Reason = None


def doctor(call: HttpCall) -> list[Finding]:
    """Check the home, the log, the credentials and the model, with the service's configuration and environment.

    It reads from each Source and makes one call to the router's model.
    """

    async def findings() -> list[Finding]:
        return [finding async for finding in examine(call.app.home, call.app.installation.environ)]

    # It gets its own event loop, because reading the whole log would block the service's.
    return anyio.run(findings)


class Rebuilding(WithReason, frozen=True):
    search_index: Annotated[bool, Meta(description="Also make the search index anew.")] = False


def rebuild(call: HttpCall, given: Rebuilding) -> Annotated[requests.WriteRequest, Json]:
    """Rebuild the projections from the log. It answers when that is done."""
    return rebuilding.RebuildProjections(person=call.person(given.reason), search_index=given.search_index)


def backup(call: HttpCall, given: WithReason) -> Json:
    """Copy the log into the home's folder of backups, and verify the copy."""
    return backups.back_up_for(call.app.home, call.person(given.reason))


def check_projections(state: Snapshot) -> Json:
    """Name the rows that a rebuild would change."""
    return rebuilding.check(state.connection)


def redact(call: HttpCall, given: RedactionRequest) -> Annotated[requests.WriteRequest | Json, Json]:
    """Erase what someone wrote, and keep the chain intact. Without `yes` it shows what it would erase."""
    if bool(given.keys) == bool(given.sender) or (given.source and not given.sender):
        raise BadInput("give either `keys`, or `sender` and perhaps `source`")
    with call.app.home.snapshot() as state:
        keys = tuple(triggers_of(state, given.sender, given.source)) if given.sender else given.keys
        if not given.yes:
            return erasing.preview(call.app.home, state, keys, given.words) | {"dry_run": True}
    return erasing.Redact(keys=keys, person=call.person(given.reason), words=given.words)
