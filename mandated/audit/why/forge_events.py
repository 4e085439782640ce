"""The changes of forge teams and the renames that explain the Decisions in a story."""

from collections.abc import Iterator

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.places import forge_teams, settings_at
from eventlog.policy import fold_place
from eventlog.store import Log, LoggedEvent
from eventlog.thread_names import split_thread


def forge_events(log: Log, story: list[LoggedEvent]) -> list[LoggedEvent]:
    """`story` already has the policies that were in force."""
    end = max((each.position for each in story), default=0)
    return [each for each in (*_team_events(log, story), *_renames(log, story)) if each.position < end]


def _team_events(log: Log, story: list[LoggedEvent]) -> Iterator[LoggedEvent]:
    """Of the teams on the lists that were used: when the story's senders joined or left, and when reading failed."""
    policies = {event.hash: event.policy for *_, event in story if isinstance(event, events.PolicyChanged)}
    subjects = set()
    for *_, event in story:
        if isinstance(event, events.DecisionMade) and (policy := policies.get(event.policy or "")):
            settings, source = settings_at(policy, event.inputs.policy_place), event.inputs.source
            teams = forge_teams(policy, source) & (settings.allow | settings.bots)
            subjects |= {events.team_subject(source, team) for team in teams if event.inputs.team in (None, team)}
    senders = {(source_of(e.thread), e.sender_id) for *_, e in story if isinstance(e, events.TriggerReceived)}
    failures: dict[str, list[LoggedEvent]] = {}
    began = min((position for position, _, event in story if isinstance(event, events.DecisionMade)), default=0)
    for each in log.about(*subjects) if subjects else ():
        event = each.event
        if not isinstance(event, events.TeamChanged):
            failures.setdefault(event.subject, []).append(each)
            continue
        joined, left = (
            {a: login for a, login in part.items() if (event.source, a) in senders}
            for part in (event.joined, event.left)
        )
        if joined or left:
            yield each._replace(event=replace(event, joined=joined, left=left))
        # A failure that was over before the story began explains nothing.
        if each.position < began:
            failures.pop(event.subject, None)
    for its in failures.values():
        yield from its


def _renames(log: Log, story: list[LoggedEvent]) -> Iterator[LoggedEvent]:
    inputs = [event.inputs for *_, event in story if isinstance(event, events.DecisionMade)]
    pairs = [
        pair for each in inputs for pair in ((each.former_place, each.place), (each.former_works_in, each.works_in))
    ]
    renamed = {fold_place(new) for old, new in pairs if old and new}
    threads = (split_thread(event.thread) for *_, event in story if isinstance(event, events.TriggerReceived))
    taken = {(fold_place(each.place), each.place_id) for each in threads if each and each.place_id}
    for each in log.about("place") if renamed or taken else ():
        match each.event:
            case events.PlaceRenamed(to=new) if fold_place(new) in renamed:
                yield each
            case events.PlaceReplaced(place=place, place_id=id) if (fold_place(place), id) in taken:
                yield each
