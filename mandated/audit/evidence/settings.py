"""The period's changes of policy, configuration and access, and the maintenance of the log.

Two versions are compared as the JSON that was stored, so that a setting which a later release adds changes no row.
"""

import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import Log, LoggedEvent, recorded
from mandated.audit.evidence.texts import CheckedTexts, TextUse, uses_in
from mandated.queries.actors import actor_words
from mandated.queries.events import EventFilter, list_events
from mandated.queries.filters import Filter
from mandated.queries.policies import toml_key

_EVENTS_OF_TABLE: Final[dict[str, tuple[type[events.Event], ...]]] = {
    "policy": (
        *(events.PolicyChanged, events.PolicyProposed, events.ProposalWithdrawn),
        *(events.PlaceRenamed, events.PlaceReplaced, events.RenamesAccepted),
    ),
    "configuration": (events.ConfigurationChanged, events.PromptSaved),
    "access": (
        *(events.TokenCreated, events.TokenRevoked, events.TeamChanged, events.TeamExpired),
        *(events.NameBound, events.NameReleased),
    ),
    "maintenance": (
        *(events.LogRestored, events.LogUpgraded, events.LogMoved, events.TextsRedacted),
        *(events.ServicePaused, events.ServiceResumed),
    ),
}
_TABLE_OF: Final = {kind.type: table for table, kinds in _EVENTS_OF_TABLE.items() for kind in kinds}
SETTINGS_EVENTS: Final = frozenset(_TABLE_OF)
SETTINGS_TABLES: Final = tuple(_EVENTS_OF_TABLE)
_LIST_OF_NAMES: Final = re.compile(r"sources\..*\.(allow|bots|teams\..+)")
_REASON_CHARACTERS: Final = 2_000


class SettingRow(msgspec.Struct, frozen=True):
    action: str
    subject: str = ""
    before: str = ""
    after: str = ""
    at: Instant = ""
    event: int = 0
    by: str = ""
    approved_by: str = ""
    reason: str = ""


SETTING_FIELDS: Final = ("at", "event", "action", "subject", "before", "after", "by", "approved_by", "reason")


class SettingsHistory(NamedTuple):
    tables: dict[str, list[SettingRow]]
    texts: list[TextUse]
    gaps: list[events.Gap]
    """The times in the period whose events were lost in a restore."""
    upgraded_at: Instant | None
    """If release 0.1 wrote some of the period, when that ended. It did not record every merge."""


def settings_history(log: Log, period: Filter, texts: CheckedTexts) -> SettingsHistory:
    history = SettingsHistory({table: [] for table in SETTINGS_TABLES}, [], [], None)
    latest: dict[str, bytes] = {}
    first_recorded: dict[int, Instant] = {}
    for row in list_events(log, EventFilter(types=(events.LogRestored.type,))):
        if isinstance(restored := recorded(row).event, events.LogRestored):
            first_recorded |= restored.first_recorded
    for row in list_events(log, EventFilter(types=tuple(_TABLE_OF))):
        _, at, event = logged = recorded(row)._replace(at=first_recorded.get(row[0], row[3]))
        if period.covers(at):
            history.texts.extend(uses_in(logged))
            _add(history.tables, logged, [*_rows(event), *_differences(event, latest.get(event.type), row[4])], texts)
        latest[event.type] = row[4]
        match event:
            case events.ServicePaused(restore=events.Restore(gap=events.Gap() as gap)):
                if gap.until > (period.since or "") and (period.until is None or gap.since < period.until):
                    history.gaps.append(gap)
            case events.LogUpgraded(from_revision="0001") if at > (period.since or ""):
                history = history._replace(upgraded_at=at)
    return history


def _add(tables: dict[str, list[SettingRow]], logged: LoggedEvent, rows: list[SettingRow], texts: CheckedTexts) -> None:
    position, at, event = logged
    by, approver = (getattr(event, name, None) for name in ("by", "approved_by"))
    reasons = [TextUse(position, actor.reason) for actor in (by, approver) if actor and actor.reason]
    shared = {
        "at": at,
        "event": position,
        "by": actor_words(by) if by else "",
        "approved_by": actor_words(approver) if approver else "",
        "reason": " / ".join(texts.excerpts(reasons, _REASON_CHARACTERS).values()),
    }
    table = _TABLE_OF[event.type]
    for row in (replace(each, **shared) for each in rows):
        tables[table].append(row)
        if table != "access" and (_LIST_OF_NAMES.fullmatch(row.subject) or row.subject.startswith("server.oidc.")):
            tables["access"].append(row)


