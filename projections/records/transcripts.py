"""The transcripts that `keep_transcripts_days` has not erased."""

from eventlog.instants import Instant
from projections.records.base import Record


class KeptTranscript(Record):
    key: str
    """The subject of its events."""
    at: Instant
    """When its last part was written."""
    ticket: str
    turn: int
