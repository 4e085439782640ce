"""What a new event needs besides its class. Each test says what to add."""

import re
from types import SimpleNamespace

import msgspec
import pytest
from msgspec import inspect

from eventlog import codec, events
from eventlog.policy import Policy
from eventlog.store import LoggedEvent
from eventlog.texts import Text
from mandated.audit.why.narration import Narrator
from projections.folds.registry import FOLDS
from tests.support.samples import filled

each_event = pytest.mark.parametrize("kind", codec.EVENT_TYPES.values(), ids=codec.EVENT_TYPES)

NOT_TOLD = {
    events.ModelCalled: "told with the Decision or attach that used the answer",
    events.ReplySent: "told in the sentence of the reply",
    events.ThreadMoved: "told as the notice that caused it",
    events.TicketOpened: "told as the Decision and the Mandate",
    events.QuestionCleared: "a detail of a Report",
    events.ResolveRequested: "told when the review thread is resolved",
    **dict.fromkeys((events.LogRestored, events.LogUpgraded, events.LogMoved), "about the log, so in no story"),
    **dict.fromkeys((events.PolicyProposed, events.ProposalWithdrawn), "told with the change that puts it in force"),
    events.RenamesAccepted: "the next Decision shows that the new name's settings applied",
    **dict.fromkeys((events.TranscriptRecorded, events.DiffRecorded), "too large; `transcript` and the panel show it"),
    events.TokensCarried: "about no Ticket of this log",
    events.TokensMoved: "about a month's sum, so in no story",
    events.PlaceSeen: "told as the rename that it shows",
    events.TokensSpent: "too frequent; `ticket` shows the sum",
    **dict.fromkeys(
        (events.NameReleased, events.PromptSaved, events.ServicePaused, events.ServiceResumed),
        "about the installation, so in no story",
    ),
    **dict.fromkeys((events.TokenCreated, events.TokenRevoked), "about access to the API, so in no story"),
}

# A plain string is in the log for ever. These field names hold ids, names, hashes and times.
IDENTIFIERS = {
    *("by", "by_id", "head", "requester", "request", "directed_by", "foreign_commits", "agents", "executors"),
    *("ticket", "tickets", "stop_tickets", "was", "decision", "assignment", "trigger", "triggers", "key", "notice"),
    *("quotes", "owned", "served", "target", "thread", "to", "also", "pull_request", "url", "facts", "labels"),
    *("source", "scope", "row", "rules", "sender", "sender_id", "account", "strangers", "actor", "name", "role"),
    *("hash", "previous", "made_from", "policy", "issued_under", "checked_against", "default", "fingerprint", "origin"),
    *("model", "prompts", "branch", "commits", "merge_commit", "sudo_user"),
    *("configuration", "executor", "release", "version", "models", "worker", "settings", "month", "spent_at", "limit"),
    *("transcripts", "written_at", "first_recorded"),
    *("from_revision", "to_revision", "from_database", "to_database"),
    *("commit", "places", "rule", "before", "after", "detours", "threads"),
    *("place", "place_id", "works_in", "former_place", "former_works_in", "table", "team", "joined", "left"),
    *("at", "sent_at", "not_before", "since", "until", "source_time", "expires_at", "merged_at", "base"),
}
# The host or a Channel words these, and puts no message into them.
OWN_WORDS = {(events.EvalFailed, "problem"), (events.ReplyQueued, "parts"), (events.ReplyWithdrawn, "cause")}
OWN_WORDS |= {(events.TeamUnreadable, "cause"), (events.ModelCalled, "problem")}


def sentences(event):
    state = SimpleNamespace(prefetch_texts=lambda ids: None, text=lambda id: "words")
    story = [LoggedEvent(1, "", filled(events.TriggerReceived)), LoggedEvent(2, "", event)]
    return [entry for entry in msgspec.to_builtins(Narrator(state, story).story()) if entry["position"] == 2]


def plain_strings(node, place=None):
    """Each (struct, field) that can hold a string. The policy is the operators' own, and `Text` is the safe way."""
    if isinstance(node, inspect.StrType):
        yield place
    elif isinstance(node, inspect.StructType):
        for field in node.fields if node.cls not in (Text, Policy) else ():
            yield from plain_strings(field.type, (node.cls, field.name))
    else:
        inner = [getattr(node, name) for name in ("item_type", "key_type", "value_type") if hasattr(node, name)]
        for each in (*inner, *getattr(node, "types", ())):
            yield from plain_strings(each, place)


@each_event
def test_it_has_a_fold(kind):
    assert kind in FOLDS, "give it a fold in projections/folds, or pass it to `changes_nothing`"


@each_event
def test_why_has_a_sentence_for_it_unless_it_is_listed_as_not_told(kind):
    required = {
        field.name: getattr(filled(kind), field.name) for field in msgspec.structs.fields(kind) if field.required
    }
    told = sentences(filled(kind)) or sentences(kind(**required))
    assert bool(told) == (kind not in NOT_TOLD), "give it a sentence in mandated/audit/why, or list it in NOT_TOLD"


@each_event
def test_redaction_finds_every_text_that_it_refers_to(kind):
    event = filled(kind)
    stored = re.findall(rb'{"id":([0-9]+),"digest"', codec.encode(event))
    assert [text.id for text in codec.texts_in(event)] == list(map(int, stored)), "`texts_in` misses a field"


@each_event
def test_it_keeps_no_free_text_where_redaction_cannot_erase_it(kind):
    unknown = {place for place in plain_strings(inspect.type_info(kind)) if place[1] not in IDENTIFIERS} - OWN_WORDS
    assert not unknown, "make it a `Text` if a person or a model writes it, or else add its name to IDENTIFIERS"
