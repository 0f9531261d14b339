"""The cumulative coefficients of Aalen's model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.arrays import Floats
from dsurv._core.event_grid import running_sums
from dsurv.data.checks import Seed, check_choice, check_number
from dsurv.data.sample import read_sample
from dsurv.solvers.aalen.problem import AalenProblem
from dsurv.solvers.aalen.tuning import DEFAULT_FOLDS, RidgeSearch, search_ridge
from dsurv.solvers.threads import count_threads, map_threads

_CURVE_POINTS = 300
_STEPS_PER_THREAD = 10_000  # event times by columns: a millisecond or more


@dataclass(frozen=True)
class AalenPath:
    """A row per distinct event time, and a column for the intercept and then each of X's.

    Attributes
    ----------
    times : (K,)
    increments, cumulative_coefs : (K, p + 1), in X's units
    increment_variances, variances : (K, p + 1), of the increments and of their running sums
        With a ridge they leave out its bias, so they give no valid interval.
    alphas : (K,), the ridge used at each time
    search : for `alpha="cv"`, the `alphas` tried and their held-out `brier` scores; else None
    """

    times: Floats
    increments: Floats
    increment_variances: Floats
    alphas: Floats
    search: RidgeSearch | None

    @property
    def cumulative_coefs(self) -> Floats:
        return running_sums(self.increments)

    @property
    def variances(self) -> Floats:
        return running_sums(self.increment_variances)


class RidgeCurves(NamedTuple):
    """Over the search range at one event time. Norms are those that the ridge penalises."""

    alpha: Floats
    solution_norm: Floats
    residual_norm: Floats
    curvature: Floats
    gcv: Floats


def aalen_path(
    X: Any,
    y: Any,
    *,
    alpha: float | str = "cv",
    standardize: bool = True,
    cv: Any = DEFAULT_FOLDS,
    sample_weight: Any = None,
    weight_type: str = "auto",
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> AalenPath:
    """Fit Aalen's additive hazard, with the increment inverse(Y'Y + alpha I) Y'dN at each event.

    Parameters
    ----------
    X : array or DataFrame of numbers, (n, p)
    y : array from `make_target`, on real or whole-number times
    alpha : float, "cv", "lcurve" or "gcv"
        The ridge. 0 is least squares, by the truncated SVD where Y is singular. "cv" chooses
        one for all times, on held-out subjects; "lcurve" and "gcv" choose one at each time.
    standardize : bool
        Centre the columns on each risk set, scale them, and leave the intercept unpenalised.
        If False, the ridge acts on the intercept and on X as it is.
    cv : int, splitter or (train, test) pairs
        For `alpha="cv"`: folds of subjects.
    sample_weight : array-like, (n,), optional
    weight_type : {"auto", "frequency", "sampling"}
        A frequency repeats its row. Sampling weights, such as a survey's, have no scale. "auto"
        reads fractions as sampling weights and small whole numbers as frequencies, or else asks.
    n_jobs : int, optional
        Threads for the folds, or for a large fit by "lcurve" or "gcv". Results do not depend
        on it.
    random_state : int, Generator or None
        Seeds the folds.
    """
    problem = AalenProblem(read_sample(X, y, sample_weight, weight_type), standardize)
    return fit_path(problem, alpha, cv, n_jobs, random_state)


def fit_path(
    problem: AalenProblem, alpha: float | str, cv: Any, n_jobs: int | None, random_state: Seed
) -> AalenPath:
    search = None
    if not isinstance(alpha, str):
        alpha = check_number("alpha", alpha, 0, 1e150)
    elif check_choice("alpha", alpha, ["lcurve", "gcv", "cv"]) == "cv":
        search = search_ridge(problem, cv, n_jobs, random_state)
        alpha = float(search.alphas[np.argmin(search.brier)])
    if alpha == "gcv" and not problem.sample.is_sampling:
        _check_counts(problem)
    increments, variances, alphas = _fit_in_parts(problem, alpha, n_jobs)
    width = problem.sample.covariates.values.shape[1] + 1
    if increments.shape[1] < width:
        both = np.zeros((2, len(alphas), width))
        both[:, :, problem.terms] = increments, variances
        increments, variances = both
    return AalenPath(problem.spells.times, increments, variances, alphas, search)


def _fit_in_parts(
    problem: AalenProblem, alpha: float | str, n_jobs: int | None
) -> tuple[Floats, Floats, Floats]:
    """Each thread walks all the risk sets, which is cheap beside choosing its share of ridges."""
    core, steps = problem.reporting_core(), len(problem.spells.times) * len(problem.columns)
    n_parts = min(count_threads(n_jobs), steps // _STEPS_PER_THREAD)
    if n_parts < 2 or not isinstance(alpha, str):
        return core.fit(alpha)
    results = core.blank_results()
    return map_threads(
        lambda part: (problem.reporting_core() if part else core).fit(alpha, results, part, n_parts),
        range(n_parts),
        n_parts,
        problem.watch,
    )[0]


def _check_counts(problem: AalenProblem) -> None:
    spells = problem.spells
    if spells.at_risk().max() < 0.1 * spells.at_risk(weighted=False).max():
        raise ValueError(
            "alpha='gcv' counts those at risk, but sample_weight averages less than 0.1. "
            "Pass weight_type='sampling', or scale them to average one."
        )


def ridge_curves(problem: AalenProblem, number: int) -> RidgeCurves:
    alphas, solution, residual, curvature, gcv = problem.core(only=number).curves(_CURVE_POINTS).T
    return RidgeCurves(alphas, np.sqrt(solution), np.sqrt(residual), curvature, gcv)
