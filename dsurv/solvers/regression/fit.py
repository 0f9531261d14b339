"""Regression without selection: its smoothing, its checks and its covariance."""

import warnings
from dataclasses import replace
from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from dsurv._core.common.arrays import Flags, Floats
from dsurv._core.likelihood.loss import Loss
from dsurv._core.newton.information import information, marginal_hessian
from dsurv.data.checks import listed
from dsurv.data.clusters import Clusters, make_clusters
from dsurv.data.covariates import column_ranges, submatrix
from dsurv.solvers.likelihood.loss import make_cells
from dsurv.solvers.likelihood.penalised import FINAL_PRECISION, Estimate, Likelihood
from dsurv.solvers.likelihood.problem import ConvergenceWarning, Problem
from dsurv.solvers.regression.arrowhead import Arrowhead, solve_definite
from dsurv.solvers.regression.sandwich import Freedom, Sandwich
from dsurv.solvers.regression.smoothness import Penalised, choose_strengths
from dsurv.spec.baselines import Baseline, PSpline

MAX_COLUMNS = 2500
MAX_INTERCEPTS = 5000

_MAX_ROUNDS = 60
_WIDE_ROUNDS = 3
_SETTLED = 1e-3  # change in any term's df
_WEAKEST = 1e-3  # where a curve separates the events, REML would let it go to infinity
_DEPENDENT = 1e-10  # share of a column's information that the others leave
_RUNAWAY = 0.01  # on the link scale: one more Newton step at a true maximum moves nothing
_EVENTS_PER_COLUMN = 5
_FEW_COLUMNS = 3
_FLAT = 1e-11  # share of its information that a column keeps at the fit


class Regression(NamedTuple):
    """Coefficients are X's p columns in their own units, then the baseline's m at X = `means`."""

    deviance: float
    df: float
    aic: float
    aic_df: float  # under sampling weights, Lumley and Scott's (2015)
    bic: float
    robust: bool
    baseline_kind: Baseline | None
    baseline_penalty: float
    frailty_fixed_sd: float | None
    frailty_sd_error: float
    outcome_digest: Floats
    means: Floats
    baseline_basis: Floats  # (periods, m); zeros where the baseline is infinite
    baseline_noise: Floats | None  # the variance of the true baseline around that basis
    covariance: Floats
    coef_df: Floats  # each coefficient's share of tr(F), for the hat matrix F
    coef_test_df: Floats  # and of tr(2F - F^2)
    standardized_coef: Floats  # the columns', each group being orthonormal
    standardized_covariance: Floats
    error_df: Freedom | None


def digest(at_risk: Floats, events: Floats) -> Floats:
    """Sums that tell one life table from another. Its counts would give away each event's time."""
    return np.array([counts @ (2 + np.sin(np.arange(len(counts)))) for counts in (at_risk, events)])


def fit_regression(
    problem: Problem,
    prior_scale: float | None,
    clusters: Clusters | None,
    term_sizes: list[int],
    *,
    allows_for_few: bool,
) -> tuple[Estimate, Regression]:
    """The columns of each of the problem's groups must be neighbours, as must a term's.

    `clusters` are for robust errors. Without them, a frailty's errors may allow for having few.
    """
    fit = _Fit(problem, prior_scale)
    if prior_scale is None:  # a frailty changes neither of these
        plain = fit if problem.intercepts is None else _Fit(replace(problem, intercepts=None), None)
        plain.check_independence()
        plain.check_not_of_time()
        plain.check_separation()
    fit.solve()
    return fit.result(clusters, term_sizes, allows_for_few)


