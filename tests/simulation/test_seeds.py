"""MANDATED_SEEDS sets the number of seeds, and MANDATED_FIRST_SEED the first."""

import os

import pytest

from tests.simulation.world import World

FIRST = int(os.environ.get("MANDATED_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("MANDATED_SEEDS", "200")))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_promise_is_kept(disk, seed):
    referee = World(disk, seed).run()

    if referee.broken:
        print(*referee.events, sep="\n")
        promise, detail = referee.broken[0]
        again = f"MANDATED_FIRST_SEED={seed} MANDATED_SEEDS=1 pytest tests/simulation/test_seeds.py"
        pytest.fail(f'seed {seed} broke "{promise}": {detail}\nRun it again with: {again}', pytrace=False)


def test_a_seed_makes_the_same_history_every_time(disk):
    def history(seed):
        world = World(disk, seed)
        events = world.run().events
        return world.clock.seconds, [(kind, data.get("trigger"), data.get("ticket")) for _, kind, data in events]

    assert history(1) == history(1) != history(2)
