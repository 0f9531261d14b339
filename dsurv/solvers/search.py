"""The lasso's default: its path proposes sets of groups, and a search improves on them."""

from typing import NamedTuple

import numpy as np

from dsurv._core.arrays import Floats
from dsurv._core.search import Search
from dsurv._core.subsets import Subsets
from dsurv.solvers.lasso import Lasso
from dsurv.solvers.likelihood import FINAL_PRECISION, Fits
from dsurv.solvers.selection import log_choose

_FIRST_START = 8  # groups; each later start has twice as many
_SPARE = 4
# The lasso asks a group with the factor w for w^2 times the usual chi-square, which is about this.
_USUAL_THRESHOLD = 8.0


class Found(NamedTuple):
    path: Fits  # as far as it was needed
    start: int  # the fit on it from which the search did best
    refit: Fits
    prior_scale: float


def search(lasso: Lasso, alphas: Floats, widest: float, gamma: float) -> Found:
    likelihood, groups = lasso.likelihood, lasso.problem.groups
    is_candidate = lasso.usable & (lasso.factors > 0)
    count, free_ridge = int(is_candidate.sum()), likelihood.prior_ridge(widest)
    # Past half of the candidates, the count of sets would reward a further one.
    prices = 2 * gamma * log_choose(count, np.minimum(np.arange(len(groups) + 1), count // 2))
    costs = np.where(is_candidate, 0.0, np.where(lasso.usable, -np.inf, np.inf))
    if count and np.ptp(factors := lasso.penalty.factors[is_candidate]):
        costs[is_candidate] = _USUAL_THRESHOLD * (
            np.minimum(factors / np.median(factors), 1e100) ** 2 - 1
        )
    solver = likelihood.solver()
    subsets = Subsets(solver, prices, costs, likelihood.n_cells, widest)
    searcher = Search(solver, subsets, likelihood.tolerance(0.03), lasso.spreads)
    pieces, done, start, enough = [], 0, 0, _FIRST_START
    while True:
        pieces.append(lasso.fit(alphas[done:], enough=enough))
        done += len(pieces[-1].coefs)
        support = lasso.lengths() > 0
        if searcher.start(support.astype(np.float64)):
            start = done - 1
        size = int(np.count_nonzero(support & is_candidate))
        # Once most of what the path holds is dropped again, the rest of it has no more to offer.
        if done == len(alphas) or size >= min(
            2 * int(searcher.support @ is_candidate) + _SPARE, count
        ):
            break
        enough = 2 * size
    ridges = np.where(is_candidate, 1 / (searcher.scale**2 * likelihood.n_cells), free_ridge)
    refit = likelihood.solve(
        solver, searcher.support[None] > 0, ridges.repeat(np.diff(groups.starts)), FINAL_PRECISION
    )
    path = Fits(*map(np.concatenate, zip(*(vars(piece).values() for piece in pieces), strict=True)))
    return Found(path, start, likelihood.collect(refit, "refits"), searcher.scale)
