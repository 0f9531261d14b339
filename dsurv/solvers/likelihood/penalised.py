"""Penalised likelihood fits: what the lasso's path and the refit share."""

import warnings
from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Flags, Floats
from dsurv._core.likelihood.design import Design
from dsurv._core.newton.solver import Newton
from dsurv._core.selection import path
from dsurv.data.checks import check_number
from dsurv.data.spells import Spells
from dsurv.solvers.likelihood.loss import make_loss
from dsurv.solvers.likelihood.problem import ConvergenceWarning, Problem
from dsurv.solvers.likelihood.time_basis import penalty_for_df, weight_for_df
from dsurv.spec.baselines import PerPeriod, PSpline
from dsurv.spec.effects import Smooth

DEFAULT_BASIS_SIZE = 10
DEFAULT_PENALTY = 15.0  # Bere et al., after Groll and Tutz
DEFAULT_PRIOR_SCALE = 2.5
FINAL_PRECISION = 1e-6  # in standard errors
CRITERION_PRECISION = 1e-2

# A ridge on everything, far too weak to see: it keeps separated estimates finite.
_ANCHOR = 1e-8
# Log-odds that stand for minus and plus infinity, where causes compete.
NEVER, ALWAYS = -200.0, 40.0
_STIFFEST = 1e8  # times the data's weight: a column held back harder is zero all the same


class Estimate(NamedTuple):
    """What every discrete-time solver finds: flat arrays in the user's units."""

    coef: Floats
    baseline: Floats
    frailty_sd: float


class Fits(NamedTuple):
    """A row per fit, in the user's units."""

    coefs: Floats
    baselines: Floats
    deviances: Floats
    df: Floats  # zeros unless asked for
    variances: Floats  # of the frailty

    def estimate(self, row: int = 0) -> Estimate:
        return Estimate(self.coefs[row], self.baselines[row], sqrt(self.variances[row]))


