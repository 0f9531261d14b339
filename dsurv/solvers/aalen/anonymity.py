"""Which steps of a fit would give someone away, and a grid of times on which none does.

A step on one event is that person's covariates, solved against the risk set.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.event_times import ROUNDING, spells_at_event_times, times_reached
from dsurv.data.sample import Sample
from dsurv.solvers.aalen.path import AalenPath

LEAST_PEOPLE = 10
_ENOUGH = LEAST_PEOPLE * (1 - 1e-9)
_DIGITS = 2  # of a rounded time's distance from the start


class Events(NamedTuple):
    """In order of time. Those at the k-th of `times` are `starts[k]` to `starts[k + 1]`."""

    times: Floats
    starts: Indices
    person: Indices
    size: Floats  # of each one's part in its step

    def people(self, low: int | np.intp, high: int | np.intp) -> float:
        """How many people of equal size the times from `low` to `high` are worth (Kish 1965)."""
        part = slice(self.starts[low], self.starts[high])
        sizes = np.bincount(np.unique_inverse(self.person[part])[1], self.size[part])
        return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0.0

    def are_hidden(self, grid: Floats) -> bool:
        """Whether each step on this grid rests on nobody, or on enough people."""
        cuts = np.unique(np.append(0, times_reached(self.times, grid)))
        return all(self.people(*pair) >= _ENOUGH for pair in pairwise(cuts))


def read_events(path: AalenPath, sample: Sample | None) -> Events:
    """A row is one person whatever its weight. Without the rows, so is each time."""
    number = person = np.arange(len(path.times))
    share = np.ones(len(number))
    if sample is not None:
        spells = spells_at_event_times(sample.outcome, sample.weight)
        rows, number = spells.rows[spells.event], spells.stop[spells.event] - 1
        person = rows if sample.outcome.subject is None else sample.outcome.subject[rows]
        weight = spells.weight[spells.event]
        squares = weight**2 if sample.is_sampling else weight
        share = weight / np.sqrt(np.bincount(number, squares)[number])
    reach = np.sqrt(squared_reach(path).sum(axis=1))
    starts = np.searchsorted(number, np.arange(len(path.times) + 1))
    return Events(path.times, starts, person, share * reach[number])


def squared_reach(path: AalenPath) -> Floats:
    """By time and term: how far a step can go, which is far in a small risk set or a rare level."""
    variances = path.increment_variances
    typical = np.quantile(variances, 0.5, axis=0) + 1e-6 * variances.mean(axis=0)
    return variances / np.where(typical > 0, typical, np.inf)


def hiding_grid(events: Events, start: float, end: float) -> Floats:
    """Round times up to `end`, each as soon as enough people have had an event since the last."""
    is_shared = np.diff(events.starts) >= LEAST_PEOPLE
    rounded = _rounded(events.times, events.times - start, up=True)
    moments = np.unique(np.where(is_shared, events.times, rounded))
    moments = moments[moments <= end * (1 + ROUNDING)]
    counts, chosen = times_reached(events.times, moments), [-1]
    counts = np.append(counts, 0)  # where the first step starts
    for place in range(len(moments)):
        if events.people(counts[chosen[-1]], counts[place]) >= _ENOUGH:
            chosen.append(place)
    if len(chosen) == 1:
        raise ValueError(
            f"No grid hides the people in this fit: a step needs {LEAST_PEOPLE} with an event, and "
            "more where a few outweigh the rest. Give times, or save the model itself with "
            "include_data=True."
        )
    # The last events are too few for a step of their own, so the one before takes what it can.
    for place in range(chosen[-1] + 1, len(moments)):
        if events.people(counts[chosen[-2]], counts[place]) >= _ENOUGH:
            chosen[-1] = place
    return moments[chosen[1:]]


def hide_limits(start: float, end: float, last: float, sample: Sample | None) -> Floats:
    """The first entry and the last time, rounded down unless many share them.

    `last` is the time of the last step, which stays within them.
    """
    limits = np.array([start, end])
    hidden = _rounded(limits, np.full(2, end - start), up=False)
    if sample is not None:
        ends = np.array([sample.outcome.entry, sample.outcome.time])[:, sample.weight > 0]
        hidden = np.where((ends == limits[:, None]).sum(axis=1) >= LEAST_PEOPLE, limits, hidden)
    return np.maximum(hidden, [0, last])


def pool_steps(path: AalenPath, grid: Floats) -> AalenPath:
    """The path with a step at each of `grid`, which sums those since the time before."""
    counts = times_reached(path.times, grid)
    alphas = np.full(len(grid), path.alphas[0])
    if np.ptp(path.alphas):  # a ridge chosen for one event tells of its covariates too
        sizes = np.diff(counts, prepend=0)
        means = pool(path.alphas, counts) / np.maximum(sizes, 1)
        alphas = np.where(sizes > 0, means, path.alphas.mean())
    increments, variances = pool(path.increments, counts), pool(path.increment_variances, counts)
    robust = None if path.sandwich is None else np.pad(path.variances, [(1, 0), (0, 0)])[counts]
    return AalenPath(grid, increments, variances, alphas, path.search, robust)


def pool(values: Floats, counts: Indices) -> Floats:
    """The sums of the rows from each of the rising `counts` to the next, starting at 0."""
    return np.array([part.sum(axis=0) for part in np.split(values, counts)[:-1]])


def _rounded(times: Floats, spans: Floats, *, up: bool) -> Floats:
    """To the leading digits of `spans`."""
    power = np.floor(np.log10(np.maximum(spans, 1e-9 * times + 1e-300))) + 1 - _DIGITS
    unit, per_unit = 10 ** np.maximum(power, 0), 10 ** np.maximum(-power, 0)  # both are exact
    scaled = times * per_unit / unit
    whole = np.ceil(scaled * (1 - ROUNDING / 2)) if up else np.floor(scaled * (1 + ROUNDING / 2))
    return whole * unit / per_unit
