"""The pages of the policy and the prompts."""

from difflib import unified_diff
from typing import Final

from starlette.responses import Response

from eventlog.texts import REDACTED
from eventlog.untrusted import BadInput
from mandated.assessment.prompts import SKILLS
from mandated.engine.state import Refused
from mandated.queries import policies
from mandated.queries.answers import as_dict
from mandated.queries.prompts import PromptRevision, in_force, removed_skills, text_named
from mandated.queries.prompts import history as prompt_history
from mandated.web.api import settings
from mandated.web.arguments import Arguments
from mandated.web.panel.rendering import fragment, page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot

_SIMULATED: Final = 20_000


class StartingVersion(Arguments, frozen=True):
    version: str | None = None


class DraftWithBase(settings.Draft, frozen=True):
    base: str = ""


def policy(call: HttpCall, state: Snapshot) -> Response:
    hash, history = state.global_state.policy, policies.policy_history(state)
    return page(
        "policy.html",
        call,
        state,
        hash=hash,
        policy=state.policy(hash),
        history=history[::-1],
        proposals=settings.open_proposals(call, state),
    )


class PlaceIfAny(settings.OnePlace, frozen=True):
    place: str = ""


def explanation(call: HttpCall, state: Snapshot, given: PlaceIfAny) -> Response:
    if not given.place:
        return page("explanation.html", call, state, found=None, problem=None)
    try:
        found = settings.explain_policy(call, state, given)
    except (Refused, BadInput) as error:
        return page("explanation.html", call, state, found=None, problem=str(error))
    return page("explanation.html", call, state, found=found)


def editor(call: HttpCall, state: Snapshot, given: StartingVersion) -> Response:
    base = state.global_state.policy
    start = policies.version_named(state, given.version) if given.version else base
    toml, total = policies.as_toml(state.policy(start)), state.global_state.decisions
    return page("editor.html", call, state, base=base, start=start, toml=toml, total=total, simulated=_SIMULATED)


def simulation(call: HttpCall, state: Snapshot, given: DraftWithBase) -> Response:
    return fragment("simulation.html", call, draft=given, result=settings.simulate_policy(call, state, given))


def prompts(call: HttpCall, state: Snapshot) -> Response:
    return page("prompts.html", call, state, prompts=in_force(state), removed=removed_skills(state))


def skill(call: HttpCall, state: Snapshot, given: settings.OnePrompt) -> Response:
    return prompt(call, state, settings.OnePrompt(name=SKILLS + given.name.removeprefix(SKILLS)))


def prompt(call: HttpCall, state: Snapshot, given: settings.OnePrompt) -> Response:
    its, revisions = text_named(state, given.name), prompt_history(state, given.name)
    history = [
        as_dict(revision) | {"lines": _step(before, revision, its.default), "erased": revision.text == REDACTED}
        for before, revision in zip([None, *revisions], revisions, strict=False)
    ]
    from_default = _changed(its.default, its.text)
    return page("prompt.html", call, state, prompt=its, history=history[::-1], from_default=from_default)


def _step(before: PromptRevision | None, revision: PromptRevision, default: str | None) -> list[str] | None:
    """None if one side is a built-in text of an earlier release, which the log does not have."""
    old = before.text if before else None
    if (old is None or revision.text is None) and not revision.default_is_current:
        return None
    return _changed(old or default, revision.text or default)


def _changed(old: str | None, new: str | None) -> list[str]:
    """Each line begins with `+`, `-` or a space; `@` marks a gap."""
    return list(unified_diff((old or "").splitlines(), (new or "").splitlines(), n=1, lineterm=""))[3:]
