"""Quantiles and proportions under either kind of weight."""

from statistics import NormalDist
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import check_choice, check_number, check_weights
from dsurv.data.weights import WEIGHT_TYPES, are_sampling

_FINE_BITS = 44  # dropping these leaves a float's exponent and 8 bits: 256 buckets to an octave


def relative_weights(sample_weight: Any, n: int, weight_type: object) -> Floats:
    """For a result that is free of the weights' scale, and so the same for either kind."""
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    return check_weights(sample_weight, n)


def read_weights(sample_weight: Any, n: int, weight_type: object) -> tuple[Floats, bool]:
    """The weights, and whether they are sampling weights."""
    weight = relative_weights(sample_weight, n, weight_type)
    return weight, sample_weight is not None and are_sampling(weight, weight_type)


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


def effective_count(share: Floats, variance: Floats, total: Floats, squares: Floats) -> Floats:
    """The size of a simple sample in which `share` has this variance (Korn and Graubard 1998).

    Where the variance says nothing, as at 0 and 1, it is Kish's size, from the weights' `total`
    and the sum of their `squares`.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        kish, spread = total**2 / squares, share * (1 - share)
        return np.where(
            (spread > 1e-14) & (variance * kish > 1e-12 * spread), spread / variance, kish
        )


def widening(
    observed: Floats, events: Floats, squares: Floats, total: Floats, *, is_running: bool = False
) -> Floats:
    """A factor on the intervals along the last axis, where the heavy rows happened to be spared.

    That lowers a share and its estimated variance together. So the events' `observed` squared
    weights count as at least what the rest of the axis leads one to expect of such a risk set.
    `squares` and `total` are those of the risk sets; `is_running` is for curves that accumulate.
    """
    expected = events * squares / np.where(total > 0, total, np.inf)
    overall = expected.sum(axis=-1, keepdims=True)
    expected *= observed.sum(axis=-1, keepdims=True) / np.where(overall > 0, overall, np.inf)
    if is_running:
        expected, observed = expected.cumsum(axis=-1), observed.cumsum(axis=-1)
    return np.sqrt(np.maximum(expected / np.where(observed > 0, observed, np.inf), 1))


def wilson_interval(share: Floats, count: Floats, z: float | Floats) -> tuple[Floats, Floats]:
    """Score limits for a proportion, which keep their width at 0 and 1 (Wilson 1927)."""
    centre = (count * share + z**2 / 2) / (count + z**2)
    reach = z * np.sqrt(count * share * (1 - share) + z**2 / 4) / (count + z**2)
    return np.clip(centre - reach, 0, share), np.clip(centre + reach, share, 1)
