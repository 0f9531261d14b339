"""The lasso's path."""

from dataclasses import dataclass, replace
from math import log, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.selection.path import Path
from dsurv.data.checks import (
    as_finite,
    as_numbers,
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_output_size,
    first_row,
)
from dsurv.solvers.likelihood.penalised import DEFAULT_PRIOR_SCALE, Fits, Likelihood
from dsurv.solvers.likelihood.problem import Problem, read_problem
from dsurv.spec.baselines import Baseline
from dsurv.spec.effects import by_cause

DEFAULT_TOL = 1e-4
MAX_ALPHAS = 10_000
PENALTIES = ("lasso", "adaptive", "mcp")

_CONCAVITY = 3.0  # the MCP's usual gamma, here against the curvature at a constant hazard


@dataclass(frozen=True)
class LassoPath:
    """A row per penalty.

    Attributes
    ----------
    alphas : (n_alphas,)
    coefs : (n_alphas, p), in X's units
    baselines : (n_alphas, periods), on the link scale at X = 0
    times : (periods,)
    deviances : (n_alphas,), minus twice the log-likelihood
    scales : (p,), the columns' standard deviations over the cells
    causes : their labels, or None. With causes, `coefs` is (n_alphas, causes, p) and `baselines`
        (n_alphas, causes, periods).
    frailty_sds : (n_alphas,), or None without a frailty
    """

    alphas: Floats
    coefs: Floats
    baselines: Floats
    times: Indices
    deviances: Floats
    scales: Floats
    causes: NDArray[Any] | None = None
    frailty_sds: Floats | None = None


@dataclass(frozen=True)
class Penalty:
    l1_ratio: float
    factors: Floats  # by group
    standardize: bool
    tol: float
    kind: str
    is_balanced: bool = False  # whether each group's penalty follows its gradient's spread


def lasso_path(
    X: Any,
    y: Any,
    *,
    baseline: Baseline | None = None,
    alphas: Any = None,
    n_alphas: int = 100,
    alpha_min_ratio: float | None = None,
    link: str = "logit",
    penalty: str = "lasso",
    l1_ratio: float = 1.0,
    groups: Any = None,
    penalty_factor: Any = None,
    standardize: bool = True,
    tol: float = DEFAULT_TOL,
    sample_weight: Any = None,
    weight_type: str = "auto",
    frailty: Any = None,
    frailty_sd: float | None = None,
    frailty_at: str = "auto",
    across_causes: bool = False,
    n_jobs: int | None = None,
) -> LassoPath:
    """Fit the lasso for a discrete-time hazard along a path of penalties, without a refit.

    With N cells at risk and b_g the coefficients of group g's standardised, orthonormal
    columns, each fit minimises

        (-loglik + baseline penalty) / N
        + alpha * sum_g factor_g * (l1_ratio * sqrt(size_g) |b_g| + (1 - l1_ratio) |b_g|^2 / 2)

    Parameters
    ----------
    X : array or DataFrame of numbers, (n, p)
    y : array from `make_target`
    baseline : PSpline or PerPeriod, optional
        By default it follows the life table where events are plentiful, and is smooth elsewhere.
    alphas : array-like, optional
        The penalties, on glmnet's scale. Results come in the order given.
    n_alphas, alpha_min_ratio : int, float
        Without `alphas`, the path falls geometrically from the penalty that zeroes every
        penalised column to this share of it: by default 0.01, or 0.05 when p >= n.
    link : {"logit", "cloglog", "probit"}
    penalty : {"lasso", "adaptive", "mcp"}
        "adaptive" divides each factor by |b_g| from a lightly penalised first fit. "mcp" lets the
        penalty's slope fall to zero as |b_g| grows.
    l1_ratio : float
        1 is the lasso, 0 the ridge.
    groups : array-like, (p,), optional
        Columns with one label enter and leave together.
    penalty_factor : array-like, (p,), optional
        Multiplies each column's penalty: 0 leaves it free, inf shuts it out.
    standardize : bool
        If False, the penalty is on the coefficients in X's units.
    tol : float
        A fit stops when no optimality condition is violated by more than `tol * alpha`.
    sample_weight : array-like, (n,), optional
    weight_type : {"auto", "frequency", "sampling"}
        A frequency repeats its row. Sampling weights, such as a survey's, have no scale. "auto"
        reads fractions as sampling weights and small whole numbers as frequencies, or else asks.
    frailty : array-like, (n,), optional
        Rows with one label share a normal random intercept, and loglik is the marginal one.
    frailty_sd : float, optional
        That intercept's sd. By default it is estimated at each penalty.
    frailty_at : {"auto", "origin", "entry"}
        Under late entry: whether the intercept is normal in the first period, so that those who
        enter later are survivors, or among those who enter. "auto" is "origin", or else asks.
    across_causes : bool
        For competing risks: a column enters for all causes at once, not for each by itself.
    n_jobs : int, optional
        Threads, which only a large fit uses. Results do not depend on it.
    """
    problem = read_problem(
        X,
        y,
        link=link,
        baseline=baseline,
        groups=groups,
        sample_weight=sample_weight,
        weight_type=weight_type,
        is_scale_free=ignores_weight_scale(baseline, penalty),
        frailty=frailty,
        frailty_sd=frailty_sd,
        frailty_at=frailty_at,
        across_causes=across_causes,
        n_jobs=n_jobs,
    )
    lasso = Lasso(
        problem, make_penalty(problem, l1_ratio, penalty_factor, standardize, tol, penalty)
    )
    grid = lasso.grid(n_alphas, alpha_min_ratio) if alphas is None else check_alphas(alphas)
    return lasso.as_path(grid, lasso.fit(grid))


