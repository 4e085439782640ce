"""Why an approval or a rejection does not count, in words for a reply and for `why`."""

from typing import Final

from eventlog.vocabulary import VerdictFault
from mandated.engine.authority.approvers import MIN_DIGITS

FAULTS: Final[dict[VerdictFault, str]] = {
    "backfilled": "it is backfilled history",
    "recalled": "the message was deleted",
    "restored": "it was written in a time whose record was lost in a restore",
    "not_a_person": "it is not known to be from a person",
    "other_thread": "it was not written on one of a Ticket's own Threads",
    "nothing_held": "no commit was waiting for approval",
    "too_short": f"it does not name a commit by {MIN_DIGITS} or more digits",
    "other_commit": "it does not name the commit that is held",
    "ambiguous": "its digits fit more than one commit that has been held",
    "not_an_approver": "the policy does not let its sender approve these files",
    "requester": "its sender asked for this work",
    "directed": "the agent has read a message from its sender",
    "rejected_since": "its sender has rejected the commit since",
    "unclear": "it goes on after the commit, so it may be a condition or a question",
    "no_reason": "it gives no reason for the agent to act on",
}
