"""Applying a policy, and approving or withdrawing a proposal."""

import re
from collections.abc import Callable, Generator
from functools import partial

from eventlog.events import Event, PolicyProposed, ProposalWithdrawn
from eventlog.policy import Policy, canonical, policy_hash
from eventlog.untrusted import BadInput
from mandated.commands.requests import Context, WriteRequest
from mandated.engine import proposals, settings
from mandated.engine.notices import Affected
from mandated.engine.state import Person, Refused, Unknown, current_policy
from mandated.home.config import Config
from mandated.home.drafts import draft_warnings, parse_draft
from mandated.home.recorded_config import recorded_settings, release
from mandated.queries import policy_files
from mandated.queries.answers import Json
from mandated.queries.bindings import binding_warnings
from mandated.queries.policies import as_toml, differences
from mandated.queries.printable import short_hash
from mandated.service.transaction import Transaction


class ApplyPolicy(WriteRequest, frozen=True):
    policy: Policy
    origin: str
    person: Person
    base: str | None = None
    """The version that the draft was made from. If another is in force by now, the draft is refused."""
    text: str | None = None
    """The TOML that `policy` was read from."""
    force: bool = False
    """Apply a file even though it overwrites changes from the panel or the API."""

    async def perform(self, context: Context) -> Json:
        return await _submit(context, partial(self._apply, context.installation.config))

    def _apply(self, config: Config, state: Transaction) -> Json:
        warnings = _warnings(state, canonical(self.policy), config)
        return self.transact(state) | {"warnings": warnings}

    def transact(self, state: Transaction) -> Json:
        if self.base is not None and self.base != (state.global_state.policy or ""):
            raise Refused("the policy has changed since this draft was made; look at the change and try again")
        if self.text is not None:
            self._check_text(state, self.text)
        if not proposals.must_propose(state, self.policy):
            return _change(state, settings.apply_policy(state, self.policy, self.origin, self.person))
        state.run(proposals.propose(state, self.policy, self.origin, self.person))
        hash = policy_hash(self.policy)
        message = f"Policy {short_hash(hash)} is proposed. It is not in force until a second person approves it."
        if _removes_names(current_policy(state), self.policy):
            message += " The names that it removes stay listed until then; apply only their removal to revoke them now."
        return _result(hash, None) | {"proposed": True, "message": message}

    def _check_text(self, state: Transaction, text: str) -> None:
        policy_files.require_whole(text)
        if self.base is not None or self.force:
            return
        state.flush_log()
        if overwritten := policy_files.overwritten_changes(state, self.policy, text):
            raise Refused(
                f"this would undo a later change, or one made through the panel or the API: {', '.join(overwritten)}. "
                "Make your edits in a fresh copy from `mandated policy show`, or add --force"
            )


class ApprovePolicy(WriteRequest, frozen=True):
    hash: str
    person: Person

    async def perform(self, context: Context) -> Json:
        return await _submit(context, partial(self._approve, context.installation.config))

    def _approve(self, config: Config, state: Transaction) -> Json:
        proposal = _proposal_named(state, self.hash)
        # The configuration may have changed since.
        parse_draft(as_toml(proposal.policy), config, "the proposal")
        warnings = _warnings(state, proposal.policy, config)
        return _change(state, proposals.approve(state, proposal, self.person)) | {"warnings": warnings}


class WithdrawProposal(WriteRequest, frozen=True):
    hash: str
    person: Person

    def transact(self, state: Transaction) -> Json:
        hash = _proposal_named(state, self.hash).hash
        state.run(proposals.withdraw(state, hash, self.person))
        return {"policy": hash, "withdrawn": True}


def _warnings(state: Transaction, draft: Policy, config: Config) -> list[str]:
    """Ask before the change, which ends the bindings that it warns of."""
    state.flush_log()
    return [*draft_warnings(draft, config), *binding_warnings(state, state.log.about("name"), draft)]


def _removes_names(old: Policy, new: Policy) -> bool:
    lists = (each for each in differences(old, new) if each["key"].endswith((".allow", ".bots")))
    return any({*(each["from"] or ())} - {*(each["to"] or ())} for each in lists)


async def _submit(context: Context, command: Callable[[Transaction], Json]) -> Json:
    """A new policy is recorded with the configuration that it runs under."""
    in_use = recorded_settings(context.installation.config)

    def transact(state: Transaction) -> Json:
        answer = command(state)
        if answer["changed"]:
            state.run(settings.record_configuration(state, release(), in_use))
        return answer

    answer = await context.writer.submit(transact)
    context.writer.applies += 1
    return answer


def _change(state: Transaction, change: Generator[Event, None, Affected | None]) -> Json:
    waited = list(state.global_state.proposals)
    told, hash = state.run(change), state.global_state.policy
    stale = [each for each in waited if each != hash and each not in state.global_state.proposals]
    return _result(hash, told) | {"stale": stale}


def _result(hash: str | None, told: Affected | None) -> Json:
    changed = {"changed": told is not None, "tickets": list(told or ()), "reasons": told or {}}
    return {"policy": hash, **changed, "proposed": False, "stale": []}


def _proposal_named(state: Transaction, given: str) -> PolicyProposed:
    """Closed proposals count as matches too, or one could be swapped for another whose hash starts the same."""
    if not re.fullmatch("[0-9a-f]{7,64}", prefix := given.strip().lower()):
        raise BadInput("give the proposal's hash, or at least its first 7 digits; see `mandated policy proposals`")
    state.flush_log()
    latest = {
        event.hash: event
        for *_, event in state.log.about("proposal")
        if isinstance(event, PolicyProposed | ProposalWithdrawn) and event.hash.startswith(prefix)
    }
    if not latest:
        raise Unknown(f"no proposal has a hash that starts {prefix}; see `mandated policy proposals`")
    if len(latest) > 1:
        raise Refused(f"more than one proposal has had a hash that starts {prefix}; give the whole hash")
    (event,) = latest.values()
    if proposal := proposals.open_proposal(state, event.hash):
        return proposal
    if event.hash == state.global_state.policy:
        raise Refused(f"policy {short_hash(event.hash)} is in force already")
    cause = "it was withdrawn" if isinstance(event, ProposalWithdrawn) else "the policy has changed since it was made"
    raise Refused(f"proposal {short_hash(event.hash)} is closed, because {cause}; it has to be proposed again")
