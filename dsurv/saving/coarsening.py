"""A fit of Aalen's model on a grid that gives nobody away, so that it can be saved."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats
from dsurv.data.event_times import ROUNDING, times_reached
from dsurv.inference.aalen import errors_to_keep
from dsurv.prediction.aalen import AalenPredictor
from dsurv.records import AalenFit
from dsurv.solvers.aalen import anonymity


def coarsen(fit: AalenFit, times: Any) -> AalenFit:
    events = anonymity.read_events(fit.path, fit.rows and fit.rows.sample)
    if times is None and fit.anonymous:
        grid = fit.times
    elif times is None:
        grid = anonymity.hiding_grid(events, fit.first_entry, fit.last_time)
        _warn_of_lost_events(fit, events, grid[-1])
    else:
        grid = np.unique(AalenPredictor(fit).moments("times", times))
        if not len(grid) or grid[0] <= 0:
            raise ValueError("times must hold at least one time, and only times after 0.")
    counts, are_chances = times_reached(fit.times, grid), fit.are_chances
    if are_chances is not None:
        are_chances = (np.diff(counts, prepend=0) == 1) & are_chances[counts - 1]
    return replace(
        fit,
        times=grid,
        path=anonymity.pool_steps(fit.path, grid),
        first_entry=float(min(_hidden_limits(fit)[0], grid[0])),
        last_time=float(grid[-1]),
        time_shares=anonymity.pool(fit.time_shares, counts),
        are_chances=are_chances,
        rows=None,
        std_errors=errors_to_keep(fit),
        anonymous=fit.anonymous or events.are_hidden(grid),
    )


def is_anonymous(fit: AalenFit) -> bool:
    """Whether no step rests on a few people, and no time is one person's own."""
    if fit.rows is None:
        return fit.anonymous
    if not anonymity.read_events(fit.path, fit.rows.sample).are_hidden(fit.times):
        return False
    return np.allclose(_hidden_limits(fit), [fit.first_entry, fit.last_time], ROUNDING, 0)


def _hidden_limits(fit: AalenFit) -> Floats:
    sample = fit.rows and fit.rows.sample
    return anonymity.hide_limits(fit.first_entry, fit.last_time, fit.times[-1], sample)


def _warn_of_lost_events(fit: AalenFit, events: anonymity.Events, end: float) -> None:
    """Unless they are too few for a step of their own."""
    kept = int(times_reached(fit.times, np.array([end]))[0])
    if (lost := events.starts[-1] - events.starts[kept]) >= anonymity.LEAST_PEOPLE:
        reach = anonymity.squared_reach(fit.path)[kept:].max(axis=0)
        term = fit.index("Intercept")[reach.argmax()]
        warnings.warn(
            f"The copy ends at {end:g}, before the last {lost:,} of {events.starts[-1]:,} "
            f"events. A few people outweigh the rest of those, most of all in {term!r}. To "
            "keep more follow-up, merge rare levels or drop rare columns.",
            UserWarning,
            stacklevel=4,
        )
