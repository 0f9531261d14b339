"""Spells in continuous time, on the grid of the distinct event times."""

import numpy as np

from dsurv._core.aalen.event_grid import number_times
from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.outcome import Outcome
from dsurv.data.spells import Spells

ROUNDING = 1e-12  # times within this share of each other are tied


def times_reached(times: Floats, moments: Floats) -> Indices:
    """How many of the sorted `times` lie at or before each moment."""
    return np.searchsorted(times, moments * (1 + ROUNDING), side="right")


def spells_at_event_times(outcome: Outcome, weight: Floats) -> Spells:
    """Sorted by time, and without the rows that are at risk at no event time."""
    rows = outcome.time.argsort()
    if not weight.all():
        rows = rows[weight[rows] > 0]
    times, event, weight, stop = number_times(rows, outcome.time, outcome.event, weight, ROUNDING)
    if outcome.entry.any():
        first = np.minimum(times_reached(times, outcome.entry[rows]), stop - event)
        kept: Indices | slice = np.flatnonzero(first < stop)
    else:
        first, kept = np.zeros(len(rows), np.intp), slice(stop.searchsorted(1), None)
    return Spells(times, rows[kept], first[kept], stop[kept], event[kept], weight[kept])
