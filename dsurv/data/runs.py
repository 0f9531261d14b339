"""Joins a subject's consecutive spells where nothing changes, as in a person-period table."""

from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Flags, Indices, Rows
from dsurv.data.outcome import subject_order
from dsurv.data.sample import Sample
from dsurv.data.spells import Spells, in_whole_periods, make_spells

_BLOCK_NUMBERS = 2**16


class Runs(NamedTuple):
    """The first row of a run stands for it in `spells`. Each of `joined` is in that of `heads`."""

    spells: Spells
    joined: Indices
    heads: Indices


def join_runs(sample: Sample, *units: Indices | None) -> Runs | None:
    """None if there is nothing to join. A run stays within each of `units`, such as clusters."""
    (X, _), outcome, weight, _ = sample
    if outcome.subject is None or outcome.subject.max() + 1 == len(weight):
        return None
    order, outcome = subject_order(outcome.subject, outcome.entry), in_whole_periods(outcome)
    earlier, later = order[:-1], order[1:]
    goes_on = (outcome.time[earlier] == outcome.entry[later]) & ~outcome.event[earlier]
    for values in (outcome.subject, weight, *units):
        if values is not None:
            goes_on &= values[earlier] == values[later]
    goes_on[goes_on] = _are_equal(X, earlier[goes_on], later[goes_on])
    if not goes_on.any():
        return None
    starts = np.append(True, ~goes_on)
    firsts, lasts, joined = order[starts], order[np.append(~goes_on, True)], later[goes_on]
    ends, kept = np.arange(len(weight)), weight.copy()
    ends[firsts], kept[joined] = lasts, 0.0
    whole = outcome._replace(
        time=outcome.time[ends],
        event=outcome.event[ends],
        cause=None if outcome.cause is None else outcome.cause[ends],
    )
    return Runs(make_spells(whole, kept), joined, firsts[starts.cumsum()[~starts] - 1])


def _are_equal(X: Rows, these: Indices, those: Indices) -> Flags:
    if not isinstance(X, np.ndarray):
        return np.diff((X[these] - X[those]).indptr) == 0
    equal, step = np.empty(len(these), bool), _BLOCK_NUMBERS // (X.shape[1] + 1) + 1
    for low in range(0, len(these), step):
        block = slice(low, low + step)
        equal[block] = (X[these[block]] == X[those[block]]).all(axis=1)
    return equal