class Likelihood:
    """The problem's likelihood and baseline penalty, ready for the core's solver."""

    def __init__(
        self, problem: Problem, design: Design, basis_size: int = DEFAULT_BASIS_SIZE
    ) -> None:
        self.problem, self.design, self.moments = problem, design, problem.moments(design)
        spells, baseline = problem.spells, problem.baseline
        self.n_cells, self.hazards = spells.n_cells, spells.hazards
        self.limits = np.zeros(spells.n_causes * len(spells.times))
        self.n_limits = 0  # without the periods in which nobody is at risk
        self.shifts: Floats | None = None
        if isinstance(baseline, PerPeriod) and baseline.penalty == 0:
            spells = self._set_limits(spells)
        self.spells = spells
        self.basis = problem.basis(spells, basis_size)
        self.information = problem.link.information(sum(self.hazards) / spells.n_causes)
        if baseline is None:
            self.strength = 1.0
        elif isinstance(baseline, PSpline) and baseline.df is not None:
            weight = spells.at_risk() * self.information
            self.strength = penalty_for_df(self.basis, weight, baseline.df)
        else:
            self.strength = 2 * (DEFAULT_PENALTY if baseline.penalty is None else baseline.penalty)
        self.smooth_strengths = [self._strength_of(smooth) for smooth in problem.effects.smooths]

    def _set_limits(self, spells: Spells) -> Spells:
        """An unpenalised intercept with one outcome is infinite. Return the spells left to fit."""
        at_risk = spells.at_risk(weighted=False)
        events = spells.events(weighted=False).reshape(spells.n_causes, -1)
        limits = np.where(events == 0, -np.inf, np.where(events.sum(axis=0) == at_risk, np.inf, 0))
        self.n_limits = int(np.count_nonzero(limits[:, at_risk > 0]))
        if spells.n_causes == 1:  # such a period says nothing about the rest
            self.limits = limits[0]
            return spells.within(self.limits == 0)
        # Here it still tells the other causes apart, and so stays in, at fixed odds.
        self.shifts = np.clip(limits, NEVER, ALWAYS).ravel()
        self.limits = np.minimum(limits, 0).ravel()
        self.n_limits = int(np.count_nonzero((events == 0) & (at_risk > 0)))
        self.n_limits += int(np.count_nonzero((limits > 0).any(axis=0)))
        return spells

    def comparable(
        self, held_out: Spells, coefs: Floats, baselines: Floats
    ) -> tuple[Spells, Floats]:
        """Both without what a hazard of 0 or 1 rules out: every fit would lose as much there."""
        if self.shifts is None and not self.limits.any():
            return held_out, baselines
        if self.shifts is None or held_out.cause is None:
            return held_out.within(self.limits == 0), baselines[:, self.limits == 0]
        shifts = self.shifts.reshape(held_out.n_causes, -1)
        is_possible = shifts[held_out.cause, held_out.stop - 1] >= 0
        is_open = shifts.max(axis=0) <= 0
        # Hopeless at the columns' means: at X = 0, a column's origin could bring it back.
        never = self.problem.effects.uncentre(
            np.full_like(baselines, NEVER), coefs, self.moments[0]
        )
        baselines = np.where(self.limits < 0, never, baselines)
        return (
            replace(held_out, event=held_out.event & is_possible).within(is_open),
            baselines[:, np.tile(is_open, held_out.n_causes)],
        )

    def _strength_of(self, smooth: Smooth) -> float:
        if smooth.penalty is not None:
            return 2 * smooth.penalty
        df = smooth.default_df if smooth.df is None else smooth.df
        return self.n_cells * self.information * weight_for_df(1 / (1 + smooth.shape), df)

    def smoothing(self) -> Floats:
        """The ridge per cell that the smooth terms put on each column, in the design's order."""
        ridges = np.zeros(len(self.problem.groups.order))
        for smooth, strength in zip(
            self.problem.effects.smooths, self.smooth_strengths, strict=True
        ):
            stiffest = _STIFFEST * self.information / smooth.shape
            ridges[smooth.columns] = np.minimum(strength / self.n_cells, stiffest) * smooth.shape
        return ridges[self.problem.groups.order]

    @property
    def gradient_floor(self) -> float:
        """Gradients below this are rounding."""
        return 1e-11 * self.information + 1e-15

    @property
    def gradient_error(self) -> float:
        """About the standard error of a standardised column's gradient."""
        return sqrt(self.information / self.problem.spells.sample_size)

    def spreads(self) -> Floats:
        """By group: the sd of a gradient under no effect, as a share of `gradient_error`.

        It is less for a rare cause, and where a frailty absorbs what varies between clusters.
        """
        problem, groups = self.problem, self.problem.groups
        if problem.intercepts is not None:
            solver = self.solver()
            self.solve(solver, np.zeros((1, len(groups)), bool), 0.0, 0.1)
            shares = solver.loss.shares(self.design)
        elif len(self.hazards) > 1:
            causes = np.array([problem.link.information(hazard) for hazard in self.hazards])
            shares = causes.repeat(len(problem.column_groups.order))[groups.order] / causes.mean()
        else:
            return np.ones(len(groups))
        sizes = np.diff(groups.starts)
        return np.sqrt(np.bincount(np.arange(len(groups)).repeat(sizes), shares) / sizes)

    def tolerance(self, precision: float) -> float:
        """The gradient that leaves a fit within about `precision` standard errors."""
        return max(0.1 * precision * self.gradient_error, self.gradient_floor)

    def solver(self, ridge: float = 0.0) -> Newton:
        basis = self.basis.compiled(
            self.strength / self.n_cells,
            self.information,
            _ANCHOR / self.problem.spells.sample_size,
            self.shifts,
        )
        return Newton(
            make_loss(self.problem, self.spells, self.n_cells),
            self.design,
            basis,
            self.smoothing() + ridge,
            self.problem.link.predictors(self.hazards),
            self.problem.spells.sample_size,
        )

    def collect(self, fits: path.Fits, what: str) -> Fits:
        if not fits.converged.all():
            warnings.warn(
                f"{np.count_nonzero(fits.converged == 0)} of {len(fits.converged)} {what} did not "
                "meet the optimality conditions. Try a stronger penalty or a larger tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        baselines, df = fits.baselines, fits.df
        if self.shifts is not None:
            baselines = baselines + self.limits
        elif self.limits.any():
            baselines, df = np.tile(self.limits, (len(baselines), 1)), df + self.n_limits
            baselines[:, self.limits == 0] = fits.baselines
        baselines = self.problem.effects.uncentre(baselines, fits.coefs, self.moments[0])
        deviances = 2 * self.n_cells * np.maximum(fits.loss, 0.0)
        return Fits(fits.coefs, baselines, deviances, df, fits.variances)

    def refit(
        self,
        supports: Flags,
        prior_scale: float,
        *,
        precision: float = FINAL_PRECISION,
        with_df: bool = False,
    ) -> Fits:
        """Fit each row of `supports` with a normal prior on the standardised coefficients."""
        fits = self.solve(
            self.solver(), supports, self.prior_ridge(prior_scale), precision, with_df
        )
        return self.collect(fits, "refits")

    def prior_ridge(self, prior_scale: float) -> float:
        return 1 / (check_number("prior_scale", prior_scale, 1e-6, 1e6) ** 2 * self.n_cells)

    def solve(
        self,
        solver: Newton,
        supports: Flags,
        ridge: float | Floats,
        precision: float,
        with_df: bool = False,
    ) -> path.Fits:
        """Fit each support to within about `precision` standard errors."""
        used = np.ascontiguousarray(supports, dtype=np.float64)
        return path.refit(
            solver,
            used,
            np.full(len(self.problem.groups.order), ridge),
            self.tolerance(precision),
            precision,
            with_df,
        )
