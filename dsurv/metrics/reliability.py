"""Whether events happen as often as the predicted hazards say."""

from typing import Any, NamedTuple

import numpy as np

from dsurv._core.arrays import Floats
from dsurv._core.segments import bin_totals
from dsurv.data.checks import check_count
from dsurv.data.summaries import critical_value, quantiles, wilson_interval
from dsurv.metrics.predictions import read_cells
from dsurv.metrics.recalibration import Group, recalibrate

MAX_BINS = 10_000


class Calibration(NamedTuple):
    """Arrays by bin, in order of rising hazard, and the logistic recalibration.

    Attributes
    ----------
    predicted, observed : the mean hazard, and the events per person-period
    lower, upper : Wilson's interval for `observed`
    at_risk : the person-periods
    intercept, slope : of logit P(event) = intercept + slope * logit(hazard)
        Ideally 0 and 1. The slope is below 1 where the predictions are too extreme.
    """

    predicted: Floats
    observed: Floats
    lower: Floats
    upper: Floats
    at_risk: Floats
    intercept: float
    slope: float


def calibration(
    y: Any,
    hazard: Any,
    times: Any = None,
    *,
    cause: Any = None,
    causes: Any = None,
    n_bins: int = 10,
    level: float = 0.95,
    sample_weight: Any = None,
) -> Calibration:
    """Observed against predicted hazard, in bins that hold equal shares of the person-periods.

    Equal hazards share a bin, so there may be fewer than `n_bins`. The recalibration leaves out
    hazards of exactly 0 or 1. It is NaN where it has no finite estimate: with one distinct
    hazard, no event, or hazards that separate the events from the rest.

    `hazard`, `times`, `cause` and `causes` are as in `predictive_deviance`, except that hazards
    for several causes are summed to that of any event. `level` is that of the intervals.
    """
    n_bins, z = check_count("n_bins", n_bins, 1, MAX_BINS), critical_value(level)
    cells = read_cells(y, hazard, times, sample_weight, cause, causes)
    values, weight = cells.hazard, np.repeat(cells.weight, cells.stop - cells.first)
    # The allowance keeps together hazards that differ only by rounding.
    edges = quantiles(values, weight, np.arange(1, n_bins + 1) / n_bins)[:-1] * (1 + 1e-12)
    at_risk, expected = bin_totals(values, weight, edges)
    failed = Group(values[cells.event_cells], cells.weight[cells.event])
    events = bin_totals(*failed, edges)[0]
    at_risk, expected, events = np.compress(at_risk > 0, [at_risk, expected, events], axis=1)
    observed = np.minimum(events / at_risk, 1)
    weight[cells.event_cells] = 0
    return Calibration(
        expected / at_risk,
        observed,
        *wilson_interval(observed, at_risk, z),
        at_risk,
        *recalibrate(failed, Group(values, weight)),
    )
