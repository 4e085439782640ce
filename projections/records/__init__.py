"""What the log adds up to. Only folds change these records; texts are held by id."""

from projections.records.base import Record, number_of
from projections.records.effects import Effect, EffectKind, Reply, effect_key
from projections.records.global_state import (
    ALL_STRANGERS,
    Binding,
    GlobalState,
    PolicyVersion,
    Prompt,
    StrangerUsage,
    Tally,
    binding_key,
)
from projections.records.tickets import PHASE_RULES, Commit, Input, LatestReport, Question, RunningTurn, Ticket, Usage
from projections.records.triggers import Decision, Queue, Thread, Trigger, WouldAccepts

__all__ = [
    "ALL_STRANGERS",
    "PHASE_RULES",
    "Binding",
    "Commit",
    "Decision",
    "Effect",
    "EffectKind",
    "GlobalState",
    "Input",
    "LatestReport",
    "PolicyVersion",
    "Prompt",
    "Question",
    "Queue",
    "Record",
    "Reply",
    "RunningTurn",
    "StrangerUsage",
    "Tally",
    "Thread",
    "Ticket",
    "Trigger",
    "Usage",
    "WouldAccepts",
    "binding_key",
    "effect_key",
    "number_of",
]
