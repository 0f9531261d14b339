"""Real times to whole periods."""

import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import (
    as_finite,
    as_numbers,
    check_choice,
    check_count,
    check_number,
    check_same_index,
    first_row,
)
from dsurv.data.episodes import Chains, starts_of_runs
from dsurv.data.event_times import ROUNDING
from dsurv.data.outcome import Outcome, Target, make_target, read_outcome
from dsurv.data.spells import MAX_PERIODS
from dsurv.data.summaries import quantiles as weighted_quantiles
from dsurv.data.summaries import relative_weights

_INSTANT = 1e-300  # stands for time 0, as a spell cannot be empty
_NEAR = 1e-9  # a time within this share of a period from a cut is on it
_CHANGES = (
    "Dropped {} in the period of a late entry or of a return to risk, which is left out for its "
    "survivors too. Shorter periods, or cuts on the times of entry, keep more.",
    "Dropped {} in the last period, of which no survivor saw enough to count. A last cut at the "
    "end of follow-up keeps that period.",
    "Dropped {} that followed another of the same subject in one period. "
    "Shorter periods keep more.",
    "Moved {} to the earlier spell that starts the period, and so to that spell's covariates. "
    "Shorter periods move fewer.",
)


class Discretized(NamedTuple):
    """The result of `discretize`.

    Attributes
    ----------
    y : the outcome, in whole periods
    rows : the input's position for each row of `y`, so that `X.iloc[rows]` lines up with it
    cuts : from 0; period k is from `cuts[k - 1]` to `cuts[k]`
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
    closed: str = "right",
    partial: str = "nearest",
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> Discretized:
    """Group real times into periods. Time 0 lies in the first.

    A period takes the covariates that a subject had at its start, so an event may move to an
    earlier spell in the same period. Follow-up past the last cut is censored there. A warning
    counts the events that move, and those before the last cut that are dropped.

    Parameters
    ----------
    time, event, entry, subject, cause
        As in `make_target`, with spells that cover (entry, time].
    cuts : array-like, optional
        The rising ends of the periods. A leading 0 is optional, and the last may be infinite.
    width : float, optional
        Periods of one width, as many as it takes. If follow-up ends in censoring, so does the
        last period.
    quantiles : int or array-like, optional
        That many periods with equal shares of the events, or cuts at those shares of them.
        Cuts that coincide are merged.
    closed : {"right", "left"}
        Whether an event on a cut lies in the period before it or after it. Use "left" for
        completed units, such as ages, where 20 means from 20 up to 21.
    partial : {"nearest", "drop", "keep"}
        What to do with a period that is observed only in part. "nearest" counts the period of
        censoring as survived if at least half of it was seen, which makes up for the events
        that censoring hid. "drop" never counts it, which overstates the hazard. Under both, a
        late entrant is at risk from the next cut. "keep" counts the periods of censoring and
        of entry in full, which understates the hazard.
    sample_weight : array-like, optional
        For `quantiles`. Rows of weight 0 are dropped.
    weight_type : {"auto", "frequency", "sampling"}
        Both kinds give the same result.

    Returns
    -------
    A named tuple `(y, rows, cuts, dropped)`. `y` lacks the rows that are left with no period, so
    fit on `X.iloc[rows]`.
    """
    check_choice("partial", partial, ["nearest", "drop", "keep"])
    is_left = check_choice("closed", closed, ["right", "left"]) == "left"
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
    ends = _lengthened(time, entry, is_left)
    given = make_target(ends, event, entry=entry, subject=subject, cause=cause)
    outcome, weight = read_outcome(given), relative_weights(sample_weight, len(given), weight_type)
    precision = max(_precision(column) for column in (time, entry, cuts, width))
    if cuts is not None:
        cuts = _given_cuts(cuts)
    elif width is not None:
        cuts = _even_cuts(width, outcome, weight, precision, is_left)
    else:
        cuts = _quantile_cuts(quantiles, outcome, weight, precision, is_left)
    result, changes = _on_grid(given, outcome, weight, _Grid(cuts, precision, is_left), partial)
    if changes:
        warnings.warn(" ".join(changes), UserWarning, stacklevel=2)
    return result


def at_cuts(y: Any, weight: Floats, cuts: Floats) -> Discretized:
    """For periods of dsurv's own choosing, whose losses a user could do nothing about."""
    outcome = read_outcome(y)
    return _on_grid(y, outcome, weight, _Grid(np.append(0, cuts), ROUNDING, False), "nearest")[0]


