"""The least-squares increments, and each event's and each cluster's share of their error."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv.data.checks import check_output_size
from dsurv.data.clusters import Clusters
from dsurv.data.covariates import dense, submatrix
from dsurv.solvers.aalen.problem import AalenProblem

_AT_RISK_PER_COLUMN = 3  # as in aareg: with fewer, an increment is far from normal
_SINGULAR = 1e-7  # a pivot's share of its column's length
_DIRECT_TIMES = 64
_BLOCK = 2**20  # numbers in a temporary array


class LeastSquares:
    """Over the event times in `window`, up to the last that has enough at risk.

    A term adds nothing at a time when the risk set cannot tell it from the others.
    Coefficients cover the intercept and `problem.columns`.

    Attributes
    ----------
    usable : (K, size), which times count for each term
    increments : (K, size)
    precision : (K, size), one over the diagonal of inverse(Y'Y), or 0 where unusable
    solutions, leverages : (events, size) and (events,), for each event at weight one
    """

    def __init__(self, problem: AalenProblem, window: tuple[float, float]) -> None:
        spells = self.spells = problem.spells
        centre, scale = problem.design.moments()
        size = len(centre) + 1
        check_output_size(
            "Inference for Aalen's model", len(spells.times), 2 * size**2, "Use fewer columns."
        )
        enough = spells.at_risk() * (1 + 1e-9) >= _AT_RISK_PER_COLUMN * (size - 1)
        counted = np.logical_or.accumulate(enough[::-1])[::-1]
        counted &= (window[0] < spells.times) & (spells.times <= window[1])
        X = dense(submatrix(problem.sample.covariates.values, spells.rows, problem.columns))
        self._rows = np.column_stack([np.ones(len(X)), (X - centre) / scale])
        self._events = np.flatnonzero(spells.event)
        self.event_times = spells.stop[self._events] - 1
        self.event_weights = spells.weight[self._events]
        to_user = np.diag(np.append(1.0, 1 / scale))
        to_user[0, 1:] = -centre / scale

        # The factors become inverse(Y'Y) in place, and later give their answers in X's units.
        self._solvers = problem.core().triangles()
        self.usable = np.repeat(counted[:, None], size, axis=1)
        for block in _blocks(len(counted), size**2):
            self._solvers[block], is_estimable = _invert(self._solvers[block], to_user)
            self.usable[block] &= is_estimable
        x = self._rows[self._events]
        standardised = np.concatenate(
            [
                np.einsum("eij,ej->ei", self._solvers[self.event_times[block]], x[block])
                for block in _blocks(len(x), size**2)
            ]
        )
        self._fitted, self.leverages = self.by_time(standardised), np.sum(standardised * x, axis=1)
        self.solutions = standardised @ to_user.T * self.usable[self.event_times]
        self.increments = self.by_time(self.solutions)
        for block in _blocks(len(counted), size**2):
            self._solvers[block] = to_user @ self._solvers[block] * self.usable[block, :, None]
        diagonals = np.einsum("kij,ij->ki", self._solvers, to_user)
        self.precision = 1 / np.where(self.usable, diagonals, np.inf)

    def by_time(self, values: Floats) -> Floats:
        """Weighted sums over each time's events."""
        starts = np.searchsorted(self.event_times, np.arange(len(self.usable)))
        return np.add.reduceat(values * self.event_weights[:, None], starts)

    def influences(
        self, clusters: Clusters, edges: Indices, weights: Floats | None = None
    ) -> Iterator[Floats]:
        """Yield (clusters, intervals, size) for one batch of clusters after another.

        That is each cluster's share of the error in the sum of `weights` times the increments,
        over the times from one of `edges` up to the next.
        """
        spells, size = self.spells, self._rows.shape[1]
        weights = np.ones_like(self.increments) if weights is None else weights
        own = np.zeros_like(self._rows)
        own[self._events] = self.solutions * weights[self.event_times]
        n_intervals = len(edges) - 1
        # Large enough that going through the times again costs less than the rows do.
        batch = max(_BLOCK // (size * n_intervals), 4 * len(self.usable) // n_intervals, 256)
        for rows, starts, scale in clusters.batches(spells.rows, spells.weight, batch):
            shares = np.zeros((len(rows), n_intervals, size))
            interval = np.searchsorted(edges, spells.stop[rows] - 1, side="right") - 1
            inside = np.flatnonzero(interval < n_intervals)
            shares[inside, interval[inside]] = own[rows[inside]]
            for number, (low, high) in enumerate(pairwise(edges.tolist())):
                self._subtract_fitted(
                    shares[:, number], np.arange(len(rows)), rows, low, high, weights
                )
            shares *= scale[:, None, None]
            yield shares if len(starts) == len(rows) else np.add.reduceat(shares, starts)

    def _subtract_fitted(
        self, out: Floats, places: Indices, rows: Indices, low: int, high: int, weights: Floats
    ) -> None:
        """Take inverse(Y'Y) x x' dA, summed over a row's times in the range, from its place.

        Rows at risk throughout share one sum over the times. For the others the range is halved,
        so that the work does not grow as rows times times.
        """
        first, stop = self.spells.first[rows], self.spells.stop[rows]
        touches = (first < high) & (stop > low)
        is_short = high - low <= _DIRECT_TIMES
        covers = touches & (first <= low) & (stop >= high)
        if not touches.any():
            return
        size, fitted = self._rows.shape[1], self._fitted[low:high]
        solvers = (self._solvers[low:high] * weights[low:high, :, None]).reshape(high - low, -1)

        def subtract(chosen: Indices, left: Floats, right: Floats) -> None:
            for block in _blocks(len(chosen), size**2):
                matrices = (left[block] @ right).reshape(-1, size, size)
                x = self._rows[rows[chosen[block]]]
                out[places[chosen[block]]] -= np.einsum("rij,rj->ri", matrices, x)

        if high - low <= size:  # then the sum over the times is no shorter than its terms
            covers[:], is_short = False, True
        elif covers.any():
            subtract(np.flatnonzero(covers), self._rows[rows[covers]], fitted.T @ solvers)
        partial = np.flatnonzero(touches & ~covers)
        if is_short:
            times = np.arange(low, high)
            at_risk = (first[partial, None] <= times) & (times < stop[partial, None])
            subtract(partial, at_risk * (self._rows[rows[partial]] @ fitted.T), solvers)
        else:
            for half in pairwise([low, (low + high) // 2, high]):
                self._subtract_fitted(out, places[partial], rows[partial], *half, weights)


def _invert(factors: Floats, to_user: Floats) -> tuple[Floats, Flags]:
    """The pseudo-inverse of each R'R, and which rows of `to_user` it determines."""
    pivots = np.diagonal(factors, axis1=1, axis2=2)
    is_regular = (pivots > _SINGULAR * pivots[:, :1]).all(axis=1)
    halves, is_estimable = np.empty_like(factors), np.ones(pivots.shape, dtype=bool)
    halves[is_regular] = np.linalg.inv(factors[is_regular])
    _, values, rows = np.linalg.svd(factors[~is_regular])
    is_null, vectors = (values <= _SINGULAR * values[:, :1])[:, None, :], rows.transpose(0, 2, 1)
    halves[~is_regular] = vectors / np.where(is_null, np.inf, values[:, None, :])
    directions = to_user / np.abs(to_user).max(axis=1, keepdims=True)
    is_estimable[~is_regular] = (np.abs(directions @ vectors) * is_null).max(axis=2) < 1e-7
    return halves @ halves.transpose(0, 2, 1), is_estimable


def _blocks(count: int, width: int) -> list[slice]:
    step = max(_BLOCK // width, 1)
    return [slice(start, start + step) for start in range(0, count, step)]
