"""Chooses one ridge for all times, by the Brier score on held-out subjects."""

from math import log10
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.arrays import Floats
from dsurv.data.checks import Seed
from dsurv.data.event_times import ROUNDING, times_reached
from dsurv.data.resampling import Resample, make_resamples
from dsurv.solvers.aalen.problem import AalenProblem
from dsurv.solvers.threads import map_threads

DEFAULT_FOLDS = 5

_RANGE = 1e-5, 1e2  # times the diagonal of the largest Y'Y: from no shrinkage to no effect
_PER_DECADE = 3
_MOST_RIDGES = 60
_SCORED_TIMES = 40


class RidgeSearch(NamedTuple):
    alphas: Floats
    brier: Floats


def search_ridge(
    problem: AalenProblem, cv: Any, n_jobs: int | None, random_state: Seed
) -> RidgeSearch:
    _, outcome, weight = problem.sample
    alphas, moments = _ridges(problem), _scored_times(problem)
    uncensored = _Uncensored(_Episodes(problem, weight))

    def score(resample: Resample) -> Floats:
        fitted, held_out = resample()
        brier = _Brier(problem, _Episodes(problem, held_out), moments, uncensored)
        fitted = fitted[problem.spells.rows]
        return np.array([brier.totals(problem.core(fitted).fit(alpha)[0]) for alpha in alphas])

    resamples = make_resamples(
        cv,
        bootstrap=False,
        subject=outcome.subject,
        event=outcome.event,
        weight=weight,
        random_state=random_state,
    )
    errors, counts = np.sum(map_threads(score, resamples, n_jobs, problem.watch), axis=0).T
    return RidgeSearch(alphas, errors / np.maximum(counts, 1e-300))


def _ridges(problem: AalenProblem) -> Floats:
    """Falling, so that a tie goes to the stronger."""
    (low, high), (centre, scale) = _RANGE, problem.design.moments()
    if not problem.standardize:
        low *= np.min(scale**2, where=scale > 0, initial=1.0)
        high *= np.max(scale**2 + centre**2, initial=1.0)
    count = min(round(_PER_DECADE * (log10(high) - log10(low))) + 1, _MOST_RIDGES)
    return np.minimum(problem.spells.at_risk().max() * np.geomspace(high, low, count), 1e150)


def _scored_times(problem: AalenProblem) -> Floats:
    """Quantiles of the event times."""
    seen = problem.spells.events().cumsum()
    shares = (np.arange(_SCORED_TIMES) + 0.5 - 1e-9) / _SCORED_TIMES
    return problem.spells.times[np.searchsorted(seen, shares * seen[-1])]


class _Episodes:
    """Runs of one subject's adjoining spells, each up to an event or to censoring."""

    def __init__(self, problem: AalenProblem, weight: Floats) -> None:
        time, event, entry, subject = problem.sample.outcome
        rows = np.flatnonzero(weight)
        self.is_last = np.ones(len(rows), dtype=bool)
        if subject is not None:
            rows = rows[np.lexsort((entry[rows], subject[rows]))]
            this, following = rows[:-1], rows[1:]
            self.is_last[:-1] = (
                event[this]
                | (subject[this] != subject[following])
                | (entry[following] > time[this] * (1 + ROUNDING))
            )
        self.rows, last = rows, rows[self.is_last]
        self.starts = np.flatnonzero(np.roll(self.is_last, 1))
        self.entry, self.time = entry[rows[self.starts]], time[last]
        self.event, self.weight = event[last], weight[last]


class _Uncensored:
    """Kaplan and Meier's chance of staying under observation, as its logarithm."""

    def __init__(self, episodes: _Episodes) -> None:
        weight, lost = episodes.weight, ~episodes.event
        self.times = np.unique(episodes.time[lost])
        size = len(self.times) + 1
        # An event at a time of censoring comes first, so it is not at risk of that censoring.
        stop = np.where(
            lost, np.searchsorted(self.times, episodes.time) + 1, self._before(episodes.time)
        )
        first = np.minimum(times_reached(self.times, episodes.entry), stop - lost)
        at_risk = (np.bincount(first, weight, size) - np.bincount(stop, weight, size)).cumsum()
        censored = np.bincount(stop, weight * lost, size)[1:]
        # Where everyone is lost, only later entrants go on, and any positive chance serves them.
        stays = np.maximum(1 - censored / np.maximum(at_risk[:-1], censored), 1e-9)
        self.logs = np.concatenate([[0], np.log(stays).cumsum()])

    def _before(self, moments: Floats) -> Any:
        return np.searchsorted(self.times, moments * (1 - ROUNDING))

    def weights(self, entry: Floats, until: Floats) -> Floats:
        """One over the chance of being seen from `entry` up to `until`."""
        start = self.logs[times_reached(self.times, entry)]
        return np.exp(np.clip(start - self.logs[self._before(until)], 0, 20))


class _Brier:
    """Scores each episode's chance of lasting from its entry to each of `moments`.

    After an event the last covariates are carried on. The censored drop out, and those who are
    still seen stand in for them.
    """

    def __init__(
        self, problem: AalenProblem, episodes: _Episodes, moments: Floats, uncensored: _Uncensored
    ) -> None:
        (covariates, outcome, _), rows = problem.sample, episodes.rows
        times = problem.spells.times
        self.starts = episodes.starts
        self.Y = np.column_stack(
            [np.ones(len(rows)), covariates.values[np.ix_(rows, problem.columns)]]
        )
        self.first = times_reached(times, outcome.entry[rows])
        self.stop = np.where(episodes.is_last, len(times), times_reached(times, outcome.time[rows]))
        self.reached = times_reached(times, moments)
        self.is_over = self.reached[:, None] > self.stop
        self.has_begun = self.reached[:, None] > self.first
        ends = moments[:, None] * (1 + ROUNDING)
        self.lasted = ~(episodes.event & (episodes.time <= ends))
        is_seen = (episodes.entry * (1 + ROUNDING) < moments[:, None]) & (
            episodes.event | (episodes.time * (1 + ROUNDING) >= moments[:, None])
        )
        until = np.minimum(episodes.time, moments[:, None])
        self.weight = is_seen * episodes.weight * uncensored.weights(episodes.entry, until)

    def totals(self, increments: Floats) -> tuple[float, float]:
        """The weighted sum of squared errors, and the sum of the weights."""
        cumulative = np.vstack([np.zeros(increments.shape[1]), increments.cumsum(axis=0)])
        hazard = cumulative[self.reached] @ self.Y.T
        has_chains = len(self.starts) < len(self.Y)
        if has_chains:
            np.copyto(
                hazard, np.einsum("ij,ij->i", self.Y, cumulative[self.stop]), where=self.is_over
            )
        if self.first.any():
            hazard -= np.einsum("ij,ij->i", self.Y, cumulative[self.first])
            hazard *= self.has_begun
        if has_chains:
            hazard = np.add.reduceat(hazard, self.starts, axis=1)
        highest = np.zeros(hazard.shape[1])
        for row in hazard:
            row[:] = np.maximum(highest, row, out=highest)
        errors = np.exp(-hazard, out=hazard) - self.lasted
        return float(np.vdot(errors, errors * self.weight)), float(self.weight.sum())
