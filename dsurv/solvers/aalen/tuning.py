"""Chooses one ridge for all times, by how well it predicts held-out subjects."""

import numbers
from math import ceil, log10
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import Seed
from dsurv.data.resampling import Resample, make_resamples
from dsurv.solvers.aalen.held_out import make_scores
from dsurv.solvers.aalen.problem import AalenProblem
from dsurv.solvers.threads import map_threads

DEFAULT_FOLDS = 5

_RANGE = 1e-5, 1e2  # times the diagonal of the largest Y'Y: from no shrinkage to no effect
_PER_DECADE = 3
_MOST_RIDGES = 60
_ENOUGH_EVENTS = 4000  # held out; by then, ridges that score alike also fit alike


class RidgeSearch(NamedTuple):
    alphas: Floats
    brier: Floats


def search_ridge(
    problem: AalenProblem, cv: Any, n_jobs: int | None, random_state: Seed
) -> RidgeSearch:
    """Try a ridge in each decade, and then those beside the best: a score bends slowly."""
    alphas, resamples = _ridges(problem), _resamples(problem, cv, random_state)
    if not resamples:  # nothing can vouch for an effect
        return RidgeSearch(alphas[:1], np.full(1, np.nan))
    score_of, scores = make_scores(problem), np.full(len(alphas), np.inf)

    def attempt(places: Indices) -> None:
        def totals(resample: Resample) -> Floats:
            fitted, held_out = resample()
            fitted, score = fitted[problem.spells.rows], score_of(held_out)
            cumulative, found = np.empty((len(problem.spells.times) + 1, len(problem.terms))), []
            for alpha in alphas[places]:
                problem.core(fitted).fit_cumulative(alpha, cumulative)
                found.append(score(cumulative))
            return np.array(found)

        errors, counts = np.sum(map_threads(totals, resamples, n_jobs, problem.watch), axis=0).T
        scores[places] = errors / np.maximum(counts, 1e-300)

    attempt(np.arange(0, len(alphas), _PER_DECADE))
    best = int(np.argmin(scores))
    gaps = np.abs(np.arange(len(alphas)) - best)
    attempt(np.flatnonzero((gaps > 0) & (gaps < _PER_DECADE)))
    return RidgeSearch(alphas[scores < np.inf], scores[scores < np.inf])


def _resamples(problem: AalenProblem, cv: Any, random_state: Seed) -> list[Resample]:
    """Of clusters, or else of subjects; none if there is only one of those too."""
    _, outcome, weight, _ = problem.sample

    def is_one(codes: Indices | None) -> bool:
        present = np.flatnonzero(weight) if codes is None else codes[weight > 0]
        return isinstance(cv, numbers.Number) and present.min() == present.max()

    cluster = problem.cluster
    if cluster is not None and is_one(cluster):
        cluster = problem.sample.units(None)
    if is_one(outcome.subject if cluster is None else cluster):
        return []
    resamples = make_resamples(
        cv,
        bootstrap=False,
        subject=outcome.subject,
        event=outcome.event,
        weight=weight,
        random_state=random_state,
        cluster=cluster,
    )
    if not isinstance(cv, numbers.Number):
        return resamples
    n_events = problem.spells.n_events
    if cluster is not None:  # a cluster's events may be worth no more than one
        n_events = min(n_events, len(np.unique(cluster[outcome.event & (weight > 0)])))
    return resamples[: ceil(len(resamples) * min(_ENOUGH_EVENTS / n_events, 1.0))]


def _ridges(problem: AalenProblem) -> Floats:
    """Falling, so that a tie goes to the stronger."""
    (low, high), (centre, scale) = _RANGE, problem.design.moments()
    if not problem.standardize:
        low *= np.min(scale**2, where=scale > 0, initial=1.0)
        high *= np.max(scale**2 + centre**2, initial=1.0)
    count = min(round(_PER_DECADE * (log10(high) - log10(low))) + 1, _MOST_RIDGES)
    return np.minimum(problem.spells.at_risk().max() * np.geomspace(high, low, count), 1e150)