def _rows(event: events.Event) -> Iterator[SettingRow]:
    match event:
        case events.PolicyChanged():
            yield SettingRow("policy applied", "version", event.previous or "", event.hash)
        case events.PolicyProposed():
            yield SettingRow("policy proposed", "version", event.base or "", event.hash)
        case events.ProposalWithdrawn():
            yield SettingRow("proposal withdrawn", "version", event.hash)
        case events.PlaceRenamed():
            yield SettingRow("repository renamed", "name", event.place, event.to)
        case events.PlaceReplaced():
            yield SettingRow("name taken by another repository", event.place, "", event.place_id)
        case events.RenamesAccepted():
            yield SettingRow("policy applied to the new names of renamed repositories")
        case events.ConfigurationChanged():
            yield SettingRow("configuration recorded", "version", event.previous or "", event.hash)
        case events.PromptSaved():
            before = f"revision {event.previous}" if event.previous else ""
            after = f"revision {event.revision}" if event.text else ""
            yield SettingRow("instructions for the models changed", event.name, before, after)
        case events.TokenCreated():
            expiry = f", until {event.expires_at}" if event.expires_at else ""
            yield SettingRow("access token created", event.name, after=f"role {event.role}{expiry}")
        case events.TokenRevoked():
            yield SettingRow("access token revoked", event.name)
        case events.TeamChanged():
            yield from _members(f"{event.team} in {event.source}", [*event.left.values()], [*event.joined.values()])
        case events.TeamExpired():
            yield SettingRow("team unreadable for a day, so it admits nobody", f"{event.team} in {event.source}")
        case events.NameBound():
            yield SettingRow("name tied to an account", f"{event.name} in {event.source}", after=event.account)
        case events.NameReleased():
            yield SettingRow("name no longer tied to an account", f"{event.name} in {event.source}")
        case events.LogRestored():
            before = f"{event.replaced_head} events" if event.replaced_head is not None else ""
            yield SettingRow("backup restored", "log", before, f"{event.position} events")
        case events.LogUpgraded():
            yield SettingRow("upgraded", "release", after=event.release)
        case events.LogMoved():
            yield SettingRow("log moved", "database", event.from_database, event.to_database)
        case events.TextsRedacted():
            yield SettingRow("texts erased", ", ".join(event.triggers + event.transcripts), f"{len(event.texts)} texts")
        case events.ServicePaused():
            yield SettingRow("service paused")
        case events.ServiceResumed():
            yield SettingRow("service resumed")


def _members(subject: str, removed: list[str], added: list[str]) -> Iterator[SettingRow]:
    if removed:
        yield SettingRow("removed from list", subject, before=", ".join(removed))
    if added:
        yield SettingRow("added to list", subject, after=", ".join(added))


def _differences(event: events.Event, previous: bytes | None, data: bytes) -> Iterator[SettingRow]:
    if not isinstance(event, events.PolicyChanged | events.ConfigurationChanged):
        return
    old, new = (dict(_flat(_settings_in(each))) if each else {} for each in (previous, data))
    for key in sorted(old | new):
        before, after = old.get(key), new.get(key)
        if before == after:
            continue
        # An empty list replaces a wider table's list and a missing one does not, so that difference is spelled out.
        if _LIST_OF_NAMES.fullmatch(key) and _has_names(before, after):
            was, now = set(before or ()), set(after or ())
            yield from _members(key, sorted(was - now), sorted(now - was))
        else:
            yield SettingRow("setting changed", key, _written(before), _written(after))


def _has_names(*lists: Any) -> bool:
    return all(each is None or (each and type(each) is list and all(type(x) is str for x in each)) for each in lists)


def _settings_in(data: bytes) -> dict[str, Any]:
    fields = msgspec.json.decode(data, type=dict[str, Any])
    return dict(fields["policy"]) if "policy" in fields else {"release": fields["release"], **fields["settings"]}


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{toml_key(key)}.")
        else:
            yield prefix + toml_key(key), value


def _written(value: Any) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()
