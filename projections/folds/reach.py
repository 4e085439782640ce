"""Which events it takes to show one Ticket as it was. Every kind of event is in one of these sets."""

from typing import Final

from eventlog import events
from eventlog.codec import EVENT_TYPES

Kinds = frozenset[type[events.Event]]

OF_THE_TICKET: Final[Kinds] = frozenset(
    kind for kind in EVENT_TYPES.values() if issubclass(kind, events.TicketEvent | events.ReplyEvent)
)
"""They are filed under the one Ticket that they change."""

OF_ITS_MESSAGES: Final[Kinds] = frozenset(
    {
        *(events.TriggerReceived, events.TriggerRequeued, events.TriggerRecalled, events.TriggerScreened),
        *(events.EvalFailed, events.DecisionMade),
    }
)
"""They are filed under a message, and matter to the Tickets whose own events name it."""

OF_ANY_TICKET: Final[Kinds] = frozenset({events.ThreadMoved, events.TextsRedacted})
"""They change Tickets that never name them."""

OF_APPROVERS: Final[Kinds] = frozenset(
    {
        *(events.PolicyChanged, events.NameBound, events.NameReleased),
        *(events.TeamChanged, events.TeamUnreadable, events.TeamExpired),
    }
)
"""They say who may approve, which matters to a Ticket that has asked for approval."""

NOT_SHOWN: Final[Kinds] = frozenset(
    {
        *(events.DecisionDismissed, events.DecisionLabelled, events.ApprovalIgnored, events.ModelCalled),
        *(events.MergeRecorded, events.TicketLeftBehind, events.TokensCarried, events.TokensMoved, events.PlaceSeen),
        *(events.TranscriptRecorded, events.DiffRecorded),
        *(events.PlaceRenamed, events.PlaceReplaced, events.RenamesAccepted),
        *(events.PolicyProposed, events.ProposalWithdrawn),
        *(events.PromptSaved, events.ConfigurationChanged, events.TokenCreated, events.TokenRevoked),
        *(events.ServicePaused, events.ServiceResumed, events.LogRestored, events.LogUpgraded, events.LogMoved),
    }
)
"""Their folds change nothing that `ticket` or `diff` shows."""

SHARED: Final[Kinds] = OF_ANY_TICKET | OF_APPROVERS
"""No subject leads from a Ticket to these, so a projection lists them. They must be rare."""
