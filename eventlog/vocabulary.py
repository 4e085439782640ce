"""The fixed sets of values that events, projections and outputs share."""

from typing import Final, Literal, get_args

SenderKind = Literal["person", "bot", "ci"]
Addressed = Literal["mention", "direct"]
Notice = Literal["merged", "closed", "moved", "recalled"]

Mode = Literal["off", "observe", "auto"]
Strength = Literal["explicit", "inferred"]
Via = Literal["addressed", "followup", "admission", "bot"]
ListName = Literal["allow", "bots"]

ActorKind = Literal["user", "token", "account", "sender"]

DecisionOutcome = Literal["accept", "stop", "ignore", "unavailable"]
EvalFailure = Literal["timeout", "model_error", "bad_assessment"]
DecisionReason = Literal[
    "not_admitted",
    "no_request",
    "observed",
    "direction_unsettled",
    "no_rule_matched",
    "no_evidence",
    "ignored_from_card",
    "attach_refused",
    "withdrawn",
    "text_dropped",
    "already_handled",
    "restored",
    "stop_not_explicit",
    "nothing_to_stop",
    "daily_limit",
    "too_long",
    "no_model",
    "timeout",
    "model_error",
    "bad_assessment",
]
Label = Literal["right", "wrong"]

TicketOutcome = Literal["completed", "dropped", "merged", "closed", "stopped"]
Hold = Literal["blocked", "failed", "over_budget"]
Phase = Literal[
    "ended",
    "undelivered",
    "awaiting_approval",
    "awaiting_answer",
    "blocked",
    "failed",
    "over_budget",
    "working",
    "queued",
    "awaiting_review",
    "idle",
]
ThreadRole = Literal["accepted", "pull_request", "attached", "followed"]
AssignmentCause = Literal["accepted", "resumed", "retried", "recovered"]
PolicyReason = Literal["rule_changed", "rule_disabled", "auto_off", "requester_removed", "restored"]
RevalidationReason = Literal["source_gone", "auto_off", "rule_disabled", "requester_removed"]

InputKind = Literal["message", "policy", "recovery", "refusal"]
ReportStatus = Literal["progress", "ready", "blocked", "failed", "dropped"]
TurnOutcome = Literal["finished", "failed", "timed_out", "not_started", "interrupted", "cancelled"]
Budget = Literal["minutes", "turns", "tokens", "loop", "tickets"]

ReplyPurpose = Literal["acknowledgement", "answer", "result", "attention"]
ReplyState = Literal["waiting", "sent", "withdrawn"]

DEFAULT_EXECUTOR = "default"
"""The name of `[executor]`."""

VerdictFault = Literal[
    "backfilled",
    "recalled",
    "restored",
    "not_a_person",
    "other_thread",
    "nothing_held",
    "too_short",
    "other_commit",
    "ambiguous",
    "not_an_approver",
    "requester",
    "directed",
    "rejected_since",
    "unclear",
    "no_reason",
]

ReviewFault = Literal["bot", "requester", "no_access", "unknown_commit", "other_commit"]
Flag = Literal[
    "unreviewed",
    "reviewer_directed",
    "requester_unmatched",
    "after_stop",
    "requester_removed",
    "unlisted_input",
    "foreign_commits",
    "unsandboxed",
]
FLAGS: Final[tuple[Flag, ...]] = get_args(Flag)
