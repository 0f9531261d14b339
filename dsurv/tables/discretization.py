"""Real times to whole periods."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv.data.checks import (
    as_finite,
    as_numbers,
    check_choice,
    check_count,
    check_number,
    check_same_index,
    check_weights,
    first_row,
)
from dsurv.data.episodes import Chains, starts_of_runs
from dsurv.data.outcome import Outcome, Target, make_target, read_outcome
from dsurv.data.spells import MAX_PERIODS
from dsurv.data.summaries import quantiles as weighted_quantiles

_INSTANT = 1e-300  # stands for time 0, as a spell cannot be empty
_NEAR = 1e-9  # a time within this share of a period from a cut is on it


class Discretized(NamedTuple):
    """The result of `discretize`.

    Attributes
    ----------
    y : the outcome, in whole periods
    rows : the input's position for each row of `y`, so that `X.iloc[rows]` lines up with it
    cuts : from 0; period k is `(cuts[k - 1], cuts[k]]`
    dropped : the input's other positions, which were left with no period
    """

    y: Target
    rows: Indices
    cuts: Floats
    dropped: Indices


def discretize(
    time: Any,
    event: Any,
    *,
    cuts: Any = None,
    width: float | None = None,
    quantiles: Any = None,
    entry: Any = 0,
    subject: Any = None,
    cause: Any = None,
    partial: str = "nearest",
    sample_weight: Any = None,
) -> Discretized:
    """Group real times into periods, each closed on the right. Time 0 lies in the first.

    A period takes the covariates that a subject had at its start, so an event may move to an
    earlier spell in the same period. Follow-up past the last cut is censored there.

    Parameters
    ----------
    time, event, entry, subject, cause
        As in `make_target`, with spells that cover (entry, time].
    cuts : array-like, optional
        The rising ends of the periods. A leading 0 is optional, and the last may be infinite.
    width : float, optional
        Periods of one width, as many as it takes.
    quantiles : int or array-like, optional
        That many periods with equal shares of the events, or cuts at those shares of them.
        Cuts that coincide are merged.
    partial : {"nearest", "drop", "keep"}
        What to do with a period that is observed only in part. "nearest" counts the period of
        censoring as survived if at least half of it was seen, which makes up for the events
        that censoring hid. "drop" never counts it, which overstates the hazard. Under both, a
        late entrant is at risk from the next cut. "keep" counts the periods of censoring and
        of entry in full, which understates the hazard.
    sample_weight : array-like, optional
        Frequencies, for `quantiles`. Rows of weight 0 are dropped.

    Returns
    -------
    A named tuple `(y, rows, cuts, dropped)`. `y` lacks the rows that are left with no period, so
    fit on `X.iloc[rows]`.
    """
    check_choice("partial", partial, ["nearest", "drop", "keep"])
    if sum(option is not None for option in (cuts, width, quantiles)) != 1:
        raise TypeError("Give exactly one of cuts, width and quantiles.")
    check_same_index(
        time=time,
        event=event,
        entry=entry,
        subject=subject,
        cause=cause,
        sample_weight=sample_weight,
    )
    given = make_target(_off_zero(time, entry), event, entry=entry, subject=subject, cause=cause)
    outcome, weight = read_outcome(given), check_weights(sample_weight, len(given))
    precision = max(_precision(column) for column in (time, entry, cuts, width))
    if cuts is not None:
        grid = _Grid(_given_cuts(cuts), precision)
    elif width is not None:
        grid = _even_grid(width, outcome.time[weight > 0].max(), precision)
    else:
        grid = _Grid(_quantile_cuts(quantiles, outcome, weight, precision), precision)
    first, stop, source = _periods(outcome, weight, grid, partial)
    rows = np.flatnonzero(first < stop)
    if not len(rows):
        raise ValueError(
            f"No row is left with a period, with cuts from 0 to {grid.cuts[-1]:g}. Use shorter "
            'periods that cover the follow-up, or partial="keep".'
        )
    y = make_target(
        stop[rows],
        source[rows] >= 0,
        entry=first[rows] if first[rows].any() else 0,
        subject=None if subject is None else given["subject"][rows],
        cause=None if cause is None else given["cause"][source[rows]],
    )
    return Discretized(y, rows, grid.cuts, np.flatnonzero(first >= stop))


class _Grid:
    """Rounds times to the numbers of cuts, allowing for floating-point error."""

    def __init__(self, cuts: Floats, precision: float) -> None:
        self.cuts, self.n_periods = cuts, len(cuts) - 1
        widths = np.diff(cuts)
        narrower = np.minimum(np.append(widths, np.inf), np.append(np.inf, widths))
        slack = np.minimum(_NEAR * narrower + precision * cuts, narrower / 4)
        self._slack = np.where(np.isfinite(slack), slack, 0.0)

    def up(self, times: Floats) -> Indices:
        """One more than `n_periods` past the last cut."""
        return np.searchsorted(self.cuts + self._slack, times)

    def down(self, times: Floats) -> Indices:
        return np.searchsorted((self.cuts - self._slack)[1:], times, side="right")

    def nearest(self, times: Floats) -> Indices:
        middles = self.cuts[:-1] / 2 + self.cuts[1:] / 2
        return np.searchsorted(middles - self._slack[1:], times, side="right")


def _periods(
    outcome: Outcome, weight: Floats, grid: _Grid, partial: str
) -> tuple[Indices, Indices, Indices]:
    """Each row's entry and time in periods, and the row whose event it takes, or else -1.

    A row has no period unless entry < time.
    """
    chains = Chains(outcome, weight)
    rows, episodes = chains.rows, chains.episodes
    reached = np.maximum(grid.up(outcome.time[rows]), 1)
    stop = np.minimum(reached, grid.n_periods)
    # Each spell takes over where the one before stops.
    first = np.roll(stop, 1)
    if partial == "keep":
        units = rows if outcome.subject is None else outcome.subject[rows]
        first[starts_of_runs(units)] = 0
        first[chains.starts] = np.maximum(first[chains.starts], grid.down(episodes.entry))
    else:
        units = chains.spread(np.arange(len(chains.starts)))
        first[chains.starts] = grid.up(episodes.entry)
        seen = grid.nearest(episodes.time) if partial == "nearest" else grid.down(episodes.time)
        stop = np.minimum(stop, chains.spread(np.where(episodes.event, grid.n_periods, seen)))
    # An event goes to the spell that holds its period, if any does.
    events = np.flatnonzero(outcome.event[rows])
    holders = np.maximum.accumulate(np.where(first < stop, np.arange(len(rows)), -1))[events]
    holds = (holders >= 0) & (units[holders] == units[events]) & (stop[holders] == reached[events])
    events, holders = events[holds], holders[holds]
    is_earliest = starts_of_runs(holders)
    by_row = np.zeros((3, len(weight)), np.intp)
    by_row[0, rows], by_row[1, rows], by_row[2] = first, stop, -1
    by_row[2, rows[holders[is_earliest]]] = rows[events[is_earliest]]
    return by_row[0], by_row[1], by_row[2]


def _off_zero(time: Any, entry: Any) -> Any:
    if np.asarray(time).dtype.kind not in "iufO":
        return time  # for make_target to refuse
    times = as_finite("time", time)
    if times.all():
        return times
    entries = as_finite("entry", np.atleast_1d(entry))
    if len(entries) not in (1, len(times)):
        return times
    return np.where((times == 0) & (entries == 0), _INSTANT, times)


def _precision(values: Any) -> float:
    """The share by which rounding to their type may have moved the values."""
    dtype = np.asarray(values).dtype
    return 2 * float(np.finfo(np.float32 if dtype == np.float32 else np.float64).eps)


def _given_cuts(cuts: Any) -> Floats:
    if np.ndim(cuts) == 0:
        raise TypeError(
            f"cuts must list the ends of the periods, but is {cuts!r}. For a number of periods, "
            "use quantiles; for their length, width."
        )
    given = as_numbers("cuts", cuts, "Give them in the unit of time.")
    ends = given[1:] if len(given) and given[0] == 0 else given
    check_count("The number of periods in cuts", len(ends), 1, MAX_PERIODS)
    ends = np.append(0.0, ends)
    if not (rises := ends[1:] > ends[:-1]).all():
        at = first_row(~rises)
        raise ValueError(
            f"cuts must rise from 0, but {ends[at + 1]:g} follows {ends[at]:g}. "
            "Sort them, and drop repeated or missing ones."
        )
    return ends


def _even_grid(width: Any, end: float, precision: float) -> _Grid:
    step = check_number("width", width, above=True)
    if end > step * MAX_PERIODS:
        raise ValueError(
            f"width={step:g} cuts the times up to {end:g} into more than the limit of "
            f"{MAX_PERIODS:,} periods. Use a larger width, or count time from each subject's start."
        )
    cuts = np.arange(int(end / step) + 2, dtype=np.float64) * step
    needed = max(int(_Grid(cuts, precision).up(np.array([end]))[0]), 1)
    return _Grid(cuts[: needed + 1], precision)


def _quantile_cuts(quantiles: Any, outcome: Outcome, weight: Floats, precision: float) -> Floats:
    if isinstance(quantiles, numbers.Number):
        count = check_count("quantiles", quantiles, 1, MAX_PERIODS)
        shares = np.arange(1, count + 1) / count
    else:
        shares = as_finite("quantiles", quantiles)
        if (outside := (shares < 0) | (shares > 1)).any():
            raise ValueError(
                f"quantiles holds {shares[first_row(outside)]:g}. Give shares from 0 to 1, "
                "or a number of periods."
            )
        shares = np.unique(shares[shares > 0])
        check_count("The number of quantiles above 0", len(shares), 1, MAX_PERIODS)
    events = outcome.event & (weight > 0)
    cuts = np.zeros(1)
    if events.any():
        cuts = np.append(cuts, weighted_quantiles(outcome.time[events], weight[events], shares))
    cuts = cuts[np.append(True, np.diff(cuts) > _INSTANT + max(precision, 1e-12) * cuts[1:])]
    if len(cuts) < 2:
        raise ValueError("quantiles finds no event after time 0 to cut at. Give cuts or width.")
    return cuts