def ignores_weight_scale(baseline: object, kind: object) -> bool:
    """Whether the fit at a given alpha weighs nothing against the size of the sample."""
    is_unpenalised = isinstance(baseline, Baseline) and baseline.penalty == 0
    return kind == "lasso" and (is_unpenalised or getattr(baseline, "df", None) is not None)


def check_alphas(alphas: Any) -> Floats:
    grid = np.array(as_finite("alphas", np.atleast_1d(alphas)))
    check_count("The number of alphas", len(grid), 1, MAX_ALPHAS)
    if grid.min() < 0:
        raise ValueError(f"alphas cannot be negative, but holds {grid.min():g}.")
    return grid


def make_penalty(
    problem: Problem, l1_ratio: float, penalty_factor: Any, standardize: bool, tol: float, kind: str
) -> Penalty:
    groups = problem.column_groups
    factors = np.ones(len(groups))
    if penalty_factor is not None:
        given = as_numbers("penalty_factor", penalty_factor)
        if len(given) != len(groups.order) or not (given >= 0).all():
            raise ValueError(
                f"penalty_factor must hold one number of at least 0 for each of X's "
                f"{len(groups.order)} columns."
            )
        factors = given[groups.order[groups.starts[:-1]]]
        differs = given[groups.order] != np.repeat(factors, np.diff(groups.starts))
        if differs.any():
            raise ValueError(
                f"penalty_factor differs within the group of column "
                f"{groups.order[first_row(differs)]}. Give a group's columns one factor."
            )
    return Penalty(
        check_number("l1_ratio", l1_ratio, 0, 1),
        np.resize(factors, len(problem.groups)),
        check_flag("standardize", standardize),
        check_number("tol", tol, 0, 0.1, above=True),
        check_choice("penalty", kind, PENALTIES),
    )


