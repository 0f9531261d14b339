"""Sweeps given fits over given spells: their loss, and their clusters' effects."""

from collections.abc import Iterator

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.frailty import Frailty
from dsurv.data.covariates import submatrix
from dsurv.data.outcome import label_codes
from dsurv.data.spells import Spells
from dsurv.solvers.likelihood.loss import make_loss
from dsurv.solvers.likelihood.problem import Problem


def fitted_eta(
    problem: Problem, spells: Spells, coefs: Floats, baselines: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield each fit's baseline and layers of eta, as the sweep takes them."""
    effects, p = problem.effects, len(problem.column_groups.order)
    used = np.unique(np.flatnonzero(coefs.any(axis=0)) % max(p, 1))
    X = submatrix(problem.covariates.values, spells.rows, used)
    for coef, baseline in zip(coefs, baselines, strict=True):
        eta = np.asarray(X @ effects.by_column(coef)[used]).T
        centres = eta[:: effects.depth].mean(axis=1)  # keep the sweep on its fast route
        eta[:: effects.depth] -= centres[:, None]
        yield baseline + centres.repeat(len(spells.times)), eta


def mean_loss(
    problem: Problem, spells: Spells, coefs: Floats, baselines: Floats, variances: Floats
) -> Floats:
    """The negative log-likelihood per cell of `spells`, under each fit."""
    loss, fits = make_loss(problem, spells), fitted_eta(problem, spells, coefs, baselines)
    return np.array([loss.value(*fit, v) for fit, v in zip(fits, variances, strict=True)])


def cluster_effects(
    problem: Problem, coef: Floats, baseline: Floats, sd: float
) -> tuple[Indices, Floats]:
    """The clusters that have weight, and each one's posterior mode and sd under a fit."""
    is_finite = np.isfinite(baseline)
    spells = problem.spells.within(is_finite)
    frailty = make_loss(problem, spells, 1.0)
    assert isinstance(frailty, Frailty)
    assert problem.intercepts is not None
    frailty.value(*next(fitted_eta(problem, spells, coef[None], baseline[None, is_finite])), sd**2)
    clusters = problem.intercepts.of_row[spells.rows]
    present, firsts = np.unique(clusters, return_index=True)
    return present, frailty.effects()[:, label_codes(clusters)[firsts]]
