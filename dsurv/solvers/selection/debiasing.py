"""Intervals for every coefficient after a selection, debiased as in van de Geer et al. (2014)."""

import numpy as np

from dsurv._core.common.arrays import Flags, Floats
from dsurv._core.newton.information import quadratic
from dsurv.data.summaries import normal_reach
from dsurv.solvers.likelihood.penalised import DEFAULT_PRIOR_SCALE, Likelihood
from dsurv.solvers.likelihood.problem import Problem
from dsurv.solvers.selection.design_effects import DesignEffects

_BLOCK_GROUPS = 700
# What the selection may have missed: this many effects more than it found, each of this z^2.
_MISSED_EFFECTS = 5
_MISSED_SIZE = 16.0


def debiased_intervals(
    problem: Problem, support: Flags, prior_scale: float, level: float
) -> Floats:
    """(3, p): estimates and limits, by one Newton step from the refit of `support`.

    Each group in turn is set free, whether or not it was selected. The other unselected groups
    take part under a ridge, so that what they may hide shifts the estimate and widens its limits.
    """
    likelihood, groups = Likelihood(problem, problem.design()), problem.groups
    # A strong prior would shrink what is meant to be free.
    weak = min(map(likelihood.prior_ridge, (prior_scale, DEFAULT_PRIOR_SCALE)))
    solver = likelihood.solver()
    refit = likelihood.solve(solver, support[None], weak, 1e-3)
    sizes, smoothing = np.diff(groups.starts), likelihood.smoothing()
    is_selected = support.repeat(sizes)
    estimate, variance = np.zeros((2, len(groups.order)))
    for low in range(0, len(groups), _BLOCK_GROUPS):
        high, wanted = min(low + _BLOCK_GROUPS, len(groups)), support.astype(np.float64)
        wanted[low:high] = 1.0
        columns, coef, gradient, hessian = quadratic(solver, wanted)
        outside = ~is_selected[columns]
        missed = min((_MISSED_EFFECTS + support.sum()) / max(int(outside.sum()), 1), 1.0)
        held_back = outside * np.diag(hessian) / (missed * _MISSED_SIZE)
        covariance = np.linalg.inv(hessian + np.diag(held_back + weak + smoothing[columns]))
        means = covariance @ (hessian @ coef - gradient)
        # Dividing a group's own ridge out of its posterior leaves it free.
        first, stop = groups.starts[[low, high]]
        block = np.argsort(columns)[np.count_nonzero(columns < first) :][: stop - first]
        owner = np.arange(low, high).repeat(sizes[low:high])
        precision = np.linalg.inv(covariance[np.ix_(block, block)] * (owner == owner[:, None]))
        freed = np.linalg.inv(precision - np.diag(held_back[block]))
        units, places = likelihood.design.user_units(low, high), groups.order[first:stop]
        estimate[places] = freed @ (precision @ means[block]) @ units
        variance[places] = np.sum(units * (freed @ units), axis=0) / likelihood.n_cells
    reach = normal_reach(level)
    if problem.is_sampling:
        effects = DesignEffects(likelihood, likelihood.collect(refit, "refits"), 0, len(variance))
        variance *= effects.inflation(reach**2)
    margin = reach * np.sqrt(np.where(variance > 0, variance, np.nan))
    return np.array([estimate, estimate - margin, estimate + margin])
