"""What the estimators that select share: stability selection, and intervals after selection."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.arrays import Flags, Indices
from dsurv.data.checks import Seed, check_choice, check_count, check_number
from dsurv.data.resampling import MAX_RESAMPLES, Resample
from dsurv.data.summaries import check_level
from dsurv.models.base import Data, for_each_cause
from dsurv.models.hazard import HazardModel
from dsurv.solvers.debiasing import debiased_intervals
from dsurv.solvers.problem import Problem
from dsurv.solvers.stability import false_selection_bound, halves
from dsurv.solvers.threads import map_threads


class SelectingModel(HazardModel):
    groups: Any
    prior_scale: float
    random_state: Seed

    def debiased_intervals(
        self, X: Any, y: Any, sample_weight: Any = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Select with this estimator's settings, and give every coefficient an interval.

        Each coefficient is estimated free of the penalty, whether or not it was selected, and the
        terms that were left out widen its interval. So the level holds for any coefficient that
        you name beforehand, but not among only those that were selected.
        """
        check_level(level)
        data = self._read(X, y, sample_weight)
        if data.intercepts is not None or data.robust_clusters(None) is not None:
            raise ValueError(
                "debiased_intervals assumes independent subjects with one event each, so it cannot "
                "take a cluster, a frailty or recurrent events."
            )
        problem = self._problem(data, self.groups)
        limits = debiased_intervals(problem, self._support(data, problem), self.prior_scale, level)
        return pd.DataFrame(
            limits.T,
            for_each_cause(
                pd.Index(data.encoder.names, tupleize_cols=False), problem.outcome.causes
            ),
            ["estimate", "lower", "upper"],
        )

    def _support(self, data: Data, problem: Problem) -> Flags:
        """The groups that a fit to `problem` keeps."""
        raise NotImplementedError

    def _first_groups(self, data: Data, problem: Problem, count: int) -> Indices:
        """Up to `count` groups, those that this method takes up first."""
        raise NotImplementedError

    def _candidates(self, data: Data, problem: Problem) -> Flags:
        """The groups that are open to selection."""
        return problem.design().groups()[0] > 0


def group_names(data: Data, problem: Problem) -> pd.Index:
    names = data.encoder.group_names(problem.column_groups)
    return names if problem.across_causes else for_each_cause(names, problem.outcome.causes)


@dataclass(frozen=True)
class Stability:
    """The result of `stability_selection`.

    Attributes
    ----------
    frequencies : Series, the share of the halves on which each term was selected
    threshold : float
    n_selected : int, the most terms that each half selected
    bound : float, on the expected number of false selections among `selected`
    """

    frequencies: pd.Series
    threshold: float
    n_selected: int
    bound: float

    @property
    def selected(self) -> list[Any]:
        return list(self.frequencies.index[self.frequencies >= self.threshold - 1e-12])


def stability_selection(
    estimator: SelectingModel,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    max_false: float = 1.0,
    threshold: float = 0.75,
    n_selected: int | None = None,
    n_pairs: int = 50,
    assumption: str = "unimodal",
) -> Stability:
    """Keep the terms that a `HazardLasso` or `HazardBoosting` takes up first on most halves.

    The estimator gives its settings, `n_jobs` and `random_state`; it is not fitted or changed.

    Parameters
    ----------
    max_false : float
        The bound on the expected number of false selections. It sets `n_selected`.
    threshold : float
        The share of the halves, above 0.5, on which a term must be selected.
    n_selected : int, optional
        How many terms each half selects; the bound then follows from it. Only about that many can
        be stable, so it should be at least the number of effects that you expect.
    n_pairs : int
        Splits of the subjects into complementary halves.
    assumption : {"unimodal", "none"}
        Shah and Samworth's bound, for a unimodal distribution of each noise term's frequency; or
        the wider one of Meinshausen and Buhlmann.
    """
    if not isinstance(estimator, SelectingModel):
        raise TypeError(f"estimator must be a HazardLasso or a HazardBoosting, not {estimator!r}.")
    check_number("threshold", threshold, 0.5, 1, above=True)
    check_count("n_pairs", n_pairs, 1, MAX_RESAMPLES)
    is_unimodal = check_choice("assumption", assumption, ["unimodal", "none"]) == "unimodal"
    data = estimator._read(X, y, sample_weight)
    problem = estimator._problem(data, estimator.groups)
    candidates = estimator._candidates(data, problem)
    if (p := int(candidates.sum())) < 2:
        raise ValueError(f"X must have at least two terms to select from, but has {p}.")

    def bound(q: int) -> float:
        return false_selection_bound(q, p, threshold, n_pairs, is_unimodal)

    if n_selected is None:
        check_number("max_false", max_false, above=True)
        n_selected = next(q for q in range(p) if q == p - 1 or bound(q + 1) > max_false)
        if not n_selected:
            raise ValueError(
                f"max_false must be at least {bound(1):.3g} with {p} terms and this threshold."
            )
    count = check_count("n_selected", n_selected, 1, p - 1)

    def select(half: Resample) -> Indices:
        return estimator._first_groups(data, problem.split(half)[0], count)

    chosen = map_threads(
        select, halves(problem, n_pairs, estimator.random_state), estimator.n_jobs, problem.watch
    )
    shares = np.bincount(np.concatenate(chosen), minlength=len(candidates)) / len(chosen)
    frequencies = pd.Series(shares, group_names(data, problem), name="frequency")
    return Stability(frequencies[candidates], threshold, count, bound(count))
