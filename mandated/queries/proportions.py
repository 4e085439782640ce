"""A proportion with its confidence interval."""

from math import sqrt
from statistics import NormalDist
from typing import Final, NamedTuple

CONFIDENCE: Final = 0.95
_Z: Final = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Estimate(NamedTuple):
    estimate: float
    low: float
    high: float


def wilson(hits: int, trials: int) -> Estimate:
    """Wilson's score interval. Unlike the normal approximation, it does not call five out of five certain."""
    centre = (hits + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * sqrt(hits * (trials - hits) / trials + _Z**2 / 4) / (trials + _Z**2)
    return Estimate(hits / trials, centre - half if hits else 0.0, centre + half if hits < trials else 1.0)
