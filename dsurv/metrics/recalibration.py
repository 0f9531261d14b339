"""The logistic regression of events on the logit of their predicted hazard, within periods."""

from collections.abc import Callable
from math import nan

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.metrics.segments import logistic_sums
from dsurv.metrics.predictions import Cells

_MOST_STEPS = 200
_LEFT_OUT = -1e30  # the intercept of a period that is to add nothing to the sums

# At a point: the loss, Newton's step, and the step times minus the gradient.
Quadratic = Callable[[Floats], tuple[float, Floats, float]]


def recalibrate(cells: Cells, weight: Floats) -> tuple[float, float]:
    """The calibration intercept and slope (Cox 1958), or NaN where the likelihood has no maximum.

    The slope is fitted beside an intercept for each period, and the one intercept given that slope.
    `weight` is by cell, and is overwritten.
    """
    regression = _Regression(cells, weight)
    if not regression.has_slope:
        return nan, nan
    *intercepts, slope = _newton(regression.within_periods, regression.start)
    if np.isnan(slope):
        return nan, nan
    used = regression.is_used
    uncentred = intercepts - slope * regression.centres[used]
    start = np.average(uncentred, weights=regression.events[used])
    (intercept,) = _newton(lambda point: regression.pooled(point[0], slope), np.array([start]))
    return float(intercept), float(slope)


class _Regression:
    def __init__(self, cells: Cells, weight: Floats) -> None:
        size, failed = cells.matrix.shape[1], cells.event_cells
        self.periods: Indices = np.repeat(cells.first - cells.starts[:-1], cells.stop - cells.first)
        self.periods += np.arange(len(weight))
        self.weight, self.logits = weight, 1 - cells.hazard
        with np.errstate(divide="ignore"):
            np.log(np.divide(cells.hazard, self.logits, out=self.logits), out=self.logits)
        certain = np.flatnonzero(np.isinf(self.logits))
        weight[certain], failed = 0, failed[np.isfinite(self.logits[failed])]
        periods, logits = self.periods[failed], self.logits[failed]
        self.events = np.bincount(periods, weight[failed], size)
        # Centred on the events, so that hazards which barely differ give a well-posed system.
        totals = np.bincount(periods, weight[failed] * logits, size)
        self.centres = totals / np.where(self.events > 0, self.events, 1)
        least, most = _ranges(periods, logits, size)
        # For a moment, all but the survivors' cells lie in a spare period.
        moved = np.append(certain, failed)
        homes, self.periods[moved], self.logits[certain] = self.periods[moved], size, 0
        lowest, highest = _ranges(self.periods, self.logits, size)
        survivors = np.bincount(self.periods, weight, size + 1)[:size]
        self.periods[moved] = homes
        self.is_used = (self.events > 0) & (survivors > 0)
        self.has_slope = min((most - lowest).max(), (highest - least).max()) > 1e-10
        self.start = np.append(np.log(self.events[self.is_used] / survivors[self.is_used]), 0.0)

    def within_periods(self, point: Floats) -> tuple[float, Floats, float]:
        """`point` holds the intercepts of the periods with both outcomes, and then the slope."""
        intercepts, events = np.full(len(self.events), _LEFT_OUT), self.events[self.is_used]
        intercepts[self.is_used] = point[:-1]
        loss, sums = self._sums(intercepts, point[-1])
        expected, moment, curvature, cross, square = sums[:, self.is_used]
        score = np.append(events - expected, -moment.sum())
        means = cross / curvature
        step = (score[-1] - means @ score[:-1]) / (square - means * cross).sum()
        steps = np.append(score[:-1] / curvature - means * step, step)
        return loss - float(events @ point[:-1]), steps, steps @ score

    def pooled(self, intercept: float, slope: float) -> tuple[float, Floats, float]:
        intercepts = intercept + slope * self.centres
        loss, sums = self._sums(intercepts, slope)
        score = self.events.sum() - sums[0].sum()
        step = score / sums[2].sum()
        return loss - float(self.events @ intercepts), np.array([step]), step * score

    def _sums(self, intercepts: Floats, slope: float) -> tuple[float, Floats]:
        return logistic_sums(
            self.logits, self.weight, self.periods, intercepts, self.centres, slope
        )


def _ranges(periods: Indices, values: Floats, size: int) -> tuple[Floats, Floats]:
    least, most = np.full(size + 1, np.inf), np.full(size + 1, -np.inf)
    np.minimum.at(least, periods, values)
    np.maximum.at(most, periods, values)
    return least[:size], most[:size]


def _newton(quadratic: Quadratic, point: Floats) -> Floats:
    """The minimum by Newton's method with step halving, or NaN if there is none."""
    least, step = np.inf, np.zeros(len(point))
    for _ in range(_MOST_STEPS):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            loss, onward, gain = quadratic(point + step)
        if not (loss <= least * (1 + 1e-13) and 0 <= gain < np.inf):
            step /= 2
            continue
        point, least, step = point + step, loss, onward
        if gain <= 1e-11 * loss:  # convergence is quadratic, so this step is the last
            return point + step
    return np.full(len(point), nan)
