"""How well a risk score orders the events."""

from typing import Any

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv._core.concordance import count_controls
from dsurv.data.checks import as_finite, check_choice, check_length, check_same_index, check_weights
from dsurv.data.outcome import read_outcome


def concordance_index(
    y: Any, risk: Any, *, method: str = "harrell", sample_weight: Any = None
) -> float:
    """Harrell's C: how often an event has a higher risk than a row that outlasted it.

    Rows censored at the event's time outlasted it; rows that had not yet entered are not
    compared. Tied risks count half.
    """
    check_choice("method", method, ["harrell"])
    check_same_index(risk=risk, sample_weight=sample_weight)
    outcome, scores = read_outcome(y), as_finite("risk", risk)
    check_length("risk", scores, "y", len(outcome.time))
    weight = check_weights(sample_weight, len(scores))
    rows = np.flatnonzero(weight)
    cases = rows[outcome.event[rows]]
    late = rows[outcome.entry[rows] > outcome.time.min() * (1 - 1e-14)]
    # Backwards in time. At a tie the censored join the controls and the late entries leave,
    # then the events are cases, and only then do they join.
    censored = rows[~outcome.event[rows]]
    entries = np.concatenate([censored, late, cases, cases])
    times = np.concatenate([outcome.time[censored], outcome.entry[late], outcome.time[cases]])
    moments = _ranks(times, 1e-14 * np.abs(times))
    order = np.argsort(-np.append(moments, moments[len(times) - len(cases) :]), kind="stable")
    signs = np.repeat([1.0, -1.0, 0.0, 1.0], [len(censored), len(late), len(cases), len(cases)])
    entries, signs = entries[order], signs[order]
    ranks = _ranks(scores, np.full(len(scores), 1e-14 * np.abs(scores).max()))
    counts = count_controls(ranks[entries], signs * weight[entries], int(ranks.max()) + 1)
    concordant, comparable = counts @ weight[entries]
    if not comparable > 1e-12 * weight[cases].sum() * weight.max():
        raise ValueError("y has no event that another row outlasts, so there is no pair to order.")
    return float(concordant / comparable)


def _ranks(values: Floats, rounding: Floats) -> Indices:
    """Dense ranks, in which values that differ only by `rounding` are tied."""
    order = np.argsort(values)
    ranks = np.zeros(len(values), np.intp)
    ranks[order[1:]] = np.cumsum(np.diff(values[order]) > rounding[order[1:]])
    return ranks