def _on_grid(
    given: Target, outcome: Outcome, weight: Floats, grid: _Grid, partial: str
) -> tuple[Discretized, list[str]]:
    first, stop, source, changes = _periods(outcome, weight, grid, partial)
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
        subject=None if outcome.subject is None else given["subject"][rows],
        cause=None if outcome.cause is None else given["cause"][source[rows]],
    )
    return Discretized(y, rows, grid.cuts, np.flatnonzero(first >= stop)), changes


class _Grid:
    """Rounds times to the numbers of cuts, allowing for floating-point error."""

    def __init__(self, cuts: Floats, precision: float, is_left: bool) -> None:
        self.cuts, self.n_periods, self.is_left = cuts, len(cuts) - 1, is_left
        widths = np.diff(cuts)
        narrower = np.minimum(np.append(widths, np.inf), np.append(np.inf, widths))
        slack = np.minimum(_NEAR * narrower + precision * cuts, narrower / 4)
        self._slack = np.where(np.isfinite(slack), slack, 0.0)

    def up(self, times: Floats) -> Indices:
        """One more than `n_periods` past the last cut."""
        return np.searchsorted(self.cuts + self._slack, times)

    def down(self, times: Floats) -> Indices:
        return np.searchsorted((self.cuts - self._slack)[1:], times, side="right")

    def reached(self, times: Floats, event: Flags) -> Indices:
        """The period in which each spell ends. Censoring on a cut saw nothing of the next."""
        periods = np.maximum(self.up(times), 1)
        if self.is_left:
            periods[event] = self.down(times[event]) + 1
        return periods

    def nearest(self, times: Floats) -> Indices:
        middles = self.cuts[:-1] / 2 + self.cuts[1:] / 2
        return np.searchsorted(middles - self._slack[1:], times, side="right")


def _periods(
    outcome: Outcome, weight: Floats, grid: _Grid, partial: str
) -> tuple[Indices, Indices, Indices, list[str]]:
    """Each row's entry and time in periods, the row whose event it takes or -1, and what to tell.

    A row has no period unless entry < time.
    """
    chains = Chains(outcome, weight)
    rows, episodes = chains.rows, chains.episodes
    event = outcome.event[rows]
    reached, last = grid.reached(outcome.time[rows], event), grid.n_periods
    stop = np.minimum(reached, last)
    # Each spell takes over where the one before stops.
    first, units = np.roll(stop, 1), rows if outcome.subject is None else outcome.subject[rows]
    first[starts_of_runs(units)] = 0
    if partial == "keep":
        first[chains.starts] = np.maximum(first[chains.starts], grid.down(episodes.entry))
    else:
        units = chains.spread(np.arange(len(chains.starts)))
        taken = (first * np.roll(event, 1))[chains.starts]  # by an event on the cut of entry
        first[chains.starts] = np.maximum(taken, grid.up(episodes.entry))
        rounded = grid.nearest if partial == "nearest" else grid.down
        if (end := _open_end(outcome, weight)) and end <= grid.cuts[np.isfinite(grid.cuts)][-1]:
            # A period that kept its events and none of its survivors would have a hazard of 1.
            last = int(rounded(np.array([end]))[0])
        seen = np.where(episodes.event, last, rounded(episodes.time))
        stop = np.minimum(stop, chains.spread(seen))
    # An event goes to the spell that holds its period, if any does.
    events = np.flatnonzero(event & (reached <= grid.n_periods))
    holders = np.maximum.accumulate(np.where(first < stop, np.arange(len(rows)), -1))[events]
    holds = (holders >= 0) & (units[holders] == units[events]) & (stop[holders] == reached[events])
    n_late = np.count_nonzero(reached[events] > last)
    n_entering = np.count_nonzero(~holds) - n_late
    events, holders = events[holds], holders[holds]
    is_earliest = starts_of_runs(holders)
    events, holders = events[is_earliest], holders[is_earliest]
    by_row = np.zeros((3, len(weight)), np.intp)
    by_row[0, rows], by_row[1, rows], by_row[2] = first, stop, -1
    by_row[2, rows[holders]] = rows[events]
    counts = n_entering, n_late, np.count_nonzero(~is_earliest), np.count_nonzero(events != holders)
    changes = [
        text.format(f"{count} event{'s' * int(count > 1)}")
        for text, count in zip(_CHANGES, counts, strict=True)
        if count
    ]
    return by_row[0], by_row[1], by_row[2], changes


