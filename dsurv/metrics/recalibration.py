"""The logistic regression of events on the logit of their predicted hazard."""

from math import log, nan
from typing import NamedTuple

import numpy as np

from dsurv._core.arrays import Floats
from dsurv.metrics.predictions import BLOCK_CELLS

_ROUGH_SIZE = 2**17  # survivors in the subsample that gives a large fit its start
_MOST_STEPS = 200


class Group(NamedTuple):
    """Person-periods with one outcome."""

    values: Floats
    weight: Floats

    def logits(self) -> Group:
        kept = (self.weight > 0) & (self.values > 0) & (self.values < 1)
        odds = self.values[kept]
        odds /= 1 - odds
        return Group(np.log(odds, out=odds), self.weight[kept])


def recalibrate(failed: Group, survived: Group) -> tuple[float, float]:
    """The intercept and slope, or NaN where the likelihood has no maximum."""
    failed, survived = failed.logits(), survived.logits()
    if not _overlap(failed, survived):
        return nan, nan
    # Centred, so that hazards which barely differ still give a well-posed system.
    centre = float(np.average(failed.values, weights=failed.weight))
    for group in (failed, survived):
        group.values[:] -= centre
    coef = np.array([log(failed.weight.sum() / survived.weight.sum()), 0.0])
    if (stride := len(survived.values) // _ROUGH_SIZE) > 1:
        rough = [Group(x[::stride].copy(), w[::stride].copy()) for x, w in (failed, survived)]
        if _overlap(*rough):
            coef = _newton(rough[0], rough[1], coef)
    intercept, slope = _newton(failed, survived, coef)
    return float(intercept - slope * centre), float(slope)


def _overlap(failed: Group, survived: Group) -> bool:
    a, b = failed.values, survived.values
    return bool(len(a) and len(b) and min(a.max() - b.min(), b.max() - a.min()) > 1e-10)


def _newton(failed: Group, survived: Group, coef: Floats) -> Floats:
    least, step = np.inf, np.zeros(2)
    for _ in range(_MOST_STEPS):
        trial = coef + step
        ones, zeros = _sums(failed, -trial), _sums(survived, trial)
        loss, (h00, h01, h11) = ones[0] + zeros[0], ones[3:] + zeros[3:]
        determinant = h00 * h11 - h01**2
        if not (loss <= least * (1 + 1e-13) and determinant > 1e-14 * h00 * h11):
            step /= 2
            continue
        coef, least, score = trial, loss, ones[1:3] - zeros[1:3]
        step = np.array([[h11, -h01], [-h01, h00]]) @ score / determinant
        if step @ score <= 1e-11 * loss:  # convergence is quadratic, so this step is the last
            return coef + step
    return np.full(2, nan)


def _sums(group: Group, coef: Floats) -> Floats:
    """Sum of w log(1 + exp(a + b x)), its two first derivatives, and its three second ones."""
    sums = np.zeros(6)
    for start in range(0, len(group.values), BLOCK_CELLS):
        x, weight = (column[start : start + BLOCK_CELLS] for column in group)
        eta = coef[0] + coef[1] * x
        capped = np.minimum(eta, 40.0)  # past this, the loss is eta itself
        odds = np.exp(capped)
        escape = 1 / (1 + odds)
        first = weight * odds * escape
        second = first * escape
        moment = second * x
        loss = weight @ (np.log1p(odds) + (eta - capped))
        sums += loss, first.sum(), first @ x, second.sum(), moment.sum(), moment @ x
    return sums
