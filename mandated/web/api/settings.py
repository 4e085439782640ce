"""The policy and the prompts."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import asdict

from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.audit.simulate.replay import simulate
from mandated.commands import requests
from mandated.commands.system_prompts import system_prompt
from mandated.home.drafts import draft_warnings, parse_draft
from mandated.queries import policies, policy_files, prompt_texts
from mandated.queries.policies import policy_json
from mandated.queries.shapes import Json
from mandated.web.api.filters import At, Latest, PolicyHash, Reason
from mandated.web.route import Arguments, Call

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


class Reader(Arguments, frozen=True):
    role: Literal["router", "executor"]
    ticket: Annotated[str | None, Meta(description="For the executor: the Ticket, such as T-1.")] = None
    at: At = None


class PromptChange(OnePrompt, frozen=True):
    text: Annotated[str | None, Meta(description="Null goes back to the default, or removes a skill.")]
    base: Annotated[int, Meta(description="The revision that it was made from.")]
    reason: Reason = None


def policy(call: Call, given: Version) -> Json:
    """Show a version of the policy: by default, the one in force."""
    with call.snapshot(given.at) as state:
        hash = policies.version_named(state, given.version) if given.version else state.global_state.policy
        toml = policy_files.as_file(state, hash) if hash else policies.as_toml(state.policy(None))
        return policy_json(hash, state.policy(hash)) | {"toml": toml}


def policy_history(call: Call, given: Arguments) -> list[Json]:
    """List every change of the policy, with who made it and why."""
    with call.snapshot() as state:
        return policies.history(state)


def policy_diff(call: Call, given: TwoVersions) -> Json:
    """Compare two versions. Without `new`, it is the one in force."""
    with call.snapshot() as state:
        old = policies.version_named(state, given.old)
        new = policies.version_named(state, given.new) if given.new else state.global_state.policy
        return {"from": old, "to": new, "changes": policies.differences(state.policy(old), state.policy(new))}


def simulate_policy(call: Call, given: Draft) -> Json:
    """Show which recorded Decisions would differ under a draft. It writes nothing."""
    draft, installation = _draft(call, given.toml), call.node.installation
    with call.snapshot() as state:
        return asdict(simulate(state, draft, limit=given.limit, has_model=installation.has_model)) | {
            "changes": policies.differences(state.policy(state.global_state.policy), draft),
            "warnings": draft_warnings(draft, installation.config),
        }


def apply_policy(call: Call, given: PolicyChange) -> requests.Request:
    """Put a policy in force. It is refused if the one in force is no longer `base`."""
    draft, person, text = _draft(call, given.toml), call.person(given.reason), given.toml.removeprefix("\ufeff")
    return requests.ApplyPolicy(policy=draft, origin=call.origin, person=person, base=given.base, text=text)


def _draft(call: Call, toml: str) -> Policy:
    return parse_draft(toml.removeprefix("\ufeff"), call.node.installation.config, "the draft")


def prompts(call: Call, given: Arguments) -> list[Json]:
    """List the built-in texts and the team's skills."""
    with call.snapshot() as state:
        return prompt_texts.in_force(state)


def prompt(call: Call, given: OnePrompt) -> Json:
    """Show a text in force, with its default and its revisions."""
    with call.snapshot() as state:
        return prompt_texts.text_named(state, given.name) | {"history": prompt_texts.history(state, given.name)}


def render_prompt(call: Call, given: Reader) -> Json:
    """Show the system prompt exactly as that role would read it."""
    if given.ticket and given.role == "router":
        raise BadInput("the router's prompt is the same for every Ticket")
    with call.snapshot(given.at) as state:
        return system_prompt(state, call.node.installation, given.role, given.ticket)


def save_prompt(call: Call, given: PromptChange) -> requests.Request:
    """Save a revision. It is refused if the latest is no longer `base`."""
    text, person = given.text and given.text.removeprefix("\ufeff"), call.person(given.reason)
    return requests.SavePrompt(name=given.name, text=text, base=given.base, origin=call.origin, person=person)
