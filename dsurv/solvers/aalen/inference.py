"""Intervals, bands and tests for Aalen's model, all from least squares."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from dsurv._core.arrays import Floats, Indices
from dsurv.data.clusters import Clusters
from dsurv.solvers.aalen.influence import LeastSquares

GRID_SIZE = 200  # suprema are taken over at most this many event times
_SIMULATIONS = 4000
# A band's variance is floored softly at its value after this share of the events. Before that,
# too few have happened for a normal limit.
_BAND_FLOOR = 0.25


class Bands(NamedTuple):
    """Each is (times, size)."""

    estimate: Floats
    std_error: Floats
    lower: Floats
    upper: Floats
    band_lower: Floats
    band_upper: Floats


class Tests(NamedTuple):
    """Each is (size,)."""

    z: Floats
    p_value: Floats
    sup: Floats
    p_sup: Floats
    constant_sup: Floats
    p_constant_sup: Floats
    constant_square: Floats
    p_constant_square: Floats


class Inference:
    """Model-based, or robust if there are `clusters`. Time k is the k-th event time."""

    def __init__(self, fit: LeastSquares, clusters: Clusters | None) -> None:
        self.fit, self.clusters = fit, clusters
        usable = np.flatnonzero(fit.usable)
        picks = np.linspace(0, len(usable), min(len(usable), GRID_SIZE) + 1)[1:]
        self.grid = usable[np.rint(picks).astype(np.intp) - 1] + 1  # as counts of times

    def weighted_sum(self, weights: Floats) -> tuple[Floats, Floats]:
        """The sum of `weights` times the increments, and its covariance matrix."""
        fit = self.fit
        total = (weights * fit.increments).sum(axis=0)
        if self.clusters is None:
            terms = fit.solutions * weights[fit.event_times] * np.sqrt(fit.event_weights)[:, None]
            return total, terms.T @ terms
        batches = fit.influences(self.clusters, np.array([0, len(weights)]), weights)
        return total, np.sum([shares[:, 0].T @ shares[:, 0] for shares in batches], axis=0)

    def _moments(self, counts: Indices) -> tuple[Floats, Floats]:
        """Variances after each of `counts` times, and the covariances on the grid."""
        fit, size = self.fit, self.fit.increments.shape[1]
        if self.clusters is None:
            running = _running(fit.by_time(fit.solutions**2))
            earlier = np.minimum.outer(self.grid, self.grid)
            return running[counts], np.moveaxis(running[earlier], 2, 0)
        ends = np.union1d(counts, self.grid)
        on_grid = np.searchsorted(ends, self.grid)
        variance, covariance = np.zeros((len(ends), size)), np.zeros((size, *2 * self.grid.shape))
        for shares in fit.influences(self.clusters, np.append(0, ends)):
            np.cumsum(shares, axis=1, out=shares)
            variance += np.einsum("cgj,cgj->gj", shares, shares)
            for j in range(size):
                errors = np.take(shares[:, :, j], on_grid, axis=1)
                covariance[j] += errors.T @ errors
        return variance[np.searchsorted(ends, counts)], covariance

    def _corrected(self, covariance: Floats) -> Floats:
        """Make up for residuals that shrink as the risk set nears the number of columns.

        A supremum is decided by just those times.
        """
        if self.clusters is None:
            return covariance
        fit, size = self.fit, len(covariance)
        at_risk = fit.spells.at_risk()[:, None]
        shares = fit.usable[:, None] / (fit.precision * at_risk)  # of the variance, roughly
        growth = at_risk / np.maximum(at_risk - size, 1.0)
        starts = np.append(0, self.grid[:-1])
        factor = (np.add.reduceat(shares * growth, starts) / np.add.reduceat(shares, starts)).T
        steps = np.diff(np.diff(covariance, axis=1, prepend=0), axis=2, prepend=0)
        return (steps * factor[:, :, None] * factor[:, None, :]).cumsum(axis=1).cumsum(axis=2)

    def bands(self, counts: Indices, level: float, generator: np.random.Generator) -> Bands:
        estimate = _running(self.fit.increments)[counts]
        variance, covariance = self._moments(counts)
        plain, covariance = np.diagonal(covariance, axis1=1, axis2=2), self._corrected(covariance)
        on_grid = np.diagonal(covariance, axis1=1, axis2=2)
        nearest = np.minimum(np.searchsorted(self.grid, counts), len(self.grid) - 1)
        corrected = np.maximum(variance + (on_grid - plain).T[nearest], 0)
        floor = on_grid[:, int(_BAND_FLOOR * len(self.grid))] + 1e-300
        noise = generator.standard_normal((_SIMULATIONS, len(self.grid)))
        critical = [
            np.quantile(np.abs(_errors(noise, matrix) / np.sqrt(own + low)).max(axis=1), level)
            for matrix, own, low in zip(covariance, on_grid, floor, strict=True)
        ]
        error = np.sqrt(variance)
        near = ndtri(0.5 + level / 2) * error
        far = np.maximum(critical * np.sqrt(corrected + floor), near)
        return Bands(
            estimate, error, estimate - near, estimate + near, estimate - far, estimate + far
        )

    def tests(self, origin: float, generator: np.random.Generator) -> tuple[Tests, float, float]:
        """Each coefficient's tests; and the chi-square, with its p-value, for all but the first."""
        fit = self.fit
        total, matrix = self.weighted_sum(fit.precision / fit.precision[fit.usable].max(axis=0))
        error = np.sqrt(np.diag(matrix)) + 1e-300
        z, correlation = total / error, matrix / error / error[:, None]
        square = float(z[1:] @ np.linalg.lstsq(correlation[1:, 1:], z[1:], rcond=1e-12)[0])
        # A constant effect is a straight line on a clock that stops while times do not count.
        clock = _running(np.diff(fit.spells.times, prepend=origin) * fit.usable)[self.grid]
        noise = generator.standard_normal((_SIMULATIONS, len(self.grid)))
        curves, covariances = _running(fit.increments)[self.grid].T, self._moments(self.grid)[1]
        results = []
        for curve, plain, corrected in zip(
            curves, covariances, self._corrected(covariances), strict=True
        ):
            statistics = _suprema(np.vstack([curve, _errors(noise, corrected)]), plain, clock)
            shares = (statistics >= statistics[:, :1] * (1 - 1e-9)).mean(axis=1)
            results.append(np.column_stack([statistics[:, 0], shares]).ravel())
        tests = Tests(z, 2 * ndtr(-np.abs(z)), *np.transpose(results))
        return tests, square, float(chdtrc(len(z) - 1, square))


def _running(increments: Floats) -> Floats:
    """Sums of the first 0, 1, ... rows."""
    return np.concatenate([np.zeros_like(increments[:1]), increments.cumsum(axis=0)])


def _errors(noise: Floats, covariance: Floats) -> Floats:
    """Normal draws with this covariance, by the symmetric root: it has no signs to choose."""
    values, vectors = np.linalg.eigh(covariance)
    return noise @ ((vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)


def _suprema(curves: Floats, covariance: Floats, clock: Floats) -> Floats:
    """For each curve: its largest z, and its largest and integrated squared bend off a line."""
    variance = np.diag(covariance)
    error = np.sqrt(np.where(variance > 1e-12 * variance.max(), variance, np.inf))
    bends = curves - curves[:, -1:] * (clock / clock[-1])
    return np.array(
        [
            np.abs(curves / error).max(axis=1),
            np.abs(bends).max(axis=1),
            bends**2 @ np.diff(clock, prepend=0),
        ]
    )
