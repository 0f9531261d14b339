"""How much more a column's score varies than independent cells would make it (Rao and Scott 1981).

Clusters, recurrent events and sampling weights all raise it, and each column differently: most
for one that is constant within clusters. A criterion that ignored this would keep noise.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, stdtrit

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.clusters import has_recurrence, make_clusters
from dsurv.data.covariates import dense, submatrix
from dsurv.data.outcome import label_codes
from dsurv.solvers.likelihood.penalised import Fits, Likelihood
from dsurv.solvers.likelihood.problem import Problem
from dsurv.solvers.likelihood.working import WorkingModel

_MOST_COLUMNS = 500  # outside the model; the weaker rest are taken to be like these
_BLOCK_NUMBERS = 2**21
_MANY_CLUSTERS = 30
_DOMINANT = 0.4  # a cluster's share of a column, past which its effect passes for the column's


def is_dependent(problem: Problem) -> bool:
    """Sampling weights count too, as they make each subject a cluster. So does a frailty whose sd
    is estimated, as few clusters leave it too small.
    """
    cluster, intercepts = problem.cluster, problem.intercepts
    if cluster is None:
        return has_recurrence(problem.outcome, problem.weight)
    if intercepts is None or intercepts.sd is None or cluster.max() < intercepts.of_row.max():
        return True
    return problem.is_sampling or has_recurrence(problem.outcome, problem.weight)


def has_few_clusters(problem: Problem) -> bool:
    """Effects that are not yet fitted look like dependence, so it is best measured at the fit that
    ignoring it would choose. But among few clusters that fit's noise would hide it.
    """
    units = problem.outcome.subject if problem.cluster is None else problem.cluster
    assert units is not None
    return len(np.unique(units[problem.spells.rows])) < _MANY_CLUSTERS


class DesignEffects:
    """At one fit, for each coefficient: the `ratios`, and the `df` with which they are known."""

    def __init__(
        self, likelihood: Likelihood, fits: Fits, row: int, most_columns: int = _MOST_COLUMNS
    ) -> None:
        problem = self._problem = likelihood.problem
        spells, coef = problem.spells, fits.coefs[row]
        self._working = WorkingModel(problem, coef, fits.baselines[row], fits.variances[row] ** 0.5)
        clusters = make_clusters(problem.cluster, problem.outcome.subject, problem.weight)
        codes, n = label_codes(clusters.of_row[spells.rows]), len(spells.rows)
        self._by_cluster = csr_array((np.ones(n), (codes, np.arange(n))))
        self._copies = np.ones((codes.max() + 1, 1))
        self._copies[codes, 0] = clusters.copies[clusters.of_row[spells.rows]]
        self._means, self._scales = likelihood.moments[:, : len(problem.column_groups.order)]
        layers = problem.column_effects.layers
        self._layers = np.zeros(len(self._means), np.intp) if layers is None else layers
        by_cause = coef.reshape(spells.n_causes, -1) != 0
        found = [self._of_cause(k, is_used, most_columns) for k, is_used in enumerate(by_cause)]
        self.ratios, self.df = np.hstack(found)

    def inflation(self, bar: float) -> Floats:
        """By coefficient: the factor on a chi-square of `bar` that keeps its tail as small.

        Only the excess over independence is estimated, so only that makes the tail a t's.
        """
        ratios = np.maximum(self.ratios, 1.0)
        df = self.df * (ratios / np.maximum(ratios - 1, 1e-6)) ** 2
        return ratios * stdtrit(df, ndtr(-(bar**0.5))) ** 2 / bar

    def surcharges(self, per_column: float, per_group: float) -> Floats:
        """By group: what to add to a criterion whose prices, in deviance, are these."""
        groups, factors = self._problem.groups, self.inflation(per_column + per_group)
        sizes = np.diff(groups.starts)
        typical = np.exp(np.add.reduceat(np.log(factors)[groups.order], groups.starts[:-1]) / sizes)
        return (typical - 1) * (sizes * per_column + per_group)

    def _of_cause(self, cause: int, is_used: Flags, most_columns: int) -> Floats:
        n = len(self._problem.spells.rows)
        # What the other columns explain is taken out, but a tv() layer is as good as orthogonal.
        fitted = np.flatnonzero(is_used & (self._layers == 0))
        base = np.column_stack([np.ones(n), self._columns(fitted)])
        rows = self._working.weigh(base, cause)
        inverse = np.linalg.pinv(rows.T @ rows, hermitian=True)
        sums = self._by_cluster @ (rows * rows[:, :1])
        held = np.sum(sums @ inverse * sums, axis=1, keepdims=True) / sums[:, :1] / self._copies
        wanted, found = self._strongest(cause, is_used, most_columns), []
        for block in np.array_split(wanted, 1 + len(wanted) * n // _BLOCK_NUMBERS):
            columns = self._columns(block)
            explained = inverse @ (rows.T @ self._working.weigh(columns, cause))
            is_fitted = np.isin(block, fitted)
            at = 1 + np.searchsorted(fitted, block[is_fitted])
            explained[:, is_fitted] -= inverse[:, at] / np.maximum(inverse[at, at], 1e-300)
            columns -= base @ (explained * (self._layers[block] == 0))
            found.append(self._compare(cause, block, columns, rows[:, :1], held, is_fitted))
        known = np.hstack(found)
        result = np.ones((2, len(is_used)))
        if len(wanted):
            result *= np.median(known, axis=1, keepdims=True)
            result[:, wanted] = known
        return result

    def _compare(
        self,
        cause: int,
        block: Indices,
        columns: Floats,
        level: Floats,
        held: Floats,
        is_fitted: Flags,
    ) -> Floats:
        """`held` is the leverage that the model has on each cluster's level."""
        total, copies = self._by_cluster, self._copies
        rows = self._working.weigh(columns, cause)
        scores = total @ (columns * self._working.gradients[cause][self._layers[block]].T)
        information = total @ rows**2 + 1e-300
        shares = information / information.sum(axis=0)
        between = (total @ (rows * level)) ** 2 / information / (total @ level**2)
        leverage = np.maximum(held * between + shares / copies * ~is_fitted, shares / copies)
        # A real effect is no sign of dependence, so it is taken out where the clusters can tell.
        is_told = (shares / copies).max(axis=0) < _DOMINANT
        scores -= shares * scores.sum(axis=0) * is_told
        variance = np.sum(scores**2 / copies / (1 - np.minimum(leverage, 0.9) * is_told), axis=0)
        spread = total @ (rows**2 * self._working.sampling[:, None]) + 1e-300
        spread /= spread.sum(axis=0)
        df = (1 - np.sum(shares * leverage, axis=0)) / np.sum(spread**2 / copies, axis=0)
        return np.array([variance / information.sum(axis=0), np.maximum(df, 1.0)])

    def _strongest(self, cause: int, is_used: Flags, count: int) -> Indices:
        """The columns in the model, and those outside with the largest scores."""
        usable = np.flatnonzero(self._scales > 0)
        if len(usable) <= count:
            return usable
        gradients = np.zeros((len(self._problem.weight), self._problem.effects.depth))
        gradients[self._problem.spells.rows] = self._working.gradients[cause].T
        scores = self._problem.covariates.values.T @ gradients
        scores = (scores - np.outer(self._means, gradients.sum(axis=0)))[
            usable, self._layers[usable]
        ]
        largest = usable[np.argsort(-np.abs(scores) / self._scales[usable])[:count]]
        return np.union1d(largest, np.flatnonzero(is_used))

    def _columns(self, places: Indices) -> Floats:
        X = dense(submatrix(self._problem.covariates.values, self._problem.spells.rows, places))
        return (X - self._means[places]) / self._scales[places]
