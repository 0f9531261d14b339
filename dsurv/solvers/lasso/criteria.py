"""Scores the lasso's path by AIC, BIC, Chen and Chen's (2008) EBIC, or cross-validation."""

from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from scipy.special import gammaln

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import Seed
from dsurv.data.resampling import Resample
from dsurv.data.spells import Spells
from dsurv.solvers.lasso.path import Lasso
from dsurv.solvers.likelihood.evaluation import mean_loss
from dsurv.solvers.likelihood.penalised import CRITERION_PRECISION, Fits
from dsurv.solvers.selection.design_effects import DesignEffects, has_few_clusters, is_dependent
from dsurv.solvers.threads import map_threads

CRITERIA = ("bic", "aic", "ebic", "cv")

# Refits that overfit are by far the dearest. Once their held-out loss is this many times the first
# one's, it is only needed to a few percent.
_HOPELESS = 2.0
_HOPELESS_PRECISION = 0.5
_REFITS_AT_ONCE = 16
_FEW_GROUPS = 100  # up to here, looking at the loss in between costs more than it saves


@dataclass(frozen=True)
class Tuning:
    """`prior_scale` is the refit's, or None to keep and judge the lasso's own estimates."""

    alpha: float | str
    n_alphas: int
    alpha_min_ratio: float | None
    prior_scale: float | None
    ebic_gamma: float
    cv: Any
    random_state: Seed
    n_jobs: int | None


def score_path(lasso: Lasso, alphas: Floats, criterion: str, tuning: Tuning) -> tuple[Fits, Floats]:
    """Fit the path, and return it with the criterion at each penalty; less is better."""
    if criterion == "cv":
        return lasso.fit(alphas), _held_out_loss(lasso, alphas, tuning)
    fits = lasso.fit(alphas, with_df=tuning.prior_scale is None)
    supports = lasso.problem.groups.any(fits.coefs)
    deviances, df = fits.deviances, fits.df
    if tuning.prior_scale is not None:
        distinct, index = _distinct(supports)
        refits = lasso.likelihood.refit(
            distinct, tuning.prior_scale, precision=CRITERION_PRECISION, with_df=True
        )
        deviances, df = refits.deviances[index], refits.df[index]
    # Weights that sum to less than e would turn BIC's price into a reward.
    price = 2.0 if criterion == "aic" else max(log(lasso.problem.spells.n_cells), 1.0)
    values = deviances + price * df
    candidates = (lasso.penalty.factors > 0) & (lasso.penalty.factors < np.inf)
    p, gamma = candidates.sum(), tuning.ebic_gamma * (criterion == "ebic")
    if gamma:
        values += 2 * gamma * log_choose(p, supports[:, candidates].sum(axis=1))
    if np.isnan(values).all():
        raise ValueError(
            f"alpha={criterion!r} cannot judge fits with far more coefficients than rows. "
            "Use alpha='cv', or a larger l1_ratio."
        )
    values = np.nan_to_num(values, nan=np.inf)
    if not (p and is_dependent(lasso.problem)):
        return fits, values
    best = 0 if has_few_clusters(lasso.problem) else int(np.argmin(values))
    for _ in range(2):
        judged = (fits, best) if tuning.prior_scale is None else (refits, int(index[best]))
        surcharges = DesignEffects(lasso.likelihood, *judged).surcharges(price, 2 * gamma * log(p))
        allowed = values + supports @ (surcharges * candidates)
        best = int(np.argmin(allowed))
    return fits, allowed


def log_choose(p: Any, k: Any) -> Floats:
    return gammaln(p + 1) - gammaln(k + 1) - gammaln(p - k + 1)


def _distinct(supports: Flags) -> tuple[Flags, Indices]:
    """Each distinct support once, in the path's order; and where each of them all is."""
    seen: dict[bytes, int] = {}
    index = np.array([seen.setdefault(support.tobytes(), len(seen)) for support in supports])
    return supports[np.unique(index, return_index=True)[1]], index


def _total_loss(fold: Lasso, held_out: Spells, fits: Fits) -> tuple[Floats, float]:
    """Each fit's over the held-out cells, and their number."""
    held_out, baselines = fold.likelihood.comparable(held_out, fits.coefs, fits.baselines)
    if not held_out.n_cells:
        return np.zeros(len(baselines)), 0.0
    losses = mean_loss(fold.problem, held_out, fits.coefs, baselines, fits.variances)
    return losses * held_out.n_cells, held_out.n_cells


def _total_loss_of_refits(
    fold: Lasso, held_out: Spells, fits: Fits, prior_scale: float
) -> tuple[Floats, float]:
    likelihood, (distinct, index) = fold.likelihood, _distinct(fold.problem.groups.any(fits.coefs))
    solver, ridge = likelihood.solver(), likelihood.prior_ridge(prior_scale)
    losses, precision = np.empty(0), CRITERION_PRECISION
    step = len(distinct) if distinct.sum(axis=1).max() <= _FEW_GROUPS else _REFITS_AT_ONCE
    for start in range(0, len(distinct), step):
        some = likelihood.solve(solver, distinct[start : start + step], ridge, precision)
        more, count = _total_loss(fold, held_out, likelihood.collect(some, "refits"))
        losses = np.append(losses, more)
        is_hopeless = losses[-1] > _HOPELESS * losses[0]
        precision = _HOPELESS_PRECISION if is_hopeless else CRITERION_PRECISION
    return losses[index], count


def _held_out_loss(lasso: Lasso, alphas: Floats, tuning: Tuning) -> Floats:
    """The negative log-likelihood per held-out cell, pooled over the folds."""

    def score(resample: Resample) -> tuple[Floats, float]:
        problem, held_out = lasso.problem.split(resample)
        fold = Lasso(problem, lasso.penalty)
        if tuning.prior_scale is None:
            return _total_loss(fold, held_out, fold.fit(alphas))
        return _total_loss_of_refits(fold, held_out, fold.fit(alphas), tuning.prior_scale)

    resamples = lasso.problem.resamples(tuning.cv, tuning.random_state, bootstrap=False)
    losses, counts = zip(
        *map_threads(score, resamples, tuning.n_jobs, lasso.problem.watch), strict=True
    )
    return np.sum(losses, axis=0) / (sum(counts) or 1.0)
