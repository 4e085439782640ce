"""Transcripts and diffs are read from the log itself. Only a transcript's age is folded."""

from eventlog import events
from eventlog.instants import Instant
from projections.folds.registry import changes_nothing, folds
from projections.records import KeptTranscript
from projections.working_set import WorkingSet

changes_nothing(events.DiffRecorded)


@folds(events.TranscriptRecorded)
def _recorded(state: WorkingSet, event: events.TranscriptRecorded, position: int, at: Instant) -> None:
    key = event.subject
    if event.written_at:
        kept = state.kept_transcripts.get(key)
        at = max(event.written_at, kept.at if kept else "")
    state.kept_transcripts.put(
        key, KeptTranscript(key=key, at=at, ticket=event.request or event.ticket, turn=event.turn)
    )
