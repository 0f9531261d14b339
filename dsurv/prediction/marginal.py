"""Predictions averaged over a frailty, for rows whose cluster is new."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from scipy.special import softmax

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.likelihood.curves import running_survival
from dsurv.data.episodes import starts_of_runs
from dsurv.data.outcome import Outcome, subject_order
from dsurv.data.truncation import opens_follow_up
from dsurv.spec.links import Link

_REACH = 6.0  # in sds
_FLOOR = 1e-250  # on a node's weight, so that those who cannot survive still have a prediction


def _nodes(sd: float) -> Iterator[tuple[float, float]]:
    """Shifts and weights of the trapezoid rule, which converges geometrically on such curves."""
    count = ceil(_REACH / min(0.8, 0.45 / sd))
    points = np.linspace(-_REACH, _REACH, 2 * count + 1)
    return zip(sd * points, np.exp(-(points**2) / 2), strict=True)


def average_survival(
    link: Link, values: Floats, sd: float, normal_at: Indices | None, start: Indices | None
) -> Floats:
    """Column k of `values` is the k-th period, from 1. The frailty is normal after `normal_at`."""
    total, mass = np.zeros_like(values), np.zeros((len(values), 1))
    for shift, density in _nodes(sd):
        escapes, weight = link.escape(values + shift), np.full_like(mass, density)
        if start is not None:
            before = running_survival(escapes.copy(), normal_at)
            weight *= np.take_along_axis(before, start[:, None], axis=1) + _FLOOR
        total += weight * running_survival(escapes, start)
        mass += weight
    return total / mass


def average_hazard(link: Link, predictor: Floats, sd: float, history: History | None) -> Floats:
    """Among those who share the row's history, or else survived all the earlier columns."""
    nodes = list(_nodes(sd))
    weights = np.array([density for _, density in nodes])[:, None]
    if history is not None:
        weights = softmax(
            np.log(weights) + [history.log_chance(link, predictor + shift) for shift, _ in nodes],
            axis=0,
        )
    total, mass = np.zeros_like(predictor), np.zeros_like(predictor)
    for (shift, _), at_entry in zip(nodes, weights[:, :, None], strict=True):
        escapes = np.roll(link.escape(predictor + shift), 1, axis=1)
        weight = running_survival(escapes, None if history is None else history.first)
        weight = at_entry * (weight + _FLOOR)
        total += weight * link.hazard(predictor + shift)
        mass += weight
    return total / mass


class History:
    """Spells, on the columns of a predictor whose first period follows `origin`."""

    def __init__(
        self, outcome: Outcome, rows: Flags, origin: float, n_periods: int, normal_at: str
    ) -> None:
        self.first, self.stop = (
            np.clip(moments[rows] - origin, 0, n_periods).astype(np.intp)
            for moments in (outcome.entry, outcome.time)
        )
        if normal_at == "origin":  # so a late entrant has survived since then
            self.first[opens_follow_up(outcome.subject, outcome.entry)[rows]] = 0
        self.event = outcome.event[rows] & (outcome.time[rows] - origin == self.stop)
        subject = np.flatnonzero(rows) if outcome.subject is None else outcome.subject[rows]
        self.order = subject_order(subject, outcome.entry[rows])
        is_first = starts_of_runs(subject[self.order])
        self.firsts = np.flatnonzero(is_first)[is_first.cumsum() - 1]

    def log_chance(self, link: Link, predictor: Floats) -> Floats:
        """For each row, of all that its subject went through in earlier spells."""
        periods, chances = np.arange(predictor.shape[1]), link.escape(predictor)
        ends = np.flatnonzero(self.event & (self.stop > 0))
        cells = ends, self.stop[ends] - 1
        chances[cells] = link.hazard(predictor[cells])
        inside = (periods >= self.first[:, None]) & (periods < self.stop[:, None])
        by_spell = np.log(chances + _FLOOR).sum(axis=1, where=inside)[self.order]
        before, result = by_spell.cumsum() - by_spell, np.empty(len(by_spell))
        result[self.order] = before - before[self.firsts]
        return result
