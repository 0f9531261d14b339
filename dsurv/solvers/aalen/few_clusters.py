"""How far a robust variance falls short, and how uncertain it is, when a few clusters dominate.

Leverage changes as clusters leave, so the times are cut into phases. Each is taken as one linear
model, on the mean of its risk sets, and gets the correction of Bell and McCaffrey (2002).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import polygamma

from dsurv._core.aalen.event_grid import running_sums
from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.clusters import Clusters
from dsurv.solvers.aalen.influence import LeastSquares
from dsurv.solvers.likelihood.leverage import Leverage

_EVEN_PHASES = 4
_BATCH = 2**14  # rows
_MOST_DRAWS = 8


class Correction(NamedTuple):
    factor: Floats  # on the variance
    df: Floats


class Phases:
    """`alone` is (K, size): the share of each increment's variance that no cluster can show."""

    def __init__(self, fit: LeastSquares, clusters: Clusters) -> None:
        self._fit, self._clusters, self._edges = fit, clusters, _edges(fit)
        self._events = fit.spells.events() * fit.usable.any(axis=1)
        self._seen = np.cumulative_sum(self._events, include_initial=True)
        self._sums = running_sums(fit.fitted * (self._events > 0)[:, None], from_zero=True)
        count, size = len(self._edges) - 1, fit.rows.shape[1]
        self._tests = [row[:, None] for row in fit.to_user] + [np.eye(size)[:, 1:]] * (size > 1)
        # Each cluster's influence in each phase, before and after it is adjusted, gives these.
        self._products = np.zeros((2, size, count, count))
        grams = [self._gram(*phase) for phase in pairwise(self._edges)]
        leverages = [Leverage(gram, self._tests) for gram in grams]
        inverses = np.linalg.pinv(grams, 1e-12, hermitian=True)
        for rows, starts, scale in clusters.batches(fit.spells.rows, fit.spells.weight, _BATCH):
            self._add(rows, starts, scale, leverages, inverses)
        self._dfs = np.array([leverage.df() for leverage in leverages])
        unseen = np.array([leverage.unseen for leverage in leverages])
        lost, whole = np.sum(fit.to_user @ [unseen, inverses] * fit.to_user, axis=-1)
        self.alone = np.zeros(fit.usable.shape)
        self.alone[self._edges[0] : self._edges[-1]] = np.repeat(
            lost / np.maximum(whole, 1e-300), np.diff(self._edges), axis=0
        )

    def of_sum(self, weights: Floats) -> Correction:
        """(size,), for the sum of `weights` times the increments."""
        means = self._phase_means(weights * self._fit.usable)
        raw, adjusted = np.einsum("aj,sjab,bj->sj", means, self._products, means)
        variances = self._by_phase(weights**2 * self._fit.even_variances())
        return Correction(_ratio(adjusted, raw), self._df(variances)[-1])

    def of_curves(self, counts: Indices) -> Correction:
        """(counts, size), for the sums of the first `counts` increments."""
        means = self._phase_means(self._fit.usable).T
        products = self._products * means[:, :, None] * means[:, None, :]
        raw, adjusted = np.einsum("sjaa->saj", products.cumsum(axis=2).cumsum(axis=3))
        df = self._df(self._by_phase(self._fit.even_variances()))
        at_ends = np.hstack([_ratio(adjusted, raw), 1 / df])
        values = np.transpose([np.interp(counts, self._edges[1:], knots) for knots in at_ends.T])
        factor, inverse = np.hsplit(values, 2)
        return Correction(factor, 1 / inverse)

    def joint_df(self) -> float:
        """For all the terms but the first together."""
        shares = np.diff(self._seen[self._edges]) / self._seen[-1]
        return float((shares @ self._dfs[:, -1] ** -0.5) ** -2)

    def _df(self, variances: Floats) -> Floats:
        """Up to each phase. The same clusters sway every phase, so the variances' sds add up."""
        variances = variances + 1e-300
        spread = np.cumsum(variances / np.sqrt(self._dfs[:, : variances.shape[1]]), axis=0)
        return (variances.cumsum(axis=0) / spread) ** 2

    def _by_phase(self, values: Floats) -> Floats:
        return np.add.reduceat(values[: self._edges[-1]], self._edges[:-1])

    def _phase_means(self, values: Floats | Flags) -> Floats:
        """Over each phase's events."""
        events = self._events[:, None]
        return self._by_phase(values * events) / self._by_phase(events)

    def _spans(self, rows: Indices | slice, low: int, high: int) -> tuple[Indices, Indices, Floats]:
        """Each row's times in a phase, and its weight times the share of the events at those."""
        spells, seen = self._fit.spells, self._seen
        first, stop = np.clip(spells.first[rows], low, high), np.clip(spells.stop[rows], low, high)
        exposure = spells.weight[rows] * (seen[stop] - seen[first]) / (seen[high] - seen[low])
        return first, stop, exposure

    def _gram(self, low: int, high: int) -> Floats:
        begin = slice(np.searchsorted(self._fit.spells.stop, low, side="right"), None)
        x = self._fit.rows[begin]
        return x.T @ (x * self._spans(begin, low, high)[2][:, None])

    def _add(
        self,
        rows: Indices,
        starts: Indices,
        scale: Floats,
        leverages: list[Leverage],
        inverses: Floats,
    ) -> None:
        fit, spells, sums = self._fit, self._fit.spells, self._sums
        owner = np.arange(len(starts)).repeat(np.diff(starts, append=len(rows)))
        copies = self._clusters.copies[self._clusters.of_row[spells.rows[rows[starts]]]]
        influences = np.zeros((*self._products.shape[:3], len(starts)))
        for phase, (low, high) in enumerate(pairwise(self._edges)):
            first, stop, exposure = self._spans(rows, low, high)
            if not len(exposed := np.flatnonzero(exposure)):
                continue
            at, (present, begins) = rows[exposed], np.unique(owner[exposed], return_index=True)
            x, spread = fit.rows[at], spells.weight[at] if fit.is_sampling else np.ones(len(at))
            residuals = spells.event[at] & (spells.stop[at] <= high)
            residuals = residuals - np.sum(x * (sums[stop[exposed]] - sums[first[exposed]]), axis=1)
            raw = (
                np.add.reduceat(x * (residuals * scale[exposed])[:, None], begins) @ inverses[phase]
            )
            design = x * np.sqrt(exposure[exposed])[:, None]
            change = leverages[phase].adjust(design, begins, copies[present], spread, raw)
            influences[:, :, phase, present] = fit.to_user @ [raw.T, (raw + change).T]
        self._products += influences @ influences.swapaxes(2, 3)


