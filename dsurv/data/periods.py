"""Outcomes and lists of times, read as whole periods."""

from collections.abc import Sized
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import as_finite
from dsurv.data.outcome import Outcome, read_outcome
from dsurv.data.spells import in_whole_periods, whole_periods

MAX_TIMES = 10**7


def read_discrete_outcome(y: Any) -> Outcome:
    return in_whole_periods(read_outcome(y))


def read_moments(name: str, times: Any) -> Floats:
    """One time or several. They are counted first, as a range takes no memory until it is read."""
    if np.iterable(times) and isinstance(times, Sized) and len(times) > MAX_TIMES:
        raise ValueError(
            f"{name} has {len(times):,} values, past the limit of {MAX_TIMES:,}. Give fewer."
        )
    return as_finite(name, np.atleast_1d(times))


def read_times(times: Any) -> Floats:
    moments = read_moments("times", times)
    if not len(moments):
        raise ValueError("times is empty. Give at least one time.")
    return moments


def read_periods(times: Any) -> Floats:
    periods = whole_periods("times", read_times(times))
    if periods.min() < 1:
        raise ValueError(
            f"times holds {periods.min():g}, but periods count from 1. Pass the model's times_."
        )
    return periods
