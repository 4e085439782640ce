"""The work behind a merge: what was asked, and what the agent read and did."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple, TypeVar

from eventlog import events
from eventlog.agent_actions import HostContact, ToolCall, decoded_lines
from eventlog.store import Log, LoggedEvent
from eventlog.work_records import current_records, record_subjects
from mandated.audit.evidence.texts import CheckedTexts, TextUse, uses_in
from projections.records import Change

E = TypeVar("E", bound=events.Event)

# The router writes its notes with other Tickets' requests in view, and may quote them.
_WITH_ROUTERS_NOTES: Final = (events.TicketOpened, events.SubscriptionAdded, events.InputAdded)


class TicketWork(NamedTuple):
    """One Ticket's part in one merge."""

    ticket: str
    messages: list[LoggedEvent]
    """The request, and then the other messages that the agent read."""
    story: list[LoggedEvent]
    transcripts: list[LoggedEvent]

    def _events(self, kind: type[E]) -> list[tuple[int, E]]:
        return [(position, event) for position, _, event in self.story if isinstance(event, kind)]

    @property
    def request(self) -> TextUse:
        return uses_in(self.messages[0])[0]

    @property
    def summary(self) -> TextUse | None:
        """The agent's own account of its work."""
        asked = self._events(events.PublishingRequested)
        return TextUse(asked[-1][0], asked[-1][1].summary) if asked else None

    @property
    def pushes(self) -> list[tuple[events.CommitsPushed, TextUse | None]]:
        """Each with its list of files."""
        pushed = self._events(events.CommitsPushed)
        return [(event, TextUse(position, event.files) if event.files else None) for position, event in pushed]

    @property
    def turns(self) -> int:
        return len(self._events(events.TurnStarted))

    def texts(self) -> Iterator[TextUse]:
        """Not the diffs: those are source code, and the commits' ids are enough to find them."""
        for logged in (*self.messages, *self.story, *self.transcripts):
            if not isinstance(logged.event, _WITH_ROUTERS_NOTES):
                yield from uses_in(logged)


class ToolUse(NamedTuple):
    calls: list[tuple[str, int]]
    """Each kind of tool, and how often it was called."""
    hosts: list[tuple[str, str]]
    erased: bool


def tool_use(work: TicketWork, texts: CheckedTexts) -> ToolUse:
    parts = [(position, each) for position, _, each in work.transcripts if isinstance(each, events.TranscriptRecorded)]
    of_calls = {TextUse(position, part.tool_calls): part.turn for position, part in parts if part.tool_calls}
    of_hosts = [TextUse(position, part.hosts) for position, part in parts if part.hosts]
    kinds: dict[tuple[int, int], str] = {}
    hosts: set[tuple[str, str]] = set()
    erased = False
    for turn, line in zip(of_calls.values(), texts.read(of_calls), strict=True):
        erased |= line.text is None
        kinds |= {(turn, call.number): call.kind for call in decoded_lines((line.text or "").split("\n"), ToolCall)}
    for line in texts.read(of_hosts):
        erased |= line.text is None
        hosts |= {(each.host, each.result) for each in decoded_lines((line.text or "").split("\n"), HostContact)}
    return ToolUse(sorted(Counter(kinds.values()).items()), sorted(hosts), erased)


def work_behind(log: Log, changes: Sequence[Change]) -> list[list[TicketWork]]:
    """For each change, the work of each of its Tickets. It takes three queries for them all."""
    parts = [(change, part) for change in changes for part in change.recorded.contributions]
    whole = _by_subject(log, (part.ticket for _, part in parts))
    # The id of a Ticket that a restore left behind may belong to another by now.
    stories = [[] if part.left_behind else _until_merge(whole[part.ticket], change.position) for change, part in parts]
    read = [dict.fromkeys([part.request, *_read(story)]) for (_, part), story in zip(parts, stories, strict=True)]
    found = log.about(*{key for keys in read for key in keys})
    received = {each.event.trigger: each for each in found if isinstance(each.event, events.TriggerReceived)}
    left = {
        each.event.trigger: record_subjects([each]) for each in found if isinstance(each.event, events.TicketLeftBehind)
    }
    subjects = [
        left.get(part.request, []) if part.left_behind else _turns(story)
        for (_, part), story in zip(parts, stories, strict=True)
    ]
    turns = _by_subject(log, (turn for own in subjects for turn in own))
    work: dict[int, list[TicketWork]] = {change.position: [] for change in changes}
    for (change, part), story, keys, own in zip(parts, stories, read, subjects, strict=True):
        transcripts = [each for turn in own for each in current_records(turns[turn])]
        work[change.position].append(TicketWork(part.ticket, [received[key] for key in keys], story, transcripts))
    return list(work.values())


def _by_subject(log: Log, subjects: Iterable[str]) -> dict[str, list[LoggedEvent]]:
    found: dict[str, list[LoggedEvent]] = {subject: [] for subject in subjects}
    for logged in log.about(*found):
        found[logged.event.subject].append(logged)
    return found


def _turns(story: list[LoggedEvent]) -> list[str]:
    return [events.turn_subject(each.ticket, each.turn) for *_, each in story if isinstance(each, events.TurnStarted)]


def _until_merge(story: list[LoggedEvent], merge: int) -> list[LoggedEvent]:
    """A turn that was running at the merge still counts. A later one is work on something else."""
    later = (each.position for each in story if each.position > merge and isinstance(each.event, events.TurnStarted))
    end = next(later, None)
    return [each for each in story if end is None or each.position < end]


def _read(story: list[LoggedEvent]) -> list[str]:
    given = {id for _, _, event in story if isinstance(event, events.TurnStarted) for id in event.inputs}
    inputs = (event for position, _, event in story if position in given)
    return [event.trigger for event in inputs if isinstance(event, events.InputAdded) and event.trigger]