class Lasso:
    """One pass down the path. Creating it fits the unpenalised part."""

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        self.problem, self.penalty = problem, penalty
        self.likelihood = Likelihood(problem, problem.design(rotate=penalty.standardize))
        ranks, units = self.likelihood.design.groups()
        is_adaptive, is_mcp = penalty.kind == "adaptive", penalty.kind == "mcp"
        given = _adapted(problem, penalty) if is_adaptive else penalty.factors
        likelihood = self.likelihood
        usable = self.usable = (ranks > 0) & (given < np.inf)
        # The core always standardises, so a penalty in X's units is rescaled to match.
        units = np.where(usable & (not (penalty.standardize or is_adaptive)), units, 1.0)
        self.spreads = likelihood.spreads() if penalty.is_balanced else np.ones(len(ranks))
        # An adaptive factor is one over an estimate, whose error has the inverse spread.
        balance = 1.0 if is_adaptive else self.spreads
        factors = self.factors = np.where(usable, given, 0.0) * balance / units
        self.core = Path(
            # The MCP leaves large effects free, so they need the refit's prior to stay finite.
            likelihood.solver(likelihood.prior_ridge(DEFAULT_PRIOR_SCALE) if is_mcp else 0.0),
            np.where(usable, factors * np.sqrt(ranks), np.inf),
            factors * (1 - penalty.l1_ratio) / units,
            penalty.l1_ratio,
            likelihood.gradient_floor,
            likelihood.information / _CONCAVITY if is_mcp else 0.0,
            penalty.tol,
            # The tolerance answers to the weakest penalty.
            factors.min(where=factors > 0, initial=1.0) * max(penalty.l1_ratio, 1e-3),
        )

    def grid(self, n_alphas: int, alpha_min_ratio: float | None, to_choose: bool = False) -> Floats:
        check_count("n_alphas", n_alphas, 1, MAX_ALPHAS)
        if alpha_min_ratio is None:
            is_wide = len(self.problem.groups.order) >= self.problem.n_subjects
            alpha_min_ratio = 0.05 if is_wide else 0.01
            if to_choose and self.core.entry:
                # In a large sample, an effect a hundredth of the largest can still be clear.
                noise = self.likelihood.gradient_error * (1.0 if is_wide else 0.25)
                reach = noise / (self.core.entry * np.median(self.factors[self.factors > 0]))
                alpha_min_ratio = min(alpha_min_ratio, max(reach, 1e-4))
        check_number("alpha_min_ratio", alpha_min_ratio, 0, 1, above=True)
        falls = alpha_min_ratio ** (np.arange(n_alphas) / max(n_alphas - 1, 1))
        return (self.core.alpha_max or 1.0) * falls  # with nothing to penalise, any grid will do

    def fit(self, alphas: Floats, *, with_df: bool = False, enough: int = 2**62) -> Fits:
        """With `enough`, for falling alphas, stop after a fit with that many penalised groups."""
        width = len(self.problem.groups.order) + len(self.likelihood.limits)
        check_output_size("The path", len(alphas), width, "Ask for fewer alphas.")
        order = np.argsort(-alphas, kind="stable")
        fits = self.likelihood.collect(
            self.core.fit(alphas[order], with_df, enough),
            "lasso fits",
        )
        if (order[1:] < order[:-1]).any():
            fits = Fits(*(column[np.argsort(order)] for column in fits))
        return fits

    def lengths(self) -> Floats:
        """The norm of each group's standardised coefficients, at the last fit."""
        return self.core.lengths()

    def as_path(self, alphas: Floats, fits: Fits) -> LassoPath:
        problem = self.problem
        return LassoPath(
            alphas,
            by_cause(fits.coefs, problem.outcome.causes),
            by_cause(fits.baselines, problem.outcome.causes),
            problem.spells.times,
            fits.deviances,
            self.likelihood.moments[1, : len(problem.column_groups.order)],
            problem.outcome.causes,
            None if problem.intercepts is None else np.sqrt(fits.variances),
        )


def _adapted(problem: Problem, penalty: Penalty) -> Floats:
    """The first fit takes half the penalty that would keep out noise, so it drops few effects."""
    first = Lasso(problem, replace(penalty, kind="lasso", standardize=True, l1_ratio=1.0))
    typical = np.median(first.factors[first.factors > 0]) if first.factors.any() else 1.0
    first.fit(
        np.array(
            [first.likelihood.gradient_error * sqrt(log(len(problem.groups) + 1) / 2) / typical]
        )
    )
    lengths = first.lengths()
    factors = np.divide(
        penalty.factors, lengths, out=np.full(len(lengths), np.inf), where=lengths > 0
    )
    return np.where(penalty.factors == 0, 0.0, factors)
