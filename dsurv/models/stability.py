"""Stability selection, for the lasso and boosting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Indices
from dsurv.data.checks import check_choice, check_count, check_number
from dsurv.data.resampling import MAX_RESAMPLES, Resample
from dsurv.models.inputs import read_data
from dsurv.models.selecting import SelectingModel, group_names
from dsurv.solvers.selection.stability import false_selection_bound, halves
from dsurv.solvers.threads import map_threads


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
    estimator: SelectingModel[Any],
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
    data = read_data(estimator, X, y, sample_weight)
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
