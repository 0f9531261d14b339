"""How well cumulative coefficients predict subjects that they were not fitted to."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsurv._core.arrays import Floats, Indices, Rows
from dsurv._core.brier import squared_errors
from dsurv.data.censoring import Censoring
from dsurv.data.covariates import side_by_side, submatrix
from dsurv.data.episodes import Chains
from dsurv.data.event_times import times_reached
from dsurv.solvers.aalen.problem import AalenProblem

_SCORED_TIMES = 40

# From the sums of the first 0, 1, ... increments to a sum of squared errors, and its divisor.
type Score = Callable[[Floats], tuple[float, float]]


def make_scores(problem: AalenProblem) -> Callable[[Floats], Score]:
    """From the weights of the held-out rows to their score."""
    seen = problem.spells.events().cumsum()
    shares = (np.arange(_SCORED_TIMES) + 0.5 - 1e-9) / _SCORED_TIMES
    reached = np.searchsorted(seen, shares * seen[-1]) + 1
    chains = Chains(problem.sample.outcome, problem.sample.weight)
    if _covariates_change(problem, chains):
        return partial(_Residuals, problem, reached, _whitening(problem))
    return partial(_Brier, problem, reached, Censoring(chains.episodes))


class _Brier:
    """Scores each episode's chance of lasting from its entry through the first `reached` times.

    The censored drop out, and those who are still seen stand in for them.
    """

    def __init__(
        self, problem: AalenProblem, reached: Indices, censoring: Censoring, weight: Floats
    ) -> None:
        chains, times = Chains(problem.sample.outcome, weight), problem.spells.times
        self.Y, self.reached = _design(problem, chains.last_rows), reached
        self.first = times_reached(times, chains.episodes.entry)
        self.has_begun = reached[:, None] > self.first if self.first.any() else None
        self.lasted, self.weight = censoring.known_status(chains.episodes, times[reached - 1])
        self.total = float(self.weight.sum())

    def __call__(self, cumulative: Floats) -> tuple[float, float]:
        hazard = np.ascontiguousarray(cumulative[self.reached] @ self.Y.T)
        if self.has_begun is not None:
            hazard -= _hazards_at(self.Y, cumulative, self.first)
            hazard *= self.has_begun
        return squared_errors(hazard, self.lasted, self.weight), self.total


class _Residuals:
    """How much of the events less their predicted number the covariates still explain.

    This serves covariates that change. A Brier score along them rewards an effect for telling who
    lived to change, and one from their first values rewards shrinking true effects away. Here a
    value counts only while it holds, so the true hazard leaves nothing to explain.
    """

    def __init__(
        self, problem: AalenProblem, reached: Indices, whitening: Floats, weight: Floats
    ) -> None:
        spells = problem.spells.reweighted(weight[problem.spells.rows])
        self.Y, self.spells, self.reached = _design(problem, spells.rows), spells, reached
        self.is_over = reached[:, None] >= spells.stop
        self.weight = (reached[:, None] > spells.first) * spells.weight
        self.whitening, self.total = whitening, float(len(reached))

    def __call__(self, cumulative: Floats) -> tuple[float, float]:
        Y, spells = self.Y, self.spells
        at_end = _hazards_at(Y, cumulative, spells.stop) - spells.event
        excess = np.where(self.is_over, at_end, cumulative[self.reached] @ Y.T)
        excess -= _hazards_at(Y, cumulative, spells.first)
        excess *= self.weight
        return float(np.sum((excess @ Y @ self.whitening) ** 2)), self.total


def _covariates_change(problem: AalenProblem, chains: Chains) -> bool:
    goes_on = np.flatnonzero(~chains.is_last)
    before, after = (problem.sample.covariates.values[chains.rows[goes_on + k]] for k in (0, 1))
    return bool((before != after).sum())


def _whitening(problem: AalenProblem) -> Floats:
    """W for which the columns of Y @ W are orthonormal over the events' risk sets."""
    rows, weight = problem.standardized_rows(), problem.exposures
    values, vectors = np.linalg.eigh(rows.T @ (rows * weight[:, None]))
    kept = values > 1e-10 * values[-1]
    return problem.unscaling() @ (vectors[:, kept] / np.sqrt(values[kept]))


def _design(problem: AalenProblem, rows: Indices) -> Rows:
    return side_by_side(np.ones((len(rows), 1)), submatrix(problem.X, rows, problem.columns))


def _hazards_at(Y: Rows, cumulative: Floats, counts: Indices) -> Floats:
    """Each row's cumulative hazard at a time of its own."""
    if isinstance(Y, np.ndarray):
        return np.einsum("ij,ij->i", Y, cumulative[counts])
    entries = Y.tocoo()
    products = entries.data * cumulative[counts[entries.row], entries.col]
    return np.bincount(entries.row, products, len(counts)).astype(np.float64)
