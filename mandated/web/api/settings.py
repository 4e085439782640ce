"""The policy and the prompts."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.audit.simulate.replay import Simulation, simulate
from mandated.commands import requests
from mandated.commands.system_prompts import system_prompt
from mandated.home.drafts import draft_warnings, parse_draft
from mandated.queries import policies, policy_files
from mandated.queries.answers import Json, extend
from mandated.queries.filters import Latest, PolicyHash
from mandated.queries.policies import PolicyRevision, policy_json
from mandated.queries.policies import policy_history as history_of
from mandated.queries.prompts import PromptRevision, PromptText, history, in_force, text_named
from mandated.web.api.fields import At, Reason
from mandated.web.route import Arguments, HttpCall

Toml = Annotated[str, Meta(description="The whole policy, as in policy.toml.")]


class Version(Arguments, frozen=True):
    version: PolicyHash = None
    at: At = None


class TwoVersions(Arguments, frozen=True):
    old: str
    new: PolicyHash = None


class Draft(Arguments, frozen=True):
    toml: Toml
    limit: Latest = None


class PolicyChange(Arguments, frozen=True):
    toml: Toml
    base: Annotated[str, Meta(description="The hash of the version that it was made from; empty if there was none.")]
    reason: Reason = None


class OnePrompt(Arguments, frozen=True):
    name: str


class PromptRole(Arguments, frozen=True):
    role: Literal["router", "executor"]
    ticket: Annotated[str | None, Meta(description="For the executor: the Ticket, such as T-1.")] = None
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


class PolicyResult(Struct):
    policy: str
    changed: bool
    tickets: list[str]
    reasons: dict[str, list[str]]


class PromptWithHistory(PromptText):
    history: list[PromptRevision]


class PromptResult(Struct):
    name: str
    revision: int
    changed: bool


def policy(call: HttpCall, given: Version) -> Json:
    """Show a version of the policy: by default, the one in force."""
    with call.snapshot(given.at) as state:
        hash = policies.version_named(state, given.version) if given.version else state.global_state.policy
        toml = policy_files.as_file(state, hash) if hash else policies.as_toml(state.policy(None))
        return policy_json(hash, state.policy(hash)) | {"toml": toml}


def policy_history(call: HttpCall) -> list[PolicyRevision]:
    """List every change of the policy, with who made it and why."""
    with call.snapshot() as state:
        return history_of(state)


def policy_diff(call: HttpCall, given: TwoVersions) -> PolicyDiff:
    """Compare two versions. Without `new`, it is the one in force."""
    with call.snapshot() as state:
        old = policies.version_named(state, given.old)
        new = policies.version_named(state, given.new) if given.new else state.global_state.policy
        return PolicyDiff(old, new, policies.differences(state.policy(old), state.policy(new)))


def simulate_policy(call: HttpCall, given: Draft) -> DraftSimulation:
    """Show which recorded Decisions would differ under a draft. It writes nothing."""
    draft, installation = _draft(call, given.toml), call.app.installation
    with call.snapshot() as state:
        result = simulate(state, draft, limit=given.limit, has_model=installation.has_model)
        changes = policies.differences(state.policy_in_force, draft)
    return DraftSimulation(**asdict(result), changes=changes, warnings=draft_warnings(draft, installation.config))


def apply_policy(call: HttpCall, given: PolicyChange) -> Annotated[requests.Request, PolicyResult]:
    """Put a policy in force. It is refused if the one in force is no longer `base`."""
    draft, person, text = _draft(call, given.toml), call.person(given.reason), given.toml.removeprefix("\ufeff")
    return requests.ApplyPolicy(policy=draft, origin=call.origin, person=person, base=given.base, text=text)


def _draft(call: HttpCall, toml: str) -> Policy:
    return parse_draft(toml.removeprefix("\ufeff"), call.app.installation.config, "the draft")


def prompts(call: HttpCall) -> list[PromptText]:
    """List the built-in texts and the team's skills."""
    with call.snapshot() as state:
        return in_force(state)


def prompt(call: HttpCall, given: OnePrompt) -> PromptWithHistory:
    """Show a text in force, with its default and its revisions."""
    with call.snapshot() as state:
        return extend(text_named(state, given.name), PromptWithHistory, history=history(state, given.name))


def render_prompt(call: HttpCall, given: PromptRole) -> Json:
    """Show the system prompt exactly as that role would read it."""
    if given.ticket and given.role == "router":
        raise BadInput("the router's prompt is the same for every Ticket")
    with call.snapshot(given.at) as state:
        return system_prompt(state, call.app.installation, given.role, given.ticket)


def save_prompt(call: HttpCall, given: PromptChange) -> Annotated[requests.Request, PromptResult]:
    """Save a revision. It is refused if the latest is no longer `base`."""
    text, person = given.text and given.text.removeprefix("\ufeff"), call.person(given.reason)
    return requests.SavePrompt(name=given.name, text=text, base=given.base, origin=call.origin, person=person)
