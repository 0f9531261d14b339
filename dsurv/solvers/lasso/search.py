"""The lasso's default: its path proposes sets of groups, and a search improves on them."""

from math import log
from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Flags, Floats
from dsurv._core.selection.search import Search
from dsurv._core.selection.subsets import Subsets
from dsurv.solvers.lasso.criteria import log_choose
from dsurv.solvers.lasso.path import Lasso
from dsurv.solvers.likelihood.penalised import FINAL_PRECISION, Fits
from dsurv.solvers.selection.design_effects import DesignEffects, has_few_clusters, is_dependent

_FIRST_START = 8  # groups; each later start has twice as many
_SPARE = 4
_MOST_ROUNDS = 3
# The lasso asks a group with the factor w for w^2 times the usual chi-square, which is about this.
_USUAL_THRESHOLD = 8.0


class Found(NamedTuple):
    path: Fits  # as far as it was needed
    start: int  # the fit on it from which the search did best
    refit: Fits
    prior_scale: float


def search(lasso: Lasso, alphas: Floats, widest: float, gamma: float) -> Found:
    finder = _Finder(lasso, widest, gamma)
    is_candidate, count = finder.is_candidate, int(finder.is_candidate.sum())
    allows_for_design = count > 0 and is_dependent(lasso.problem)
    judged = np.isneginf(finder.costs)
    if allows_for_design and has_few_clusters(lasso.problem):
        finder.allow_for_design(finder.refit(judged))
    searcher, starts = finder.searcher(), []
    pieces, done, start, enough = [], 0, 0, _FIRST_START
    while True:
        pieces.append(lasso.fit(alphas[done:], enough=enough))
        done += len(pieces[-1].coefs)
        starts.append(support := lasso.lengths() > 0)
        if searcher.start(support.astype(np.float64)):
            start = done - 1
        size = int(np.count_nonzero(support & is_candidate))
        # Once most of what the path holds is dropped again, the rest of it has no more to offer.
        if done == len(alphas) or size >= min(
            2 * int(searcher.support @ is_candidate) + _SPARE, count
        ):
            break
        enough = 2 * size
    refit = finder.refit(searcher.support > 0, searcher.scale)
    for _ in range(_MOST_ROUNDS if allows_for_design else 0):
        if np.array_equal(judged, searcher.support > 0):
            break
        finder.allow_for_design(refit)
        judged, searcher = searcher.support > 0, finder.searcher()
        for support in (judged, starts[-1]):
            searcher.start(support.astype(np.float64))
        refit = finder.refit(searcher.support > 0, searcher.scale)
    path = Fits(*map(np.concatenate, zip(*pieces, strict=True)))
    return Found(path, start, refit, searcher.scale)


class _Finder:
    """The criterion's prices, and one solver for all the sets that it is asked about."""

    def __init__(self, lasso: Lasso, widest: float, gamma: float) -> None:
        self.lasso = lasso
        self.likelihood = lasso.likelihood
        self.widest = widest
        self.gamma = gamma
        is_candidate = self.is_candidate = lasso.usable & (lasso.factors > 0)
        count, sizes = int(is_candidate.sum()), np.arange(len(is_candidate) + 1)
        # Past half of the candidates, the count of sets would reward a further one.
        self.prices = 2 * gamma * log_choose(count, np.minimum(sizes, count // 2))
        self.costs = np.where(is_candidate, 0.0, np.where(lasso.usable, -np.inf, np.inf))
        if count and np.ptp(factors := lasso.penalty.factors[is_candidate]):
            self.costs[is_candidate] = _USUAL_THRESHOLD * (
                np.minimum(factors / np.median(factors), 1e100) ** 2 - 1
            )
        self.free_ridge = self.likelihood.prior_ridge(widest)
        self.surcharges, self.spreads = np.zeros(len(self.costs)), lasso.spreads
        self.solver = self.likelihood.solver()

    def allow_for_design(self, fit: Fits) -> None:
        # About what the criterion asks of one more column, and of one more group.
        occam = max(log(1 + self.likelihood.n_cells * self.likelihood.information / 4), 1.0)
        choice = 2 * self.gamma * log(self.is_candidate.sum())
        self.surcharges = DesignEffects(self.likelihood, fit, 0).surcharges(occam, choice)
        bars = occam * np.diff(self.lasso.problem.groups.starts) + choice
        self.spreads = self.lasso.spreads * np.sqrt(1 + self.surcharges / bars)

    def searcher(self) -> Search:
        likelihood, costs = self.likelihood, self.costs + self.surcharges
        subsets = Subsets(self.solver, self.prices, costs, likelihood.n_cells, self.widest)
        return Search(self.solver, subsets, likelihood.tolerance(0.03), self.spreads)

    def refit(self, support: Flags, scale: float = 1.0) -> Fits:
        likelihood, sizes = self.likelihood, np.diff(self.lasso.problem.groups.starts)
        ridges = np.where(self.is_candidate, 1 / (scale**2 * likelihood.n_cells), self.free_ridge)
        fits = likelihood.solve(self.solver, support[None], ridges.repeat(sizes), FINAL_PRECISION)
        return likelihood.collect(fits, "refits")
