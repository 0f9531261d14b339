"""Chooses the lasso's penalty and its support, and refits that."""

from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import check_choice, check_number
from dsurv.solvers.lasso.criteria import CRITERIA, Tuning, score_path
from dsurv.solvers.lasso.path import Lasso, LassoPath
from dsurv.solvers.lasso.search import search
from dsurv.solvers.likelihood.penalised import Estimate
from dsurv.spec.effects import by_cause


class LassoChoice(NamedTuple):
    """The fitted attributes of `HazardLasso`."""

    alpha: float
    deviance: float
    prior_scale: float | None
    penalty_scales: Floats | None
    path: LassoPath
    criterion: Floats | None


def choose(lasso: Lasso, tuning: Tuning) -> tuple[Estimate, LassoChoice]:
    problem, penalty, groups = lasso.problem, lasso.penalty, lasso.problem.groups
    scale, criterion, best, refit = tuning.prior_scale, None, 0, None
    if not isinstance(tuning.alpha, str):
        alphas = np.array([check_number("alpha", tuning.alpha)])
        fits = lasso.fit(alphas)
    else:
        rule = check_choice("alpha", tuning.alpha, ["auto", *CRITERIA])
        gamma = check_number("ebic_gamma", tuning.ebic_gamma)
        alphas = lasso.grid(tuning.n_alphas, tuning.alpha_min_ratio, to_choose=True)
        if rule == "auto" and scale is not None and penalty.l1_ratio == 1 and penalty.standardize:
            if problem.intercepts is not None:  # each fit is dear, and only proposes a start
                alphas = alphas[::5]
            fits, best, refit, scale = search(lasso, alphas, scale, gamma)
        else:
            fits, criterion = score_path(lasso, alphas, "ebic" if rule == "auto" else rule, tuning)
            best = int(np.argmin(criterion))
    if refit is None and scale is not None:
        refit = lasso.likelihood.refit(groups.any(fits.coefs[[best]]), scale)
    final, row = (fits, best) if refit is None else (refit, 0)
    spreads = np.empty(len(groups.order))
    spreads[groups.order] = lasso.spreads.repeat(np.diff(groups.starts))
    return final.estimate(row), LassoChoice(
        float(alphas[best]),
        float(final.deviances[row]),
        scale,
        by_cause(spreads, problem.outcome.causes),
        lasso.as_path(alphas[: len(fits.coefs)], fits),
        criterion,
    )


def first_groups(lasso: Lasso, tuning: Tuning, count: int) -> Indices:
    """Up to `count` groups, in the order in which the path takes them up."""
    fits = lasso.fit(lasso.grid(tuning.n_alphas, tuning.alpha_min_ratio), enough=count)
    lengths = lasso.lengths() * (lasso.factors > 0)
    # Of those that entered together in the last step, the largest came first.
    order = np.lexsort((-lengths, lasso.problem.groups.any(fits.coefs).argmax(axis=0)))
    return order[lengths[order] > 0][:count]
