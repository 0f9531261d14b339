"""The cumulative coefficients of Aalen's model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.aalen.event_grid import running_sums
from dsurv._core.common.arrays import Floats
from dsurv.data.checks import Seed, check_choice, check_number
from dsurv.data.clusters import Clusters, make_clusters
from dsurv.data.leaks import check_outcome_is_absent
from dsurv.data.sample import Sample, read_sample
from dsurv.solvers.aalen.problem import AalenProblem
from dsurv.solvers.aalen.tuning import DEFAULT_FOLDS, RidgeSearch, search_ridge
from dsurv.solvers.threads import count_threads, map_threads
lazy from dsurv.solvers.aalen.inference import Inference
lazy from dsurv.solvers.aalen.influence import LeastSquares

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
        With a ridge they leave out its bias, so they give no valid interval. Sampling weights tie
        the steps together, so `variances` is then a sandwich, worked out when it is first read.
    alphas : (K,), the ridge used at each time
    search : for `alpha="cv"`, the `alphas` tried and their held-out scores, `brier`; else None
    """

    times: Floats
    increments: Floats
    increment_variances: Floats
    alphas: Floats
    search: RidgeSearch | None
    sandwich: Floats | Callable[[], Floats] | None = field(default=None, repr=False)

    @property
    def cumulative_coefs(self) -> Floats:
        return running_sums(self.increments)

    @property
    def variances(self) -> Floats:
        robust = self.robust_variances
        return running_sums(self.increment_variances) if robust is None else robust.copy()

    @cached_property
    def robust_variances(self) -> Floats | None:
        return self.sandwich() if callable(self.sandwich) else self.sandwich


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
        one for all times, on held-out subjects; "lcurve" (Hansen 1992) and "gcv" (Golub, Heath
        and Wahba 1979) choose one at each time.
    standardize : bool
        Centre the columns on each risk set, scale them, and leave the intercept unpenalised.
        If False, the ridge acts on the intercept and on X as it is.
    cv : int, splitter or (train, test) pairs
        For `alpha="cv"`: folds of subjects. Of a number of folds, only enough are scored to hold
        out 4,000 events.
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
    sample = read_sample(X, y, sample_weight, weight_type)
    check_outcome_is_absent(*sample[:3])
    path = fit_path(AalenProblem(sample, standardize), alpha, cv, n_jobs, random_state)
    return with_sandwich(path, sample.copy(), standardize) if sample.is_sampling else path


def with_sandwich(
    path: AalenPath,
    sample: Sample,
    standardize: bool,
    basis: Floats | None = None,
    clusters: Clusters | None = None,
) -> AalenPath:
    """The sandwich costs many fits, so it waits until it is needed. It keeps `sample`."""
    return replace(path, sandwich=partial(_sandwich, path, sample, standardize, basis, clusters))


def _sandwich(
    path: AalenPath,
    sample: Sample,
    standardize: bool,
    basis: Floats | None,
    clusters: Clusters | None,
) -> Floats:
    problem = AalenProblem(sample, standardize, terms=basis)
    clusters = clusters or make_clusters(problem.cluster, None, sample.weight)
    variances = running_sums(path.increment_variances)
    fit = LeastSquares(problem, (0, np.inf), path.alphas)
    if fit.usable.any():
        model_based = path.increment_variances[:, problem.terms]
        variances[:, problem.terms] = Inference(fit, clusters).running_variances(model_based)
    return variances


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
        lambda part: (problem.reporting_core() if part else core).fit(
            alpha, results, part, n_parts
        ),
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
    core = problem.core(only=slice(number, number + 1))
    alphas, solution, residual, curvature, gcv = core.curves(_CURVE_POINTS).T
    return RidgeCurves(alphas, np.sqrt(solution), np.sqrt(residual), curvature, gcv)
