"""The seeds of a test run. MANDATED_SEEDS sets their number, and MANDATED_FIRST_SEED the first."""

import os
from functools import cache

import pytest

FIRST = int(os.environ.get("MANDATED_FIRST_SEED", "0"))
COUNT = int(os.environ.get("MANDATED_SEEDS", "100"))


@cache
def _result(play, disk, seed):
    witness = play(disk, seed)
    return witness.broken, witness.cases


def require_promises_kept(play, disk, seed):
    if broken := _result(play, disk, seed)[0]:
        promise, detail = broken[0]
        again = f"MANDATED_FIRST_SEED={seed} MANDATED_SEEDS=1 pytest tests/simulation/test_seeds.py -k 'not usual'"
        pytest.fail(f'seed {seed} broke "{promise}": {detail}\nRun it again with: {again}', pytrace=False)


def cases_missed(play, disk, cases, seeds):
    missed = set(cases)
    for seed in seeds:
        if not (missed := missed - _result(play, disk, seed)[1].keys()):
            break
    return missed
