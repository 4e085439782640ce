"""What a person should know before a draft or a proposal is put in force."""

from eventlog.policy import Policy
from mandated.home.config import Config
from mandated.home.drafts import draft_warnings
from mandated.queries.answers import extend
from mandated.queries.bindings import binding_warnings
from mandated.queries.forge_health import unread_team_warnings
from mandated.queries.proposals import ProposalView, open_proposals, version_or_proposal
from projections.snapshot import Snapshot


class ProposalWithWarnings(ProposalView):
    warnings: list[str]


def warnings_about(state: Snapshot, draft: Policy, config: Config) -> list[str]:
    return [
        *draft_warnings(draft, config),
        *binding_warnings(state, state.events_about("name"), draft),
        *unread_team_warnings(state, draft),
    ]


def proposals_with_warnings(state: Snapshot, config: Config) -> list[ProposalWithWarnings]:
    found = []
    for proposal in open_proposals(state):
        _, draft = version_or_proposal(state, proposal.policy)
        found.append(extend(proposal, ProposalWithWarnings, warnings=warnings_about(state, draft, config)))
    return found