class _Fit:
    """Matrices hold the standardised columns and then the basis, summed over the cells."""

    def __init__(self, problem: Problem, prior_scale: float | None) -> None:
        self.problem, self.p = problem, len(problem.groups.order)
        if self.p > MAX_COLUMNS:
            raise ValueError(
                f"The model has {self.p:,} coefficients, past the limit of {MAX_COLUMNS:,} for "
                "regression. Use HazardLasso."
            )
        size = min(max(len(problem.spells.times) // 2, 10), 40)
        likelihood = self.likelihood = Likelihood(problem, problem.design(), size)
        if likelihood.basis.size > MAX_INTERCEPTS:
            raise ValueError(
                f"PerPeriod would need {likelihood.basis.size:,} intercepts, past the limit of "
                f"{MAX_INTERCEPTS:,} for regression. Use PSpline, or coarser periods."
            )
        self.ridge = 0.0 if prior_scale is None else likelihood.prior_ridge(prior_scale)
        self.n_cells, self.solver = likelihood.n_cells, likelihood.solver()
        self.scale = self.n_cells * likelihood.information
        self.expected = None  # under the logit, the solver's own curvature is the expected one
        if problem.link.name != "logit":
            self.expected = Loss(
                make_cells(problem, likelihood.spells, self.n_cells, expected=True)
            )
        apart = likelihood.basis.n_intercepts if problem.intercepts is None else 0
        self.arrowhead = Arrowhead(self.p, apart, likelihood.basis.n_causes)
        self.is_measured = False
        self.units = likelihood.design.user_units(0, len(problem.groups))

    def measure(self, *, may_be_rough: bool = False) -> None:
        """Take the gradient and the expected information at the solver's point."""
        measured = information(self.solver, self.expected, may_be_rough)
        self.point, self.gradient, self.information = measured
        self.gradient *= self.n_cells
        self.information *= self.n_cells
        self.is_measured = not may_be_rough

    def penalised(self, matrix: Floats, strength: float | None = None) -> Floats:
        """Add the penalty's Hessian to `matrix`, and return that."""
        likelihood, diagonal = self.likelihood, np.einsum("ii->i", matrix)
        # The floor is for a basis that the periods cannot determine, and for separation.
        diagonal += 1e-13 * self.scale
        diagonal[: self.p] += self.n_cells * (self.ridge + likelihood.smoothing())
        strength = likelihood.basis.bearable(
            likelihood.strength if strength is None else strength, self.scale
        )
        likelihood.basis.add_roughness(matrix[self.p :, self.p :], strength)
        return matrix

    def penalty(self) -> Floats:
        return self.penalised(np.zeros(self.information.shape))

    def names(self, columns: Flags) -> str:
        causes, p = self.problem.outcome.causes, len(self.problem.column_groups.order)
        names, marked = self.problem.covariates.names or range(p), np.flatnonzero(columns)
        text = f"Column {listed(names[j] for j in np.unique(marked % p))} of X"
        if causes is None or len(np.unique(marked // p)) == len(causes):
            return text
        return f"{text}, for cause {listed(causes[np.unique(marked // p)])},"

    def advice(self, otherwise: str) -> str:
        """A weak prior suits a few columns. On many it would let them fit the noise."""
        spells = self.problem.spells
        rarer = min(spells.n_events, spells.n_cells - spells.n_events)
        if self.p <= max(rarer / _EVENTS_PER_COLUMN, _FEW_COLUMNS):
            return f"{otherwise}, or set prior_scale=2.5 for a weak normal prior."
        return (
            f"There are {self.p:,} coefficients for {spells.n_events:,.0f} events, so use "
            f"HazardLasso(), or shrink them all with prior_scale={0.7 / self.p**0.5:.2g}."
        )

    def check_not_of_time(self) -> None:
        """The default baseline follows the life table, and so leaves such a column no effect."""
        spells, X = self.problem.spells, self.problem.covariates.values
        if self.problem.baseline is not None:
            return
        # Sorted by entry, a spell shares a period with an earlier one unless it starts a new block.
        shared = np.flatnonzero(spells.first[1:] < np.maximum.accumulate(spells.stop)[:-1])
        is_of_time = np.full(X.shape[1], len(shared) < len(spells.rows) - 1)
        for at in (shared[:64], shared):
            if is_of_time.any():
                suspects = np.flatnonzero(is_of_time)
                this, following = (submatrix(X, spells.rows[k], suspects) for k in (at, at + 1))
                differs: Any = this != following
                is_of_time[suspects] = differs.sum(axis=0) == 0
        if is_of_time.any():
            raise ValueError(
                f"{self.names(np.tile(is_of_time, spells.n_causes))} is the same for all who are "
                "at risk in a period, so the default baseline holds its effect already. Drop it, "
                "or pass baseline=PSpline() to assume that the baseline is smooth without it."
            )

    def check_independence(self) -> None:
        self.measure(may_be_rough=True)
        strength = min(self.likelihood.strength, self.scale)
        matrix = self.arrowhead.eliminated(self.penalised(self.information, strength))
        m = len(matrix) - self.p
        order = np.arange(-m, self.p)  # the basis first
        factor, failed = lapack.dpotrf(matrix[order][:, order], lower=True)
        is_dependent = np.diag(factor)[m:] ** 2 < _DEPENDENT * self.scale
        if failed > m:
            is_dependent[failed - 1 - m :] = np.arange(self.p - (failed - 1 - m)) == 0
        if is_dependent.any():
            raise ValueError(
                f"{self.names(is_dependent)} is constant, or follows from the period "
                "and the columns before it, so its effect cannot be estimated. "
                + self.advice("Drop it")
            )

    def check_separation(self) -> None:
        """With no finite maximum, Newton's steps go on, or the likelihood has gone flat.

        A penalised spline always has a maximum, so those are left out.
        """
        is_free = np.ones(len(self.point), bool)
        is_free[: self.p] = self.likelihood.smoothing() == 0
        self._maximise(FINAL_PRECISION, is_free[: self.p])
        matrix = self.penalised(self.information.copy())
        gradient = self.gradient + self.penalty() @ self.point
        matrix[~is_free] = matrix[:, ~is_free] = 0.0
        matrix[~is_free, ~is_free] = 1.0
        inverse = self.arrowhead.inverse(matrix)[: self.p] * is_free
        step = inverse @ gradient @ self.units
        X, rows = self.problem.covariates.values, self.problem.spells.rows
        ranges = column_ranges(X if len(rows) == X.shape[0] else X[rows])
        reach = (np.abs(step).reshape(self.problem.spells.n_causes, len(ranges)) * ranges).ravel()
        is_flat = (inverse.diagonal() * self.scale * _FLAT > 1) @ (self.units != 0)
        runaway = is_flat | (reach > max(_RUNAWAY, 0.1 * reach.max(initial=0)))
        if runaway.any():
            raise ValueError(
                f"{self.names(runaway)} separates events from non-events, so maximum "
                f"likelihood has no finite estimate. {self.advice('Merge rare levels')}"
            )

    def solve(self) -> None:
        """Fit, choose the smoothness on the quadratic approximation there, and repeat."""
        likelihood = self.likelihood
        baseline = self.problem.baseline
        smooths = self.problem.effects.smooths
        free = [
            k for k, smooth in enumerate(smooths) if smooth.df is None and smooth.penalty is None
        ]
        terms = [Penalised(smooths[k].columns, smooths[k].shape, _WEAKEST) for k in free]
        strengths = np.array([likelihood.smooth_strengths[k] for k in free])
        rotation, order = None, likelihood.basis.order
        if (
            isinstance(baseline, PSpline)
            and (baseline.penalty, baseline.df) == (None, None)
            and np.count_nonzero(likelihood.spells.at_risk(weighted=False)) > order
            and likelihood.basis.size_by_cause > order
        ):
            shape, rotation = np.linalg.eigh(likelihood.basis.roughness())
            flat = order * likelihood.basis.n_causes  # the causes share one smoothness
            terms.append(Penalised(self.p + np.arange(flat, len(shape)), shape[flat:], _WEAKEST))
            strengths = np.append(strengths, likelihood.strength)
        self._use(free, strengths := np.maximum(strengths, _WEAKEST))
        before = np.full(len(terms), np.inf)
        for round_ in range(_MAX_ROUNDS if terms else 0):
            self._maximise(FINAL_PRECISION)
            self._set_strengths(free, np.zeros(len(terms)))
            matrix = self.penalised(self.information.copy())
            target = self.information @ self.point - self.gradient
            if rotation is not None:
                for array in (matrix, matrix.T, target):
                    array[self.p :] = rotation.T @ array[self.p :]
            # The approximation moves with the fit, so a search of the whole range could jump
            # between two optima for ever.
            proposed, df = choose_strengths(
                matrix, target, terms, strengths, round_ >= _WIDE_ROUNDS
            )
            share = min(1.0, 8 / (round_ + 1))
            self._use(free, strengths := strengths ** (1 - share) * proposed**share)
            if np.abs(df - before).max() < _SETTLED:
                break
            before = df
        else:
            if terms:
                warnings.warn(
                    "The choice of smoothness did not settle. Give the curves a df or a penalty.",
                    ConvergenceWarning,
                    stacklevel=4,
                )
        self._maximise(FINAL_PRECISION)

    def _maximise(self, precision: float, columns: Flags | None = None) -> None:
        support = self.problem.groups.any(
            np.ones((1, self.p)) if columns is None else columns[None]
        )
        sweeps = self.solver.n_sweeps
        self.fits = self.likelihood.solve(self.solver, support, self.ridge, precision)
        if self.solver.n_sweeps > sweeps or not self.is_measured:
            self.measure()

    def _use(self, free: list[int], strengths: Floats) -> None:
        if len(strengths):
            self._set_strengths(free, strengths)
            strength = self.likelihood.basis.bearable(self.likelihood.strength, self.scale)
            self.solver.smooth(strength / self.n_cells, self.likelihood.smoothing())

    def _set_strengths(self, free: list[int], strengths: Floats) -> None:
        """Those of the `free` smooth terms, and then the baseline's if there is one more."""
        for k, strength in zip(free, strengths, strict=False):
            self.likelihood.smooth_strengths[k] = strength
        if len(strengths) > len(free):
            self.likelihood.strength = strengths[-1]

    def result(
        self, clusters: Clusters | None, term_sizes: list[int], allows_for_few: bool
    ) -> tuple[Estimate, Regression]:
        likelihood, p = self.likelihood, self.p
        fits = likelihood.collect(self.fits, "regression fits")
        hessian = self.penalised(self.information.copy())
        covariance = self.arrowhead.inverse(hessian)
        hat = self.arrowhead.product(self.information, covariance)  # transposed
        df, test_df = np.diag(hat).copy(), 2 * np.diag(hat) - np.einsum("ij,ji->i", hat, hat)
        is_finite = likelihood.limits == 0
        basis = likelihood.basis.dense()
        if not is_finite.all():
            basis, whole = np.zeros((len(is_finite), likelihood.basis.size)), basis
            basis[is_finite] = whole if likelihood.shifts is None else whole[is_finite]
        estimate, sd_error, intercepts = fits.estimate(), np.nan, self.problem.intercepts
        is_estimated = intercepts is not None and intercepts.sd is None
        drift, freedom = None, None
        total_df = aic_df = float(df.sum() + likelihood.n_limits + is_estimated)
        if sd := estimate.frailty_sd:
            hessian, covariance, drift, variance_error = self._marginal(
                self.penalty(), is_estimated
            )
            sd_error = variance_error / (2 * sd)
        if clusters is not None:
            covariance, freedom = Sandwich(
                likelihood, fits, self.point[p:], hessian, covariance, clusters, term_sizes
            ).robust(self.penalty())
            if self.problem.is_sampling:
                aic_df += float(np.vdot(covariance, hessian)) - len(hessian)
        elif intercepts is not None and is_estimated and allows_for_few:
            sharing = make_clusters(intercepts.of_row, None, self.problem.weight)
            added, freedom = Sandwich(
                likelihood, fits, self.point[p:], hessian, covariance, sharing, term_sizes
            ).between_clusters(self.penalty())
            covariance = covariance + added
        if drift is not None:
            covariance = covariance + drift
        standardised = covariance[:p, :p].copy()
        covariance[:p] = self.units.T @ covariance[:p]
        covariance[:, :p] = covariance[:, :p] @ self.units
        deviance = float(fits.deviances[0])
        baseline = self.problem.baseline
        spells = self.problem.spells
        return estimate, Regression(
            deviance=deviance,
            df=total_df,
            aic=deviance + 2 * aic_df,
            aic_df=aic_df,
            bic=deviance + log(spells.n_cells) * aic_df,
            robust=clusters is not None,
            baseline_kind=baseline,
            baseline_penalty=np.nan if baseline is None else float(likelihood.strength / 2),
            frailty_fixed_sd=None if intercepts is None else intercepts.sd,
            frailty_sd_error=sd_error,
            outcome_digest=digest(spells.at_risk(), spells.events()),
            means=likelihood.moments[0],
            baseline_basis=basis,
            baseline_noise=likelihood.basis.unresolved,
            covariance=covariance,
            coef_df=df,
            coef_test_df=test_df,
            standardized_coef=self.point[:p],
            standardized_covariance=standardised,
            error_df=freedom,
        )

    def _marginal(
        self, penalty: Floats, is_estimated: bool
    ) -> tuple[Floats, Floats, Floats, float]:
        """The penalised observed information and its inverse, with the frailty's variance known;
        then what estimating that adds to the covariance, and its standard error.
        """
        whole = self.n_cells * marginal_hessian(self.solver)
        values, vectors = np.linalg.eigh(whole[:-1, :-1])  # rounding can leave some below zero
        hessian = vectors * np.abs(values) @ vectors.T + penalty
        covariance = solve_definite(hessian, np.eye(len(penalty)))
        drift = covariance @ whole[-1, :-1]
        left = whole[-1, -1] - whole[-1, :-1] @ drift
        if not is_estimated or left <= 1e-6 * abs(whole[-1, -1]):
            return hessian, covariance, np.zeros_like(covariance), np.nan
        return hessian, covariance, np.outer(drift, drift) / left, float(left**-0.5)
