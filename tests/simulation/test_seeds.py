import pytest

from tests.simulation.company import CompanyWorld
from tests.simulation.guarded import GuardedWorld
from tests.simulation.promises import APPROVAL_CASES, CASES, COMPANY_CASES, TWIN_CASES
from tests.simulation.rare_timing import FullDiskAfterStop, StopBeforeReply, WholeSeconds
from tests.simulation.runs import COUNT, FIRST, cases_missed, require_promises_kept
from tests.simulation.twins import compare_twins
from tests.simulation.world import World, theme_of


def play(disk, seed):
    world = World(disk, seed)
    if world.run().broken:
        print(*world.referee.events, sep="\n")
    return world.witness


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_every_promise_is_kept(disk, seed):
    require_promises_kept(play, disk, seed)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, COUNT // 5)))
def test_deleting_what_strangers_did_in_public_changes_nothing(disk, seed):
    require_promises_kept(compare_twins, disk, seed)


@pytest.mark.parametrize("seed", [30121, 30228, 30515])
def test_strangers_do_not_reorder_turns_that_wait_until_the_same_instant(disk, seed):
    require_promises_kept(compare_twins, disk, seed)


def test_a_stranger_who_writes_during_a_restart_changes_nothing(disk):
    require_promises_kept(compare_twins, disk, 30167)


def test_a_request_that_was_held_before_a_second_log_was_lost_may_be_released(disk):
    require_promises_kept(play, disk, 31027)


def test_a_restore_decides_a_message_that_was_queued_again_and_then_given_up_by_its_ticket(disk):
    require_promises_kept(play, disk, 64435)


def play_with_approvals(disk, seed):
    return GuardedWorld(disk, seed).run()


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, COUNT // 14)))
def test_every_promise_is_kept_where_paths_are_guarded(disk, seed):
    require_promises_kept(play_with_approvals, disk, seed)


def test_the_seeds_with_guarded_paths_reach_every_case(disk):
    assert not cases_missed(play_with_approvals, disk, APPROVAL_CASES, range(60))


def play_in_a_company(disk, seed):
    return CompanyWorld(disk, seed).run()


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, COUNT * 3 // 20)))
def test_every_promise_is_kept_with_places_and_teams(disk, seed):
    require_promises_kept(play_in_a_company, disk, seed)


@pytest.mark.parametrize("seed", [30004, 30071, 30124])
def test_a_late_message_under_a_repositorys_old_name_is_kept(disk, seed):
    require_promises_kept(play_in_a_company, disk, seed)


def test_a_pull_request_keeps_its_place_when_a_restore_leaves_its_ticket_behind(disk):
    require_promises_kept(play_in_a_company, disk, 41000)


def test_tokens_from_before_a_rename_was_seen_count_toward_the_old_names_limit(disk):
    require_promises_kept(play_in_a_company, disk, 60204)


def test_the_seeds_with_places_and_teams_reach_every_case(disk):
    assert not cases_missed(play_in_a_company, disk, COMPANY_CASES, range(80))


@pytest.mark.parametrize("world", [StopBeforeReply, FullDiskAfterStop, WholeSeconds])
@pytest.mark.parametrize(
    "seed", [seed for seed in range(FIRST, FIRST + max(1, COUNT // 3)) if theme_of(seed) == "stops"]
)
def test_every_promise_is_kept_under_rare_timing(disk, world, seed):
    assert not world(disk, seed).run().broken


def test_the_usual_seeds_reach_every_case(disk):
    assert not cases_missed(play, disk, CASES, range(140))
    assert not cases_missed(compare_twins, disk, TWIN_CASES, range(28))


def test_a_seed_makes_the_same_history_every_time(disk):
    def history(seed):
        world = World(disk, seed)
        world.run()
        return [(at, kind, data.get("trigger"), data.get("ticket")) for _, at, kind, data in world.referee.events]

    assert history(3) == history(3) != history(7)
