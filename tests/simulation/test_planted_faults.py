"""A simulation that finds nothing proves something only if it would have."""

import warnings
from itertools import chain

import pytest

from tests.simulation import company_faults, faults, promises
from tests.simulation.clock import Stuck
from tests.simulation.company import CompanyWorld
from tests.simulation.faults import no_stop_check_in, skips_the_stop_check
from tests.simulation.guarded import GuardedWorld
from tests.simulation.rare_timing import FullDiskAfterStop, StopBeforeReply, WholeSeconds
from tests.simulation.twins import compare_twins
from tests.simulation.world import World, theme_of

# Each with the promise that it breaks, and a seed that shows it.
FAULTS = [
    (faults.the_gate_forgets_that_a_ticket_was_stopped, promises.GATE, 72),
    (faults.a_listed_name_is_enough_without_its_account, promises.GATE, 0),
    (faults.a_rule_on_trial_starts_work, promises.MANDATE, 34),
    (faults.revalidation_always_passes, promises.MANDATE, 84),
    (faults.a_message_that_is_let_go_waits_for_nothing, promises.NOT_LOST, 4),
    (faults.a_ticket_ends_without_letting_go, promises.NOT_LOST, 60),
    (faults.a_restart_forgets_the_interrupted_turns, promises.NOT_LOST, 0),
    (faults.the_newest_message_is_judged_first, promises.IN_ORDER, 22),
    (faults.the_channel_is_not_told_of_an_earlier_attempt, promises.ONCE, 4),
    (faults.the_engine_changes_a_record_behind_the_folds, promises.REBUILT, 0),
    (faults.a_stopped_ticket_stays_subscribed, promises.STOP, 1),
    (faults.a_stop_leaves_the_process_running, promises.STOP, 113),
    (skips_the_stop_check("Publishing._may_go_out"), promises.STOP, 113),
    (skips_the_stop_check("Turns.attempt"), promises.STOP, 113),
    (skips_the_stop_check("take_call"), promises.STOP, 17),
    (no_stop_check_in("engine.intake.receiving", "receive"), promises.BEFORE_STOP, 49),
    (no_stop_check_in("engine.intake.receiving", "_take_notice"), promises.STOP, 1),
    (skips_the_stop_check("ModelCalls._ask"), promises.BEFORE_STOP, 281),
    (no_stop_check_in("engine.redaction", "redact"), promises.STOP, 189),
    (skips_the_stop_check("Replies.attempt"), promises.STOP, 17),
    (skips_the_stop_check("Service._plan"), promises.STOP, 1),
    (faults.a_late_request_is_judged_like_any_other, promises.BEFORE_STOP, 1),
    (faults.a_stop_spares_what_has_its_own_time, promises.BEFORE_STOP, 1),
    (faults.a_late_message_joins_a_newer_ticket, promises.BEFORE_STOP, 25),
    (faults.a_stopped_request_can_be_reevaluated, promises.REEVALUATED, 9),
    (faults.bulk_reevaluation_overlooks_later_tickets, promises.REEVALUATED, 12),
    (faults.publishing_does_not_wait_for_the_model_to_read_a_stop, promises.STOP, 9),
    (faults.public_places_count_as_private, promises.STRANGERS, 38),
    (faults.the_latest_opening_post_is_read, promises.NO_TRACE, 12),
    (faults.backstory_is_not_filtered, promises.NO_TRACE, 0),
    (faults.strangers_count_as_history_left_out, promises.NO_TRACE, 0),
    (faults.a_requester_renews_the_budget, promises.BUDGET, 26),
    (faults.strangers_have_no_share_of_the_calls, promises.FLOOD, 26),
    (faults.a_request_waits_behind_a_flood, promises.FLOOD, 6),
    (faults.a_request_overtakes_anything, promises.IN_ORDER, 6),
    (faults.a_restore_carries_nothing_over, promises.SERVED_ONCE, 11),
    (faults.a_restore_forgets_stops, promises.STAYS_STOPPED, 7),
    (faults.messages_from_a_lost_log_count_as_new, promises.SERVED_ONCE, 51),
    (faults.a_repeated_answer_is_sent, promises.ANSWERED_ONCE, 55),
    (faults.events_take_the_time_of_the_host, promises.TIME, 7),
    (faults.a_restart_forgets_the_time_of_the_log, promises.TIME, 7),
    (faults.an_approval_outlasts_its_senders_right, promises.APPROVED, 64),
    (faults.an_approval_covers_whatever_comes_later, promises.APPROVED, 8),
    (faults.people_approve_their_own_work, promises.APPROVED, 12),
    (company_faults.the_shortest_prefix_wins, promises.GATE, 12),
    (company_faults.a_place_cannot_choose_its_rules, promises.GATE, 38),
    (company_faults.any_from_opens_a_repository_to_all, promises.GATE, 0),
    (company_faults.being_listed_anywhere_is_enough_to_attach, promises.MANDATE, 195),
    (company_faults.a_team_in_the_policy_has_no_members, promises.GATE, 0),
    (company_faults.leaving_a_forge_team_changes_nothing, promises.GATE, 12),
    (company_faults.an_unreadable_team_never_expires, promises.TEAMS, 5),
    (company_faults.judging_does_not_wait_for_a_new_team, promises.TEAMS, 7),
    (company_faults.a_renamed_repository_escapes_its_table, promises.GATE, 1),
    (company_faults.a_rename_is_noticed_only_if_the_forge_says_so, promises.RENAMED, 71),
    (company_faults.a_turn_starts_at_the_spending_limit, promises.SPENDING, 8),
    (company_faults.a_limit_overlooks_the_place_of_the_work, promises.SPENDING, 35),
    (company_faults.a_new_month_ends_no_hold, promises.SPENDING, 38),
    (company_faults.another_guise_is_a_second_person, promises.SECOND_PERSON, 3),
    (company_faults.leaving_a_limited_team_needs_no_approval, promises.SECOND_PERSON, 22),
]
# Other checks hide these faults, except at one rare moment.
WORLDS = {
    "Replies.attempt_skips_the_stop_check": StopBeforeReply,
    "Service._plan_skips_the_stop_check": FullDiskAfterStop,
    "a_stop_spares_what_has_its_own_time": WholeSeconds,
}


def first_broken(disk, promise, seed, world):
    try:
        witness = compare_twins(disk, seed) if promise == promises.NO_TRACE else world(disk, seed).run()
    except Stuck:
        return promises.SOUND
    return witness.broken[0][0] if witness.broken else None


@pytest.mark.parametrize(("plant", "promise", "seed"), FAULTS, ids=[plant.__name__ for plant, *_ in FAULTS])
def test_a_planted_fault_is_found(disk, monkeypatch, plant, promise, seed):
    plant(monkeypatch)
    world = WORLDS.get(plant.__name__, GuardedWorld if promise == promises.APPROVED else World)
    world = CompanyWorld if plant.__module__ == company_faults.__name__ else world

    # A change to the product can change what a seed does. Then another of its theme is looked for, which is slower.
    seeds = chain([seed], (other for other in range(800) if theme_of(other) == theme_of(seed)))
    found = next((each for each in seeds if first_broken(disk, promise, each, world) == promise), None)

    assert found is not None
    if found != seed:
        warnings.warn(f"{plant.__name__} is found by seed {found}; put that in FAULTS", stacklevel=1)