def error_scales(errors: Floats, df: Floats) -> Floats:
    """For each draw of a normal process, its standard error over the true one at each time.

    That wanders as the root mean square of a few other draws does. A power of it has the spread,
    on the log scale, that `df` calls for.
    """
    if np.isinf(df).all():
        return np.ones((1, 1))
    count = round(min(float(np.median(df)), _MOST_DRAWS))
    squares = errors**2 + 1e-300
    squares /= squares.mean(axis=0)
    mean = sum(np.roll(squares, shift + 1, axis=0) for shift in range(count)) / count
    return mean ** (np.sqrt(polygamma(1, df / 2) / polygamma(1, count / 2)) / 2)


def _edges(fit: LeastSquares) -> Indices:
    """Phases hold equal shares of the events, and then halve, as the risk sets dwindle."""
    counts = fit.usable.any(axis=1)
    seen = np.cumsum(fit.spells.events() * counts)
    halvings = np.arange(1, np.log2(max(seen[-1] / _EVEN_PHASES, 1.0)))
    shares = np.append(np.arange(1, _EVEN_PHASES), _EVEN_PHASES - 0.5**halvings) / _EVEN_PHASES
    ends = np.searchsorted(seen, shares * seen[-1] * (1 - 1e-9)) + 1
    return np.unique([np.argmax(counts), *ends, len(counts) - np.argmax(counts[::-1])])


def _ratio(adjusted: Floats, raw: Floats) -> Floats:
    return np.where(raw > 0, np.maximum(adjusted / np.maximum(raw, 1e-300), 1.0), 1.0)
