"""Quantiles and proportions under frequency weights."""

from statistics import NormalDist

import numpy as np

from dsurv._core.arrays import Floats
from dsurv.data.checks import check_number

_FINE_BITS = 44  # dropping these leaves a float's exponent and 8 bits: 256 buckets to an octave


def quantiles(values: Floats, weight: Floats, shares: Floats) -> Floats:
    """The least of the non-negative `values` that has each share of the weight at or below it."""
    # Such floats order as their bits do. A histogram of the leading ones finds the few buckets
    # that hold a quantile, and only those are sorted.
    buckets = values.view(np.int64) >> _FINE_BITS
    buckets &= 2 ** (63 - _FINE_BITS) - 1  # the sign of -0.0
    buckets -= buckets.min()
    totals = np.bincount(buckets, weight)
    reached = totals.cumsum()
    targets = shares * reached[-1] * (1 - 1e-12)
    homes = np.searchsorted(reached, targets)
    is_home = np.zeros(len(totals), dtype=bool)
    is_home[homes] = True
    near = np.flatnonzero(is_home[buckets])
    near = near[np.argsort(values[near])]
    below = weight[near].cumsum() + np.where(is_home, 0, totals).cumsum()[buckets[near]]
    last_at_home = np.searchsorted(buckets[near], homes, side="right") - 1
    return values[near[np.minimum(np.searchsorted(below, targets), last_at_home)]]


def check_level(level: object) -> float:
    return check_number("level", level, 0.0, 0.999999, above=True)


def normal_reach(level: float) -> float:
    """How many standard errors a two-sided normal interval reaches."""
    return NormalDist().inv_cdf((1 + level) / 2)


def critical_value(level: object) -> float:
    return normal_reach(check_level(level))


def wilson_interval(share: Floats, count: Floats, z: float) -> tuple[Floats, Floats]:
    """Wilson's limits for a proportion, which keep their width at 0 and 1."""
    centre = (count * share + z**2 / 2) / (count + z**2)
    reach = z * np.sqrt(count * share * (1 - share) + z**2 / 4) / (count + z**2)
    return np.clip(centre - reach, 0, share), np.clip(centre + reach, share, 1)
