"""Finds the outcome among the covariates, where it would make a perfect and useless model."""

from math import lgamma, log

import numpy as np

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv.data.checks import plain
from dsurv.data.covariates import Covariates, dense, submatrix
from dsurv.data.outcome import MAX_CAUSES, Outcome

_GLIMPSE = 12  # rows on which a column must look like the outcome, before it is read in full
_LEAST_SURPRISE = log(1e6)  # a likeness that chance gives more often than this is let through


def check_outcome_is_absent(covariates: Covariates, outcome: Outcome, weight: Floats) -> None:
    X, is_present = covariates.values, weight > 0
    rows, every = np.flatnonzero(is_present), np.arange(X.shape[1])
    surprise = _LEAST_SURPRISE + log(max(len(every), 1))

    def refuse(column: int, what: str) -> None:
        name = plain(covariates.names[column] if covariates.names else column)
        raise ValueError(
            f"Column {name!r} of X {what}, so the model would predict the outcome from itself. "
            "Drop it from X, or name the covariates in a formula."
        )

    def read(at: Indices, columns: Indices) -> Floats:
        return np.asarray(dense(submatrix(X, at, columns)))

    kinds = [outcome.event]
    if outcome.cause is not None and outcome.causes is not None and len(outcome.causes) > 1:
        kinds += [outcome.event & (outcome.cause == k) for k in range(len(outcome.causes))]
    for is_case in kinds:
        cases, others = np.flatnonzero(is_case & is_present), np.flatnonzero(~is_case & is_present)
        if _log_arrangements([len(cases), len(others)]) > surprise:
            glimpse = read(cases[:_GLIMPSE], every), read(others[:_GLIMPSE], every)
            for column in every[_marks(*glimpse) | _marks(*glimpse[::-1])]:
                one, other = (read(side, column[None]) for side in (cases, others))
                is_marked = (_marks(one, other) | _marks(other, one))[0]
                if is_marked and len(np.union1d(one, other)) <= MAX_CAUSES + 1:
                    refuse(column, "codes the event")

    # In a person-period table the time is known when each spell starts, and is a fair covariate.
    longer = rows[(outcome.time - outcome.entry)[rows] != 1]
    ended = longer[outcome.event[longer]]
    if len(longer) < 2 or not len(ended):
        return
    glimpse_at = ended[:: max(len(ended) // _GLIMPSE, 1)]
    for column in every[_rises(read(glimpse_at, every), outcome.time[glimpse_at])]:
        if (
            np.ptp(outcome.time[rows])
            and (read(rows, column[None])[:, 0] == outcome.time[rows]).all()
        ):
            is_time = _log_arrangements(np.unique_counts(outcome.time[rows]).counts) > surprise
        else:  # as when the days stay in X, and y counts their months
            counts = np.unique_counts(outcome.time[ended]).counts
            is_time = len(counts) > 2 and _log_arrangements(counts) > surprise
            is_time = is_time and _rises(read(ended, column[None]), outcome.time[ended])[0]
        if is_time:
            refuse(column, "gives the time at which each spell ends")


def _marks(these: Floats, others: Floats) -> Flags:
    """By column: whether these rows share a value that no other has."""
    return (these == these[0]).all(axis=0) & (others != these[0]).all(axis=0)


def _rises(values: Floats, time: Floats) -> Flags:
    """By column: whether every later time has a larger value."""
    order = np.argsort(time)
    values, steps = values[order], np.flatnonzero(np.diff(time[order]))
    before, after = np.maximum.accumulate(values), np.minimum.accumulate(values[::-1])[::-1]
    return (before[steps] < after[steps + 1]).all(axis=0)


def _log_arrangements(counts: Indices | list[int]) -> float:
    return lgamma(sum(counts) + 1) - sum(lgamma(count + 1) for count in counts)
