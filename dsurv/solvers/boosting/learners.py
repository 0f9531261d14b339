"""Boosting's learners, and the core's booster for them."""

from dataclasses import dataclass

import numpy as np

from dsurv._core.boosting.booster import Booster
from dsurv._core.common.arrays import Floats
from dsurv._core.likelihood.design import Design
from dsurv.data.checks import check_number
from dsurv.data.spells import Spells
from dsurv.solvers.likelihood.loss import make_loss
from dsurv.solvers.likelihood.penalised import Likelihood
from dsurv.solvers.likelihood.problem import Problem
from dsurv.solvers.likelihood.time_basis import penalty_for_df, weight_for_df
from dsurv.spec.baselines import PSpline

# mboost's defaults for a P-spline.
_BASIS_SIZE = 24
_TIME_DF = 4.0

# The default rate aims at a tenth of a Newton step. Where the curvature has grown since the
# start, asking for this share of the gradient's promise keeps a step to half of one.
_NEWTON_SHARE = 0.1
_ARMIJO = 0.75

# In standard errors: how closely the default baseline follows the run, and a resample's.
_REFIT_PRECISION = 1e-3
_ROUGH_PRECISION = 0.05


@dataclass
class State:
    """Where a run stands. The core advances the arrays in place."""

    coef: Floats
    baseline: Floats
    refitted: tuple[Floats, Floats] | None = None  # the basis's coefficients, and their curvature
    variance: float = 0.0  # of the frailty


class Learners:
    """The settings that are fixed on the whole sample, and shared by its resamples."""

    def __init__(self, problem: Problem, learning_rate: float | None) -> None:
        self.problem, spells, baseline = problem, problem.spells, problem.baseline
        informations = np.array([problem.link.information(hazard) for hazard in spells.hazards])
        self.shares = informations / informations.max()
        if learning_rate is None:
            self.rate = _NEWTON_SHARE / float(informations.max())
            self.armijo = _ARMIJO
        else:
            self.rate = check_number("learning_rate", learning_rate, 0, 1e6, above=True)
            self.armijo = 0.0
        self.basis = problem.basis(spells, _BASIS_SIZE)
        self._start: tuple[Floats, float] | None = None
        if baseline is None:
            self.strength, self._start = 1 / spells.n_cells, _fit_baseline(problem)
        elif baseline.penalty is not None:
            self.strength = baseline.penalty / spells.n_cells
        else:
            df = baseline.df if isinstance(baseline, PSpline) else None
            df = df or max(_TIME_DF, self.basis.order + 1)
            self.strength = penalty_for_df(self.basis, spells.at_risk() / spells.n_cells, df)
        kept = np.zeros(len(problem.groups.order))
        for smooth in problem.effects.smooths:  # held to one df, like every other column's learner
            kept[smooth.columns] = 1 / (
                1 + smooth.shape * weight_for_df(1 / (1 + smooth.shape), 1.0)
            )
        self.kept = kept[problem.groups.order]

    def start(self, spells: Spells) -> State:
        coef = np.zeros(len(self.problem.groups.order))
        if self._start is not None:
            curvature = np.zeros(spells.n_causes**2 * len(spells.times))
            start, variance = self._start
            return State(coef, self.basis.expand(start), (start.copy(), curvature), variance)
        # A resample with no event of a cause borrows the whole sample's hazards.
        hazards = spells.hazards if min(spells.hazards) > 1e-12 else self.problem.spells.hazards
        constants = self.problem.link.predictors(hazards).repeat(len(spells.times))
        return State(coef, constants)

    def booster(
        self, problem: Problem, design: Design, held_out: Spells | None, state: State
    ) -> Booster:
        precision = _REFIT_PRECISION if held_out is None else _ROUGH_PRECISION
        slack = precision**2 / problem.spells.sample_size
        return Booster(
            make_loss(problem, problem.spells, variance=state.variance, is_rough=bool(held_out)),
            None if held_out is None else make_loss(problem, held_out, is_rough=True),
            design,
            self.basis.compiled(self.strength, 1.0, 1e-14),
            problem.spells.at_risk() / problem.spells.n_cells,
            self.shares,
            self.kept,
            state.coef,
            state.baseline,
            state.refitted and (*state.refitted, slack),
        )


def _fit_baseline(problem: Problem) -> tuple[Floats, float]:
    """The basis's coefficients and the frailty's variance, with no covariate."""
    likelihood = Likelihood(problem, problem.design())
    solver, nothing = likelihood.solver(), np.zeros((1, len(problem.groups)), bool)
    fits = likelihood.solve(solver, nothing, 0.0, _REFIT_PRECISION)
    return solver.basis_coef(), float(fits.variances[0])
