"""Penalised likelihood fits: what the lasso's path and the refit share."""

import warnings
from dataclasses import dataclass
from math import sqrt

import numpy as np

from dsurv._core import path
from dsurv._core.arrays import Flags, Floats
from dsurv._core.design import Design
from dsurv._core.newton import Newton
from dsurv.data.checks import check_number
from dsurv.data.effects import Smooth
from dsurv.solvers.baseline import PerPeriod, PSpline, make_basis, penalty_for_df, weight_for_df
from dsurv.solvers.problem import ConvergenceWarning, Problem

DEFAULT_BASIS_SIZE = 10
DEFAULT_PENALTY = 15.0  # Bere et al., after Groll and Tutz
DEFAULT_PRIOR_SCALE = 2.5

# A ridge on everything, far too weak to see: it keeps separated estimates finite.
_ANCHOR = 1e-8
_STIFFEST = 1e8  # times the data's weight: a column held back harder is zero all the same


@dataclass(frozen=True)
class Fits:
    """A row per fit, in the user's units."""

    coefs: Floats
    baselines: Floats
    deviances: Floats
    df: Floats  # zeros unless asked for


class Likelihood:
    """The problem's likelihood and baseline penalty, ready for the core's solver."""

    def __init__(
        self, problem: Problem, design: Design, basis_size: int = DEFAULT_BASIS_SIZE
    ) -> None:
        self.problem, self.design = problem, design
        spells, baseline = problem.spells, problem.baseline
        self.n_cells, self.hazard = spells.n_cells, spells.hazard
        # An unpenalised intercept with one outcome is infinite. Its period then says nothing
        # about the rest, and is left out of the fit.
        self.limits = np.zeros(len(spells.times))
        self.n_limits = 0  # without the periods in which nobody is at risk
        if isinstance(baseline, PerPeriod) and baseline.penalty == 0:
            events, at_risk = spells.events(weighted=False), spells.at_risk(weighted=False)
            self.limits[events == at_risk] = np.inf
            self.limits[events == 0] = -np.inf
            self.n_limits = int(np.count_nonzero(self.limits[at_risk > 0]))
            spells = spells.within(self.limits == 0)
        self.spells = spells
        self.basis = make_basis(baseline, len(spells.times), basis_size)
        self.information = problem.link.information(self.hazard)
        if isinstance(baseline, PSpline) and baseline.df is not None:
            weight = spells.at_risk() * self.information
            self.strength = penalty_for_df(self.basis, weight, baseline.df)
        else:
            self.strength = 2 * (DEFAULT_PENALTY if baseline.penalty is None else baseline.penalty)
        self.smooth_strengths = [self._strength_of(smooth) for smooth in problem.effects.smooths]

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
    def slope_floor(self) -> float:
        """Slopes below this are rounding."""
        return 1e-11 * self.information + 1e-15

    @property
    def slope_error(self) -> float:
        """About the standard error of a standardised column's slope."""
        return sqrt(self.information / self.problem.spells.sample_size)

    def solver(self, ridge: float = 0.0) -> Newton:
        basis = self.basis.compiled(
            self.strength / self.n_cells,
            self.information,
            _ANCHOR / self.problem.spells.sample_size,
        )
        return Newton(
            self.problem.cells(self.spells, self.n_cells),
            self.design,
            basis,
            self.smoothing() + ridge,
            self.problem.link.predictor(self.hazard),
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
        baselines, effects = fits.baselines, self.problem.effects
        if self.limits.any():
            baselines = np.tile(self.limits, (len(baselines), 1))
            baselines[:, self.limits == 0] = fits.baselines
        if effects.layers is not None:
            baselines = effects.uncentre(
                baselines, fits.coefs, self.problem.moments(self.design)[0]
            )
        deviances = 2 * self.n_cells * np.maximum(fits.loss, 0.0)
        return Fits(fits.coefs, baselines, deviances, fits.df + self.n_limits)

    def refit(self, supports: Flags, prior_scale: float, *, to_compare: bool = False) -> Fits:
        """Fit each row of `supports` with a normal prior on the standardised coefficients.

        Fits `to_compare` come with their df, and are only as precise as a criterion needs.
        """
        ridge = self.prior_ridge(prior_scale)
        fits = self.solve(self.solver(), supports, ridge, 1e-2 if to_compare else 1e-6, to_compare)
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
        tolerance = max(0.1 * precision * self.slope_error, self.slope_floor)
        used = np.ascontiguousarray(supports, dtype=np.float64)
        return path.refit(
            solver,
            used,
            np.full(len(self.problem.groups.order), ridge),
            tolerance,
            precision,
            with_df,
        )
