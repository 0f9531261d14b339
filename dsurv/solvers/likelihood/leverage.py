"""What a robust variance needs when a few clusters carry much of the information.

A fit leans towards each cluster, so the clusters' influences understate its variance. Bell and
McCaffrey (2002) undo that, in a weighted linear model that stands in for the fit. The variance is
then as uncertain as a Wishart matrix with the degrees of freedom of Pustejovsky and Tipton (2018),
which for one contrast are Satterthwaite's.
"""

from itertools import pairwise

import numpy as np
from scipy.special import chdtrc, fdtrc

from dsurv._core.common.arrays import Floats, Indices

_MOST_HEAVY = 100  # clusters that are treated exactly
_MOST_NUMBERS = 2**25  # kept for them
_ALONE = 1 - 1e-6  # the leverage of a cluster that determines a direction by itself


class Leverage:
    """Takes whole clusters, a batch at a time.

    `gram` is the model's Z'Z with any penalty. Each of `tests` has a column for each contrast of
    its coefficients that is tested at once.
    """

    def __init__(self, gram: Floats, tests: list[Floats]) -> None:
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-12 * values[-1]
        self._whiten = vectors[:, kept] / np.sqrt(values[kept])
        self._unwhiten = vectors[:, kept] * np.sqrt(values[kept])
        bases = [_orthonormal(self._whiten.T @ test) for test in tests]
        self._contrasts = np.hstack(bases)
        self._ends = np.cumsum([0, *(basis.shape[1] for basis in bases)])
        self._least_heavy = kept.sum() / min(_MOST_HEAVY, _MOST_NUMBERS / self._contrasts.size)
        self._totals, self._squares = np.zeros((2, len(tests)))
        self._heavy: list[tuple[float, Floats]] = []
        # The model's own variance, in directions where no cluster can show one.
        self.unseen = np.zeros_like(gram)

    def adjust(
        self, rows: Floats, starts: Indices, copies: Floats, spread: Floats, influences: Floats
    ) -> Floats:
        """Return what to add to each cluster's influence on the coefficients.

        Cluster c has the `rows` of Z from starts[c] on, and stands for copies[c] clusters that
        share them. A row's score has `spread` times the variance that the model gives it.
        """
        sizes = np.diff(starts, append=len(rows))
        Z = rows @ self._whiten / np.sqrt(copies).repeat(sizes)[:, None]
        U = influences @ self._unwhiten
        # With A the cluster's Z'Z, (I - A)^(-1/2) U is taken at the eigenvalue that U meets.
        along = np.einsum("ij,ij->i", Z, U.repeat(sizes, axis=0))
        change = _sums(Z * along[:, None], starts)
        met = np.einsum("ij,ij->i", change, change) / np.maximum(_sums(along**2, starts), 1e-300)
        change *= gain(met)[:, None]
        traces = _sums(np.einsum("ij,ij->i", Z, Z), starts)
        loads = Z @ self._contrasts * np.sqrt(spread)[:, None]
        shares = np.add.reduceat(_sums(loads**2, starts), self._ends[:-1], axis=1)
        squares = 2 * shares**2
        for c in np.flatnonzero(traces > self._least_heavy):
            members = slice(starts[c], starts[c] + sizes[c])
            change[c] = self._exactly(Z[members], U[c], copies[c])
            for test in np.flatnonzero(np.diff(self._ends) > 1):
                part = loads[members, self._ends[test] : self._ends[test + 1]]
                squares[c, test] = shares[c, test] ** 2 + np.sum((part.T @ part) ** 2)
        self._totals += copies @ shares
        self._squares += copies @ squares
        return change @ self._whiten.T

    def df(self) -> Floats:
        """For each test."""
        ranks = np.diff(self._ends)
        noise = self._squares / np.maximum(self._totals / ranks, 1e-150) ** 2
        if self._heavy:  # residuals of different clusters are correlated, through the fit
            copies, images = map(np.array, zip(*self._heavy, strict=True))
            pairs = np.outer(copies, copies) - np.diag(copies)
            for test, (low, high) in enumerate(pairwise(self._ends)):
                block = images[:, :, low:high]
                flat = block.reshape(len(block), -1)
                # tr(C) for each pair's r x r covariance C, whose square stands in for tr(C^2) r.
                noise[test] += np.sum(pairs * (flat @ flat.T) ** 2) * (1 + 1 / ranks[test])
        return np.maximum(ranks * (ranks + 1) / np.maximum(noise, 1e-300), 1.0)

    def _exactly(self, Z: Floats, U: Floats, copies: float) -> Floats:
        if len(Z) < Z.shape[1]:
            _, roots, across = np.linalg.svd(Z, full_matrices=False)
            values, vectors = roots**2, across.T
        else:
            values, vectors = np.linalg.eigh(Z.T @ Z)
        alone = self._whiten @ vectors[:, values >= _ALONE]
        self.unseen += alone @ alone.T
        excess = values * gain(values)
        scaled = vectors * (values * (1 + excess) * (values < _ALONE))
        self._heavy.append((copies, scaled @ (vectors.T @ self._contrasts)))
        return vectors @ (excess * (U @ vectors))


def wald_p_value(statistic: float, rank: int, df: float, *, is_pooled: bool = False) -> float:
    """Hotelling's, for a covariance with `df` degrees of freedom; NaN where those are too few.

    One that `is_pooled` is known but for a factor, and gives the usual F.
    """
    left = df if is_pooled else df - rank + 1
    if not rank or left <= 0:
        return np.nan
    if df > 1e9:
        return float(chdtrc(rank, statistic))
    return float(fdtrc(rank, left, statistic * left / (df * rank)))


def gain(leverage: Floats) -> Floats:
    """((1 - h)^(-1/2) - 1) / h, or 0 where the cluster has no residual."""
    root = np.sqrt(1 - np.clip(leverage, 0.0, _ALONE))
    return np.where(leverage < _ALONE, 1 / (root * (1 + root)), 0.0)


def _sums(values: Floats, starts: Indices) -> Floats:
    return values if len(starts) == len(values) else np.add.reduceat(values, starts)


def _orthonormal(columns: Floats) -> Floats:
    if columns.shape[1] == 1:
        return columns / (np.linalg.norm(columns) or 1.0)
    return np.linalg.qr(columns)[0]
