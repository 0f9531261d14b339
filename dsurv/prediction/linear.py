"""A model's linear values over time, for rows that stay as they are or follow spells."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats, Indices, Matrix, Rows
from dsurv.data.checks import (
    check_length,
)
from dsurv.data.episodes import starts_of_runs
from dsurv.data.event_times import times_reached
from dsurv.data.outcome import read_outcome, subject_order


class Linear(NamedTuple):
    """Row i has the value intercept[k] + features[i] @ loadings[:, k] at the k-th time.

    Causes add an axis before that of time. Rows marked `averaged` have an unknown frailty.
    """

    features: Rows
    loadings: Floats
    intercept: Floats
    averaged: Flags | None = None


def row_values(features: Matrix, stacked: Floats) -> Floats:
    """`stacked` holds the intercept and then the loadings."""
    flat = stacked.reshape(len(stacked), -1)
    values: Any = features * flat[1] if len(flat) == 2 else features @ flat[1:]
    values += flat[0]
    return values.reshape(len(features), *stacked.shape[1:])


def values_along(features: Matrix, rows: Indices, stacked: Floats) -> Floats:
    """As `row_values`, where rows[i, k] holds for subject i at the k-th time."""
    rows = rows.reshape(len(rows), *[1] * (stacked.ndim - 2), -1)
    values = np.repeat(stacked[:1], len(rows), axis=0)
    for j, loading in enumerate(stacked[1:]):
        values += features[rows, j] * loading
    return values


class CovariatePaths:
    """Which row of X holds for each subject at each time."""

    def __init__(self, spells: Any, n_rows: int, times: NDArray[Any]) -> None:
        outcome = read_outcome(spells)
        check_length("spells", outcome.time, "X", n_rows)
        subject = np.arange(n_rows) if outcome.subject is None else outcome.subject
        self.order = subject_order(subject, outcome.entry)
        self.subject = subject[self.order]
        self.begins = times_reached(times, outcome.entry[self.order])
        self.starts = np.append(np.flatnonzero(starts_of_runs(self.subject)), n_rows)
        self.entered = self.begins[self.starts[:-1]]

    def places(self, subjects: slice, width: int) -> Indices:
        """(subjects, times): places among those subjects' own rows, taken in `order`."""
        places = np.repeat(self.starts[subjects, None], width + 1, axis=1)
        rows = np.arange(self.starts[subjects.start], self.starts[subjects.stop])
        cells = self.subject[rows] - subjects.start, np.minimum(self.begins[rows] + 1, width)
        np.maximum.at(places, cells, rows)
        return np.maximum.accumulate(places[:, :width], axis=1) - rows[0]
