"""The least-squares increments, and each event's and each cluster's share of their error."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import check_output_size
from dsurv.data.clusters import Clusters
from dsurv.data.spells import Spells
from dsurv.solvers.aalen.inverses import Inverses, block_length, blocks
from dsurv.solvers.aalen.problem import AalenProblem

_AT_RISK_PER_COLUMN = 3  # as in aareg: with fewer, an increment is far from normal
_DIRECT_TIMES = 64
_LEAST_BATCH = 256  # rows


class LeastSquares:
    """The estimator of Aalen (1980), at the times in `window` up to the last with enough at risk.

    A term adds nothing at a time when the risk set cannot tell it from the others.
    Coefficients cover the intercept and `problem.columns`. With `ridges`, one for each time, they
    are those of the ridge.

    Attributes
    ----------
    usable : (K, size), which times count for each term
    increments : (K, size)
    precision : (K, size), one over the diagonal of inverse(Y'Y), or 0 where unusable
    solutions, leverages : (events, size) and (events,), for each event at weight one
    copies : (events,), how many independent events each stands for
    rows, fitted : (spells, size) and (K, size), the design and the increments, standardised
    inverses : of each time's Y'Y
    """

    def __init__(
        self, problem: AalenProblem, window: tuple[float, float], ridges: Floats | None = None
    ) -> None:
        spells, size = problem.spells, len(problem.terms)
        self.spells, self.is_sampling = spells, problem.sample.is_sampling
        at_risk = _effective_at_risk(spells) if self.is_sampling else spells.at_risk()
        enough = at_risk * (1 + 1e-9) >= _AT_RISK_PER_COLUMN * (size - 1)
        counted = np.logical_or.accumulate(enough[::-1])[::-1]
        counted &= (window[0] < spells.times) & (spells.times <= window[1])
        self.rows = problem.standardized_rows()
        self.events = np.flatnonzero(spells.event)
        self.event_times = spells.stop[self.events] - 1
        self.event_weights = spells.weight[self.events]
        self.copies = np.ones(len(self.events)) if self.is_sampling else self.event_weights
        self.to_user = to_user = problem.to_user()
        self.inverses = Inverses(problem, counted, ridges)
        diagonals = np.empty((len(counted), size))
        self.usable = np.empty(diagonals.shape, bool)
        x = self.rows[self.events]
        standardised = np.empty_like(x)
        for times, inverses, usable in self.inverses.in_blocks():
            self.usable[times] = usable
            diagonals[times] = np.einsum("kij,ij->ki", to_user @ inverses, to_user)
            low, high = np.searchsorted(self.event_times, [times.start, times.stop])
            for block in blocks(high - low, size**2):
                at = np.arange(low, high)[block]
                own = inverses[self.event_times[at] - times.start]
                standardised[at] = np.einsum("eij,ej->ei", own, x[at])
        self.fitted, self.leverages = self.by_time(standardised), np.sum(standardised * x, axis=1)
        self.solutions = standardised @ to_user.T * self.usable[self.event_times]
        self.increments = self.by_time(self.solutions)
        self.precision = 1 / np.where(self.usable, diagonals, np.inf)

    def by_time(self, values: Floats) -> Floats:
        """Weighted sums over each time's events."""
        starts = np.searchsorted(self.event_times, np.arange(len(self.usable)))
        return np.add.reduceat(values * self.event_weights[:, None], starts)

    def variances(self, shares: Floats | float = 1.0) -> Floats:
        """(K, size): the model's variance of each increment, or these `shares` of each event's."""
        return self.by_time(
            self.solutions**2 * (shares * self.event_weights / self.copies)[:, None]
        )

    def even_variances(self) -> Floats:
        """(K, size): as `variances`, had everyone at risk the same hazard."""
        hazard = self.spells.events() / np.maximum(self.spells.at_risk(), 1e-300)
        return hazard[:, None] / np.where(self.usable, self.precision, np.inf)


class Influences:
    """Shares of the error in the sum of `weights` times the increments, up to each of `ends`.

    A row's share is its own event's solution, less inverse(Y'Y) x x' dA at each of its times
    (Martinussen and Scheike 2006). `ends` are rising counts of times that bound the intervals.
    """

    def __init__(self, fit: LeastSquares, ends: Indices, weights: Floats | None = None) -> None:
        self._fit, self._edges, self._weights = fit, np.append(0, ends), weights
        self._intervals = list(pairwise(self._edges.tolist()))
        first, stop, size = fit.spells.first, fit.spells.stop, fit.rows.shape[1]
        self._upper = np.triu_indices(size)
        self._first_interval = np.searchsorted(ends, first, side="right")
        self._last_interval = np.searchsorted(ends, stop)
        # What a row gets in its first and its last interval, unless it is at risk throughout.
        self._head, self._tail = np.zeros((2, *fit.rows.shape))
        self._tail[fit.events] = fit.solutions * (
            1 if weights is None else weights[fit.event_times]
        )
        entrants = np.flatnonzero(self._first_interval < self._last_interval)
        entrants = entrants[np.argsort(first[entrants])]
        for out, rows, numbers in (
            (self._head, entrants, self._first_interval[entrants]),
            (self._tail, np.arange(len(stop)), self._last_interval),
        ):
            cuts = pairwise(np.searchsorted(numbers, np.arange(len(ends) + 1)))
            for (low, high), (begin, end) in zip(self._intervals, cuts, strict=True):
                part = rows[begin:end]
                self._subtract(out, part[(first[part] > low) | (stop[part] < high)], low, high)
        self._forms = None
        if 2 * ends[-1] > size * len(ends):  # or else a sum over times is no shorter than its terms
            check_output_size(
                "Robust inference", len(ends) * size, len(self._upper[0]), "Use fewer columns."
            )
            self._forms = np.concatenate([self._form(*interval) for interval in self._intervals])

    def by_cluster(self, clusters: Clusters) -> Iterator[Floats]:
        """Yield (ends, size, clusters) for one batch of clusters after another.

        A batch leaves out the later ends, at which its shares no longer change.
        """
        spells, size = self._fit.spells, self._fit.rows.shape[1]
        width = size * max(len(self._intervals), size)
        # Clusters that leave together go together, so that most batches end early.
        last = np.zeros(len(clusters.copies), np.intp)
        np.maximum.at(last, clusters.of_row[spells.rows], spells.stop)
        order = np.argsort(last, kind="stable")
        clusters = Clusters(np.argsort(order)[clusters.of_row], clusters.copies[order])
        batch = max(block_length(width), _LEAST_BATCH)
        for rows, starts, scale in clusters.batches(spells.rows, spells.weight, batch):
            count = min(int(self._last_interval[rows].max()) + 1, len(self._intervals))
            if len(starts) == len(rows):
                shares = self._by_row(rows, scale, count)
            else:
                shares = np.zeros((count, size, len(starts)))
                for begin in range(0, len(rows), 2 * batch):  # one cluster can be very large
                    part = slice(begin, begin + 2 * batch)
                    low = np.searchsorted(starts, begin, side="right") - 1
                    high = np.searchsorted(starts, part.stop)
                    shares[:, :, low:high] += np.add.reduceat(
                        self._by_row(rows[part], scale[part], count),
                        np.maximum(starts[low:high] - begin, 0),
                        axis=2,
                    )
            for earlier, later in pairwise(shares):
                later += earlier
            yield shares

    def _by_row(self, rows: Indices, scale: Floats, count: int) -> Floats:
        """(count, size, rows): `scale` times the shares within each of the first intervals."""
        spells, x, edges = self._fit.spells, self._fit.rows[rows], self._edges[: count + 1, None]
        covers = (spells.first[rows] <= edges[:-1]) & (spells.stop[rows] >= edges[1:])
        factors, size = covers * -scale, x.shape[1]
        if self._forms is None:
            shares = np.empty((count, size, len(rows)))
            for number, (low, high) in enumerate(self._intervals[:count]):
                shares[number] = self._by_times(x, factors[number, :, None], low, high).T
        else:
            shares = (self._forms[: count * size] @ self._pairs(x)).reshape(count, size, -1)
            shares *= factors[:, None]
        for values, numbers in (
            (self._head, self._first_interval),
            (self._tail, self._last_interval),
        ):
            inside = np.flatnonzero(numbers[rows] < count)
            shares[numbers[rows[inside]], :, inside] += values[rows[inside]] * scale[inside, None]
        return shares

    def _subtract(self, out: Floats, rows: Indices, low: int, high: int) -> None:
        """Take inverse(Y'Y) x x' dA, summed over a row's times in the range, from its row of `out`.

        Rows at risk throughout share one sum over the times. For the others the range is halved,
        so that the work does not grow as rows times times.
        """
        if not len(rows):
            return
        fit, size = self._fit, out.shape[1]
        first, stop = fit.spells.first[rows], fit.spells.stop[rows]
        if high - low <= max(_DIRECT_TIMES, size):
            times = np.arange(low, high)
            at_risk = (first[:, None] <= times) & (times < stop[:, None])
            out[rows] -= self._by_times(fit.rows[rows], at_risk, low, high)
            return
        covers = (first <= low) & (stop >= high)
        if covers.any():
            form, chosen = self._form(low, high), rows[covers]
            for block in blocks(len(chosen), size**2):
                out[chosen[block]] -= (form @ self._pairs(fit.rows[chosen[block]])).T
        for begin, end in pairwise([low, (low + high) // 2, high]):
            self._subtract(out, rows[~covers & (first < end) & (stop > begin)], begin, end)

    def _by_times(self, x: Floats, factors: Floats | Flags, low: int, high: int) -> Floats:
        """(rows, size): the sum of `factors` times inverse(Y'Y) x x' dA, term by term."""
        solvers, fitted, sums = self._solvers(low, high), self._fit.fitted[low:high], []
        for block in blocks(len(x), x.shape[1] ** 2):
            matrices = (factors[block] * (x[block] @ fitted.T)) @ solvers
            matrices = matrices.reshape(-1, x.shape[1], x.shape[1])
            sums.append(np.einsum("rij,rj->ri", matrices, x[block]))
        return np.concatenate(sums)

    def _form(self, low: int, high: int) -> Floats:
        """The sum of inverse(Y'Y) x x' dA over the range is this matrix times x's `_pairs`."""
        fitted, (a, b) = self._fit.fitted, self._upper
        parts = self._fit.inverses.pages_of(low, high)
        flat = sum(fitted[begin:end].T @ self._solvers(begin, end) for begin, end in parts)
        terms = np.reshape(flat, 3 * fitted.shape[1:])
        return (terms[a, :, b] + terms[b, :, a] * (a != b)[:, None]).T

    def _pairs(self, x: Floats) -> Floats:
        """(pairs, rows): the product of every two columns."""
        columns = np.ascontiguousarray(x.T)
        return columns[self._upper[0]] * columns[self._upper[1]]

    def _solvers(self, low: int, high: int) -> Floats:
        solvers = self._fit.inverses.solvers(low, high)
        if self._weights is not None:
            solvers = solvers * self._weights[low:high, :, None]
        return solvers.reshape(high - low, solvers.shape[1] ** 2)


def _effective_at_risk(spells: Spells) -> Floats:
    """How many of equal weight each risk set is worth (Kish 1965)."""
    squares = spells.reweighted(spells.weight**2).at_risk()
    # The running sums leave rounding behind, where heavy rows have gone.
    effective = spells.at_risk() ** 2 / np.maximum(squares, 1e-300)
    return np.minimum(effective, spells.at_risk(weighted=False))
