"""Spells in continuous time, on the grid of the distinct event times."""

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv.data.checks import first_row
from dsurv.data.outcome import Outcome
from dsurv.data.spells import Spells

ROUNDING = 1e-12  # times within this share of each other are tied


def times_reached(times: Floats, moments: Floats) -> Indices:
    """How many of the sorted `times` lie at or before each moment."""
    return np.searchsorted(times, moments * (1 + ROUNDING), side="right")


def spells_at_event_times(outcome: Outcome, weight: Floats) -> Spells:
    """Sorted by time, and without the rows that are at risk at no event time."""
    rows = np.argsort(outcome.time)
    if not weight.all():
        rows = rows[weight[rows] > 0]
    time, event = outcome.time[rows], outcome.event[rows]
    # Where each run of tied times starts, and then only the runs that hold an event.
    is_start = np.concatenate([[True], time[1:] > time[:-1] * (1 + ROUNDING)])
    starts = np.flatnonzero(is_start)
    is_start[starts] = event if len(starts) == len(rows) else np.logical_or.reduceat(event, starts)
    times, stop = time[is_start], is_start.cumsum()
    if outcome.entry.any():
        first = np.minimum(times_reached(times, outcome.entry[rows]), stop - event)
        kept: Indices | slice = np.flatnonzero(first < stop)
    else:
        first, kept = np.zeros(len(rows), np.intp), slice(first_row(is_start), None)
    rows = rows[kept]
    return Spells(times, rows, first[kept], stop[kept], event[kept], weight[rows])
