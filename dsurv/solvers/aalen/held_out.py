"""How well cumulative coefficients predict subjects that they were not fitted to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices, Rows
from dsurv._core.metrics.brier import squared_errors
from dsurv.data.censoring import Censoring
from dsurv.data.covariates import side_by_side, submatrix
from dsurv.data.episodes import Chains
from dsurv.data.event_times import ROUNDING, spells_at_event_times
from dsurv.solvers.aalen.problem import AalenProblem

_SCORED_TIMES = 40

# From the sums of the first 0, 1, ... increments to a sum of squared errors, and its divisor.
type Score = Callable[[Floats], tuple[float, float]]


def make_scores(problem: AalenProblem) -> Callable[[Floats], Score]:
    """From the weights of the held-out rows to their score."""
    seen = problem.spells.events().cumsum()
    shares = (np.arange(_SCORED_TIMES) + 0.5 - 1e-9) / _SCORED_TIMES
    reached = np.searchsorted(seen, shares * seen[-1]) + 1
    chains, whitening = Chains(problem.sample.outcome, problem.sample.weight), problem.whitening()
    if (
        chains.episodes.entry.any()
        or _covariates_change(problem, chains)
        or _censoring_differs(problem, chains, problem.spells.times[reached[-1] - 1], whitening)
    ):
        return partial(_Residuals, problem, reached, whitening)
    return partial(_Brier, problem, reached, Censoring(chains.episodes))


class _Brier:
    """Scores each subject's chance of lasting through the first `reached` times.

    The censored drop out, and those who are still seen stand in for them (Graf et al. 1999).
    """

    def __init__(
        self, problem: AalenProblem, reached: Indices, censoring: Censoring, weight: Floats
    ) -> None:
        chains, times = Chains(problem.sample.outcome, weight), problem.spells.times
        self.Y, self.reached = _design(problem, chains.last_rows), reached
        self.lasted, self.weight = censoring.known_status(chains.episodes, times[reached - 1])
        self.total = float(self.weight.sum())

    def __call__(self, cumulative: Floats) -> tuple[float, float]:
        hazard = np.ascontiguousarray(cumulative[self.reached] @ self.Y.T)
        return squared_errors(hazard, self.lasted, self.weight), self.total


class _Residuals:
    """How much of the events less their predicted number the covariates still explain.

    This serves where a Brier score would shrink true effects away: it rewards a covariate that
    changes for telling who lived to change, and one that foretells censoring for telling who is
    still seen. Here a row counts only while it is at risk, so the true hazard leaves nothing to
    explain.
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
    X: Any = problem.sample.covariates.values
    return bool((X[chains.rows[goes_on]] != X[chains.rows[goes_on + 1]]).sum())


def _censoring_differs(
    problem: AalenProblem, chains: Chains, end: float, whitening: Floats
) -> bool:
    """Whether a log-rank test (Mantel 1966) ties the covariates to censoring before `end`."""
    entry, time, event, weight = chains.episodes
    if not (is_lost := ~event & (time < end)).any():
        return False
    time = np.where(event, time * (1 - 1e3 * ROUNDING), time)  # events come first
    outcome = problem.sample.outcome._replace(time=time, event=is_lost, entry=entry)
    spells = spells_at_event_times(outcome, weight)
    hazards = np.cumsum(spells.events() / np.maximum(spells.at_risk(), 1e-300))
    residuals = spells.event - hazards[spells.stop - 1]
    weighted = spells.weight * residuals
    scores = weighted @ _design(problem, chains.last_rows[spells.rows]) @ whitening
    variance = weighted @ (weighted if problem.sample.is_sampling else residuals)
    df = len(scores) - 1
    return bool(df and scores @ scores > (df + 3 * np.sqrt(2 * df)) * variance)  # p is about 0.01


def _design(problem: AalenProblem, rows: Indices) -> Rows:
    return side_by_side(np.ones((len(rows), 1)), submatrix(problem.X, rows, problem.columns))


def _hazards_at(Y: Rows, cumulative: Floats, counts: Indices) -> Floats:
    """Each row's cumulative hazard at a time of its own."""
    if isinstance(Y, np.ndarray):
        return np.einsum("ij,ij->i", Y, cumulative[counts])
    entries = Y.tocoo()
    products = entries.data * cumulative[counts[entries.row], entries.col]
    return np.bincount(entries.row, products, len(counts)).astype(np.float64)
