"""Policy versions, prompts and the pause."""

from eventlog import events
from eventlog.instants import Instant
from projections.folds.places import follow_policy
from projections.folds.registry import changes_nothing, folds
from projections.folds.schedule import end_screening
from projections.records import (
    PolicyApplied,
    PolicyVersion,
    Prompt,
    binding_key,
    rules_group,
    trial_rules,
    version_group,
)
from projections.working_set import WorkingSet

changes_nothing(events.TokenCreated, events.TokenRevoked)
changes_nothing(events.LogUpgraded, events.LogMoved)


@folds(events.ConfigurationChanged)
def _configuration_changed(state: WorkingSet, event: events.ConfigurationChanged, position: int, at: Instant) -> None:
    state.edit_global_state().configuration = event.hash


@folds(events.PolicyChanged)
def _policy_changed(state: WorkingSet, event: events.PolicyChanged, position: int, at: Instant) -> None:
    global_state = state.edit_global_state()
    global_state.policy, global_state.policy_position = event.hash, position
    groups, trial = (version_group(event.hash), rules_group(event.policy)), trial_rules(event.policy)
    known = state.policies.get(event.hash)
    applied = (*(known.applied if known else ()), PolicyApplied(position=position, at=at, previous=event.previous))
    version = PolicyVersion(hash=event.hash, position=position, groups=groups, trial=trial, applied=applied)
    state.policies.put(event.hash, version)
    global_state.proposals = {}
    if not event.only_revokes:
        global_state.old_names, global_state.old_names_by_id = {}, {}
    follow_policy(state, event.policy)


@folds(events.LogRestored)
def _restored(state: WorkingSet, event: events.LogRestored, position: int, at: Instant) -> None:
    for hash, applied in list(state.policy_history()):
        if first := event.first_recorded.get(applied.position):
            state.policies.edit(hash)
            applied.at = first


@folds(events.PolicyProposed)
def _proposed(state: WorkingSet, event: events.PolicyProposed, position: int, at: Instant) -> None:
    state.edit_global_state().proposals[event.hash] = position


@folds(events.ProposalWithdrawn)
def _proposal_withdrawn(state: WorkingSet, event: events.ProposalWithdrawn, position: int, at: Instant) -> None:
    state.edit_global_state().proposals.pop(event.hash, None)


@folds(events.NameReleased)
def _name_released(state: WorkingSet, event: events.NameReleased, position: int, at: Instant) -> None:
    state.bindings.put(binding_key(event.source, event.list, event.name), None)


@folds(events.PromptSaved)
def _prompt_saved(state: WorkingSet, event: events.PromptSaved, position: int, at: Instant) -> None:
    text = event.text.id if event.text else None
    state.prompts.put(event.name, Prompt(name=event.name, revision=event.revision, text=text, default=event.default))


@folds(events.TextsRedacted)
def _redacted(state: WorkingSet, event: events.TextsRedacted, position: int, at: Instant) -> None:
    """An erased message asks for nothing any more, like a recalled one."""
    for subject in event.transcripts:
        state.kept_transcripts.put(subject, None)
    state.triggers.prefetch(event.triggers)
    for key in filter(state.triggers.get, event.triggers):
        trigger = state.triggers.edit(key)
        trigger.recalled = True
        end_screening(state, trigger, position)


@folds(events.ServicePaused)
def _paused(state: WorkingSet, event: events.ServicePaused, position: int, at: Instant) -> None:
    global_state = state.edit_global_state()
    global_state.paused, global_state.pause_position = True, position
    if event.restore and (gap := event.restore.gap):
        known = global_state.gap or gap
        global_state.gap = events.Gap(since=min(known.since, gap.since), until=max(known.until, gap.until))
        global_state.gap_open = True


@folds(events.ServiceResumed)
def _resumed(state: WorkingSet, event: events.ServiceResumed, position: int, at: Instant) -> None:
    global_state = state.edit_global_state()
    global_state.paused = global_state.gap_open = False
    global_state.pause_position = position
