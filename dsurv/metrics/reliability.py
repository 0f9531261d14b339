"""Whether events happen as often as the predicted hazards say."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.metrics.segments import bin_totals, counts_below
from dsurv.data.checks import check_count
from dsurv.data.summaries import (
    critical_value,
    effective_count,
    quantiles,
    widening,
    wilson_interval,
)
from dsurv.metrics.predictions import Cells, read_cells
from dsurv.metrics.recalibration import recalibrate

MAX_BINS = 10_000


class Calibration(NamedTuple):
    """Arrays by bin, in order of rising hazard, and the logistic recalibration.

    Attributes
    ----------
    predicted, observed : the mean hazard, and the events per person-period
    lower, upper : Wilson's interval for `observed`, design-based under sampling weights
    at_risk : the person-periods
    intercept, slope : of logit P(event) = intercept + slope * logit(hazard)
        Ideally 0 and 1. The slope compares rows within a period, so the baseline earns none of it:
        it is below 1 where the predictions are too extreme, and 0 where they are noise.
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
    weight_type: str = "auto",
) -> Calibration:
    """Observed against predicted hazard, in bins that hold equal shares of the person-periods.

    Equal hazards share a bin, so there may be fewer than `n_bins`. The recalibration leaves out
    hazards of exactly 0 or 1. It is NaN where it has no finite estimate: with one distinct
    hazard in each period, no event, or hazards that separate the events from the rest.

    The other arguments are as in `predictive_deviance`, except that hazards for several causes are
    summed to that of any event. `level` is that of the intervals.
    """
    n_bins, z = check_count("n_bins", n_bins, 1, MAX_BINS), critical_value(level)
    cells = read_cells(y, hazard, times, sample_weight, weight_type, cause, causes)
    values, weight = cells.hazard, np.repeat(cells.weight, cells.stop - cells.first)
    # The allowance keeps together hazards that differ only by rounding.
    edges = quantiles(values, weight, np.arange(1, n_bins + 1) / n_bins)[:-1] * (1 + 1e-12)
    at_risk, expected = bin_totals(values, weight, edges)
    events = bin_totals(values[cells.event_cells], cells.weight[cells.event], edges)[0]
    is_filled = at_risk > 0
    observed = np.minimum(events / np.where(is_filled, at_risk, 1), 1)
    counts, reach = at_risk, np.full(len(at_risk), z)
    if cells.is_sampling:
        counts, wider = _by_design(cells, weight, counts_below(edges, values), observed, at_risk)
        reach *= wider
    at_risk, expected, observed, counts, reach = np.compress(
        is_filled, [at_risk, expected, observed, counts, reach], axis=1
    )
    return Calibration(
        expected / at_risk,
        observed,
        *wilson_interval(observed, counts, reach),
        at_risk,
        *recalibrate(cells, weight),
    )


def _by_design(
    cells: Cells, weight: Floats, bins: Indices, observed: Floats, at_risk: Floats
) -> tuple[Floats, Floats]:
    """Each bin's effective size, and the `widening` of its interval.

    The variance is between subjects, as a subject's weight may depend on how it ended.
    """
    n_bins = len(at_risk)
    squares = np.bincount(bins, weight**2, n_bins)
    event_squares = np.bincount(bins[cells.event_cells], cells.weight[cells.event] ** 2, n_bins)
    wider = widening(event_squares, observed * at_risk, squares, at_risk)
    errors = -observed[bins]
    errors[cells.event_cells] += 1
    bounds = cells.starts[cells.subject_starts]
    by_subject = csr_array((errors * weight, bins, bounds), (len(bounds) - 1, n_bins))
    by_subject.sum_duplicates()  # which overwrites bins
    variance = np.bincount(by_subject.indices, by_subject.data.astype(float) ** 2, n_bins)
    variance = variance / np.where(at_risk > 0, at_risk, 1) ** 2
    return effective_count(observed, variance, at_risk, squares), wider