def _open_end(outcome: Outcome, weight: Floats) -> float | None:
    """The last time, if someone is censored then, so that nothing is known of what follows."""
    times = outcome.time * (weight > 0)
    end = float(times.max())
    return None if outcome.event[times >= end * (1 - ROUNDING)].all() else end


def _lengthened(time: Any, entry: Any, is_left: bool) -> Any:
    """A spell cannot be empty, but one may end at time 0, or in the completed unit of its entry."""
    if np.asarray(time).dtype.kind not in "iufO":
        return time  # for make_target to refuse
    times = as_finite("time", time)
    if times.all() and not is_left:
        return times
    entries = as_finite("entry", np.atleast_1d(entry))
    if len(entries) not in (1, len(times)):
        return times
    is_empty = (times == entries) & (is_left | (times == 0))
    return np.where(is_empty, np.maximum(np.nextafter(times, np.inf), _INSTANT), times)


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


def _even_cuts(
    width: Any, outcome: Outcome, weight: Floats, precision: float, is_left: bool
) -> Floats:
    step, end = check_number("width", width, above=True), outcome.time[weight > 0].max()
    if end > step * MAX_PERIODS:
        raise ValueError(
            f"width={step:g} cuts the times up to {end:g} into more than the limit of "
            f"{MAX_PERIODS:,} periods. Use a larger width, or count time from each subject's start."
        )
    cuts = np.arange(int(end / step) + 3, dtype=np.float64) * step
    grid, ends = _Grid(cuts, precision, is_left), np.array([end])
    has_event = outcome.event[(outcome.time >= end * (1 - ROUNDING)) & (weight > 0)].any()
    needed = int(grid.reached(ends, np.array([has_event]))[0])
    # Under its full width, the last period would seem to have been seen to its end.
    is_short = grid.down(ends)[0] < needed and end > _INSTANT and not (is_left and has_event)
    if is_short and _open_end(outcome, weight):
        cuts[needed] = end
    return cuts[: needed + 1]


def _quantile_cuts(
    quantiles: Any, outcome: Outcome, weight: Floats, precision: float, is_left: bool
) -> Floats:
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
    if is_left:  # each cut moves on to the next time, so that its events stay before it
        times = np.unique(np.append(0, outcome.time[weight > 0]))
        times = np.append(times, 2 * times[-1] - times[-2])
        cuts[1:] = times[np.searchsorted(times, cuts[1:] * (1 + max(precision, ROUNDING)), "right")]
    cuts = cuts[np.append(True, np.diff(cuts) > _INSTANT + max(precision, 1e-12) * cuts[1:])]
    if len(cuts) < 2:
        raise ValueError("quantiles finds no event after time 0 to cut at. Give cuts or width.")
    return cuts
