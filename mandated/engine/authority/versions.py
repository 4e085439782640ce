"""Every released version of the rules of authority, so that a Decision is checked by the rules that made it.

The Engine runs only the latest. To change what any of `AuthorityRules` answers, raise `gate.VERSION`, and describe
the previous version here by how it differs. A test compares each old version with what its release answered.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

from msgspec.structs import replace

from eventlog.events import GateInputs, GateResult, Mandate
from eventlog.policy import Policy
from eventlog.vocabulary import RevalidationReason
from mandated.engine.authority import gate, revalidation, senders
from mandated.engine.state import Projected
from projections.records import Ticket, Trigger


class AuthorityRules(NamedTuple):
    version: int
    gate_inputs: Callable[[Projected, Policy, Trigger, str | None], GateInputs]
    gate: Callable[[GateInputs, Policy], GateResult]
    acting_rules: Callable[[GateInputs, Policy, tuple[str, ...]], tuple[str, ...]]
    only_observed: Callable[[GateInputs, GateResult, Policy, tuple[str, ...]], bool]
    written_before_stop: Callable[[Projected, Trigger], bool]
    may_resume: Callable[[Projected, Policy, Ticket, Trigger], bool]
    revalidation_failure: Callable[[Projected, Mandate, Policy, bool], RevalidationReason | None]


CURRENT: Final = AuthorityRules(
    gate.VERSION,
    senders.gate_inputs,
    gate.gate,
    gate.acting_rules,
    gate.only_observed,
    senders.written_before_stop,
    senders.may_resume,
    revalidation.revalidation_failure,
)


def _open_in_public(policy: Policy) -> Policy:
    sources = {
        name: replace(source, unlisted_followup="inferred_in_public")
        if source.takes_followups(public=False)
        else source
        for name, source in policy.sources.items()
    }
    return replace(policy, sources=sources)


# Release 0.1 recorded no places, did not tell public ones from private ones, and ordered stops only by their arrival.
_VERSION_1: Final = CURRENT._replace(
    version=1,
    gate_inputs=lambda state, policy, trigger, works_in: replace(
        CURRENT.gate_inputs(state, policy, trigger, None), public=False, place=None
    ),
    gate=lambda inputs, policy: replace(CURRENT.gate(inputs, policy), version=1),
    written_before_stop=lambda state, trigger: False,
    revalidation_failure=lambda state, mandate, policy, listens: CURRENT.revalidation_failure(
        state, mandate, _open_in_public(policy), listens
    ),
)

AUTHORITY_RULES: Final = {rules.version: rules for rules in (_VERSION_1, CURRENT)}
