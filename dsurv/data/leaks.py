"""Finds the outcome among the covariates, where it would make a perfect and useless model."""

from math import lgamma, log
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import plain
from dsurv.data.covariates import Covariates, dense, submatrix
from dsurv.data.episodes import rows_by_subject, starts_of_runs
from dsurv.data.outcome import MAX_CAUSES, Outcome

_GLIMPSE = 12  # rows on which a column must look like the outcome, before it is read in full
_LEAST_SURPRISE = log(1e6)  # a likeness that chance gives more often than this is let through
_ORDER_MARGIN = 2  # times as much in logs, as a strong effect orders the times better than chance


def check_outcome_is_absent(covariates: Covariates, outcome: Outcome, weight: Floats) -> None:
    """Of each spell, and then of each subject, as a table may repeat that on all its rows."""
    columns, rows = _Columns(covariates), rows_by_subject(outcome, weight)
    columns.check(rows, outcome.entry[rows], outcome.time[rows], outcome.event[rows])
    if outcome.cause is not None and outcome.causes is not None and len(outcome.causes) > 1:
        for cause in range(len(outcome.causes)):
            columns.check_event(rows, (outcome.event & (outcome.cause == cause))[rows])
    if outcome.subject is None:
        return
    starts = np.flatnonzero(starts_of_runs(outcome.subject[rows]))
    if len(starts) < len(rows):
        end = np.maximum.reduceat(outcome.time[rows], starts)
        has_event = np.logical_or.reduceat(outcome.event[rows], starts)
        columns.check(rows[starts], outcome.entry[rows[starts]], end, has_event)


class _Columns:
    """Each check takes some `rows` of X, and arrays with an item for each of those."""

    def __init__(self, covariates: Covariates) -> None:
        self.X, self.names = covariates
        self.every = np.arange(self.X.shape[1])
        self.surprise = _LEAST_SURPRISE + log(max(len(self.every), 1))

    def check(self, rows: Indices, entry: Floats, time: Floats, event: Flags) -> None:
        self.check_event(rows, event)
        # In a person-period table the time is known when a spell starts, and is a fair covariate.
        lengths = time - entry
        if np.count_nonzero(lengths != 1) < 2:
            return
        ended = np.flatnonzero(event & (lengths != 1))
        self._check_clock(rows, entry, time, ended, "gives the time at which follow-up ends")
        if np.ptp(entry):
            if (lengths == np.rint(lengths)).all():  # grouping into periods may have moved one by 1
                ended = ended[lengths[ended] % 2 == 0]
            else:  # lengths may be equal but for the subtraction's rounding
                lengths = np.round(lengths / time.max(), 9)
            self._check_clock(rows, entry, lengths, ended, "gives the length of follow-up")

    def check_event(self, rows: Indices, event: Flags) -> None:
        cases, others = rows[event], rows[~event]
        if _log_arrangements([len(cases), len(others)]) <= self.surprise:
            return
        glimpse = self._read(cases[:_GLIMPSE]), self._read(others[:_GLIMPSE])
        for column in self.every[_marks(*glimpse) | _marks(*glimpse[::-1])]:
            one, other = (self._read(side, column) for side in (cases, others))
            is_marked = (_marks(one, other) | _marks(other, one))[0]
            if is_marked and len(np.union1d(one, other)) <= MAX_CAUSES + 1:
                self._refuse(column, "codes the event")

    def _check_clock(
        self, rows: Indices, entry: Floats, clock: Floats, ended: Indices, what: str
    ) -> None:
        if not len(ended):
            return
        glimpse = ended[:: max(len(ended) // _GLIMPSE, 1)]
        suspects = self.every[_orders(self._read(rows[glimpse]), clock[glimpse])]
        if not len(suspects) or _log_arrangements(np.unique_counts(clock).counts) <= self.surprise:
            return
        # An order is no evidence where the entries give it too, nor is a row that was drawn twice.
        distinct = np.unique(np.c_[clock[ended], self._read(rows[ended])], axis=0)
        counts = np.unique_counts(distinct[:, 0]).counts
        is_told = len(counts) > 2 and _log_arrangements(counts) > _ORDER_MARGIN * self.surprise
        is_told = is_told and not _orders(entry[ended, None], clock[ended])[0]
        for column in suspects:
            values = self._read(rows, column)
            # The second is as when the days stay in X, and y counts their months.
            if (values[:, 0] == clock).all() or (
                is_told and _orders(values[ended], clock[ended])[0]
            ):
                self._refuse(column, what)

    def _read(self, rows: Indices, column: Any = None) -> Floats:
        columns = self.every if column is None else column[None]
        return np.asarray(dense(submatrix(self.X, rows, columns)))

    def _refuse(self, column: int, what: str) -> None:
        name = plain(self.names[column] if self.names else column)
        raise ValueError(
            f"Column {name!r} of X {what}, so the model would predict the outcome from itself. "
            "Drop it from X, or name the covariates in a formula."
        )


def _marks(these: Floats, others: Floats) -> Flags:
    """By column: whether these rows share a value that no other has."""
    return (these == these[0]).all(axis=0) & (others != these[0]).all(axis=0)


def _orders(values: Floats, time: Floats) -> Flags:
    """By column: whether every later time has a larger value, or every one a smaller."""
    order = np.argsort(time)
    values, steps = values[order], np.flatnonzero(np.diff(time[order]))
    both = np.stack([values, -values], axis=1)
    before, after = np.maximum.accumulate(both), np.minimum.accumulate(both[::-1])[::-1]
    return (before[steps] < after[steps + 1]).all(axis=0).any(axis=0)


def _log_arrangements(counts: Indices | list[int]) -> float:
    return lgamma(sum(counts) + 1) - sum(lgamma(count + 1) for count in counts)
