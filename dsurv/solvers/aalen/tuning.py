"""Chooses one ridge for all times, by the Brier score on held-out subjects."""

from math import log10
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv._core.brier import squared_errors
from dsurv.data.censoring import Censoring
from dsurv.data.checks import Seed
from dsurv.data.covariates import side_by_side, submatrix
from dsurv.data.episodes import Chains
from dsurv.data.event_times import times_reached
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
    _, outcome, weight, _ = problem.sample
    alphas, moments = _ridges(problem), _scored_times(problem)
    censoring = Censoring(Chains(outcome, weight).episodes)

    def score(resample: Resample) -> Floats:
        fitted, held_out = resample()
        brier = _Brier(problem, Chains(outcome, held_out), moments, censoring)
        fitted = fitted[problem.spells.rows]
        cumulative, totals = np.empty((len(problem.spells.times) + 1, len(problem.terms))), []
        for alpha in alphas:
            problem.core(fitted).fit_cumulative(alpha, cumulative)
            totals.append(brier.totals(cumulative))
        return np.array(totals)

    resamples = make_resamples(
        cv,
        bootstrap=False,
        subject=outcome.subject,
        event=outcome.event,
        weight=weight,
        random_state=random_state,
        cluster=problem.cluster,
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


class _Brier:
    """Scores each episode's chance of lasting from its entry to each of `moments`.

    After an event the last covariates are carried on. The censored drop out, and those who are
    still seen stand in for them.
    """

    def __init__(
        self, problem: AalenProblem, chains: Chains, moments: Floats, censoring: Censoring
    ) -> None:
        (covariates, outcome, *_), rows = problem.sample, chains.rows
        times = problem.spells.times
        self.starts = chains.starts
        self.Y = side_by_side(
            np.ones((len(rows), 1)), submatrix(covariates.values, rows, problem.columns)
        )
        self.first = times_reached(times, outcome.entry[rows])
        self.stop = np.where(chains.is_last, len(times), times_reached(times, outcome.time[rows]))
        self.reached = times_reached(times, moments)
        self.is_over = self.reached[:, None] > self.stop
        self.has_begun = self.reached[:, None] > self.first
        self.lasted, self.weight = censoring.known_status(chains.episodes, moments)
        self.total, self.has_entries = float(self.weight.sum()), self.first.any()

    def totals(self, cumulative: Floats) -> tuple[float, float]:
        """The weighted sum of squared errors, and the sum of the weights."""
        hazard = np.ascontiguousarray(cumulative[self.reached] @ self.Y.T)
        has_chains = len(self.starts) < len(self.first)
        if has_chains:
            np.copyto(hazard, self._at(cumulative, self.stop), where=self.is_over)
        if self.has_entries:
            hazard -= self._at(cumulative, self.first)
            hazard *= self.has_begun
        if has_chains:
            hazard = np.add.reduceat(hazard, self.starts, axis=1)
        return squared_errors(np.ascontiguousarray(hazard), self.lasted, self.weight), self.total

    def _at(self, cumulative: Floats, counts: Indices) -> Floats:
        """Each row's cumulative hazard at a time of its own."""
        if isinstance(self.Y, np.ndarray):
            return np.einsum("ij,ij->i", self.Y, cumulative[counts])
        entries = self.Y.tocoo()
        products = entries.data * cumulative[counts[entries.row], entries.col]
        return np.bincount(entries.row, products, len(counts)).astype(np.float64)
