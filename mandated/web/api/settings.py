"""The policy and the prompts."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.audit.explain import PlaceExplanation
from mandated.audit.simulate.replay import Simulation, simulate
from mandated.commands import policy_changes, requests
from mandated.commands.explaining import explain_place
from mandated.commands.policy_warnings import ProposalWithWarnings, proposals_with_warnings, warnings_about
from mandated.commands.system_prompts import system_prompt
from mandated.engine.proposals import must_propose
from mandated.home.drafts import parse_draft
from mandated.queries import policies, policy_files
from mandated.queries.answers import Json, extend
from mandated.queries.filters import Latest, PolicyHash
from mandated.queries.prompts import PromptRevision, PromptText, history, in_force, text_named
from mandated.web.arguments import Arguments, At, Reason
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot

Toml = Annotated[str, Meta(description="The whole policy, as in policy.toml.")]


class OneVersion(Arguments, frozen=True):
    version: PolicyHash = None
    at: At = None


class TwoVersions(Arguments, frozen=True):
    old: str
    new: PolicyHash = None


class OnePlace(Arguments, frozen=True):
    place: Annotated[str, Meta(description="SOURCE:PLACE, such as gh:acme/web.")]
    name: Annotated[str | None, Meta(description="A login, to see what that person may do there.")] = None
    at: At = None


class Draft(Arguments, frozen=True):
    toml: Toml
    limit: Latest = None


class PolicyChange(Arguments, frozen=True):
    toml: Toml
    base: Annotated[str, Meta(description="The hash of the version that it was made from; empty if there was none.")]
    reason: Reason = None


class OnProposal(Arguments, frozen=True):
    hash: Annotated[str, Meta(description="The proposal's hash, or at least its first 7 digits.")]
    reason: Reason = None


class OnePrompt(Arguments, frozen=True):
    name: str


class PromptRole(Arguments, frozen=True):
    role: Literal["router", "executor"]
    ticket: Annotated[str | None, Meta(description="For the executor: the Ticket, such as T-1.")] = None
    place: Annotated[str | None, Meta(description="For the router: only the rules of this SOURCE:PLACE.")] = None
    at: At = None


class PromptChange(OnePrompt, frozen=True):
    text: Annotated[str | None, Meta(description="Null goes back to the default, or removes a skill.")]
    base: Annotated[int, Meta(description="The revision that it was made from.")]
    reason: Reason = None


class PolicyDiff(Struct, rename={"old": "from", "new": "to"}):
    old: str
    new: str | None
    changes: list[policies.Change]


class DraftSimulation(Simulation):
    changes: list[policies.Change]
    warnings: list[str]
    needs_approval: bool


class PolicyResult(Struct):
    policy: str
    changed: bool
    tickets: list[str]
    reasons: dict[str, list[str]]
    proposed: bool
    stale: list[str]
    warnings: list[str]
    message: str | None = None


class WithdrawnProposal(Struct):
    policy: str
    withdrawn: bool


class PromptWithHistory(PromptText):
    history: list[PromptRevision]


class PromptResult(Struct):
    name: str
    revision: int
    changed: bool


def policy(state: Snapshot, given: OneVersion) -> Json:
    """Show a version of the policy: by default, the one in force."""
    hash = policies.version_named(state, given.version) if given.version else state.global_state.policy
    toml = policy_files.as_file(state, hash) if hash else policies.as_toml(state.policy(None))
    return policies.policy_json(hash, state.policy(hash)) | {"toml": toml}


def policy_diff(state: Snapshot, given: TwoVersions) -> PolicyDiff:
    """Compare two versions. Without `new`, it is the one in force."""
    old = policies.version_named(state, given.old)
    new = policies.version_named(state, given.new) if given.new else state.global_state.policy
    return PolicyDiff(old, new, policies.differences(state.policy(old), state.policy(new)))


def simulate_policy(call: HttpCall, state: Snapshot, given: Draft) -> DraftSimulation:
    """Show which recorded Decisions would differ under a draft. It writes nothing."""
    draft, installation = _draft(call, given.toml), call.app.installation
    result = simulate(state, draft, limit=given.limit, has_model=installation.has_model)
    changes = policies.differences(state.policy_in_force, draft)
    return extend(
        result,
        DraftSimulation,
        changes=changes,
        warnings=warnings_about(state, draft, installation.config),
        needs_approval=must_propose(state, draft),
    )


def open_proposals(call: HttpCall, state: Snapshot) -> list[ProposalWithWarnings]:
    """List the changes of the policy that wait for a second person."""
    return proposals_with_warnings(state, call.app.installation.config)


def explain_policy(call: HttpCall, state: Snapshot, given: OnePlace) -> PlaceExplanation:
    """Show the settings in a place, where each comes from, and what a person may do there."""
    return explain_place(state, call.app.installation, given.place, given.name)


def apply_policy(call: HttpCall, given: PolicyChange) -> Annotated[requests.WriteRequest, PolicyResult]:
    """Put a policy in force, or propose it if it needs a second person. `base` must still be in force."""
    draft, person, text = _draft(call, given.toml), call.person(given.reason), given.toml.removeprefix("\ufeff")
    return policy_changes.ApplyPolicy(policy=draft, origin=call.origin, person=person, base=given.base, text=text)


def approve_policy(call: HttpCall, given: OnProposal) -> Annotated[requests.WriteRequest, PolicyResult]:
    """Put someone else's proposal in force."""
    return policy_changes.ApprovePolicy(hash=given.hash, person=call.person(given.reason))


def withdraw_proposal(call: HttpCall, given: OnProposal) -> Annotated[requests.WriteRequest, WithdrawnProposal]:
    """Close a proposal without putting it in force."""
    return policy_changes.WithdrawProposal(hash=given.hash, person=call.person(given.reason))


def _draft(call: HttpCall, toml: str) -> Policy:
    return parse_draft(toml.removeprefix("\ufeff"), call.app.installation.config, "the draft")


def prompts(state: Snapshot) -> list[PromptText]:
    """List the built-in texts and the team's skills."""
    return in_force(state)


def prompt(state: Snapshot, given: OnePrompt) -> PromptWithHistory:
    """Show a text in force, with its default and its revisions."""
    return extend(text_named(state, given.name), PromptWithHistory, history=history(state, given.name))


def render_prompt(call: HttpCall, state: Snapshot, given: PromptRole) -> Json:
    """Show the system prompt exactly as that role would read it."""
    if given.ticket and given.role == "router":
        raise BadInput("the router's prompt is the same for every Ticket")
    return system_prompt(state, call.app.installation, given.role, given.ticket, given.place)


def save_prompt(call: HttpCall, given: PromptChange) -> Annotated[requests.WriteRequest, PromptResult]:
    """Save a revision. It is refused if the latest is no longer `base`."""
    text, person = given.text and given.text.removeprefix("\ufeff"), call.person(given.reason)
    return requests.SavePrompt(name=given.name, text=text, base=given.base, origin=call.origin, person=person)
