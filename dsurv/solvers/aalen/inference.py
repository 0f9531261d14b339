"""Intervals, bands and tests for Aalen's model, all from least squares."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv._core.event_grid import running_sums
from dsurv.data.clusters import Clusters
from dsurv.data.summaries import normal_reach
from dsurv.solvers.aalen.influence import Influences, LeastSquares

GRID_SIZE = 200  # suprema are taken over at most this many event times
_SIMULATIONS = 4000
# A band's variance is floored softly at its value after this share of the events. Before that,
# too few have happened for a normal limit.
_BAND_FLOOR = 0.25
_CHANCE = 5.0  # over the root of the events: about two sd of the variance for a dummy of 10%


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

    events: Floats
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
        if not fit.usable.any():
            raise ValueError(
                "Intervals and tests need least squares, but no event time in the range asked for "
                "has enough at risk: three for each column. Use fewer columns, or, if the weights "
                "are not counts, weight_type='sampling'."
            )
        usable = np.flatnonzero(fit.usable.any(axis=1))
        picks = np.linspace(0, len(usable), min(len(usable), GRID_SIZE) + 1)[1:]
        self.grid = usable[np.rint(picks).astype(np.intp) - 1] + 1  # as counts of times

    def weighted_sum(self, weights: Floats) -> tuple[Floats, Floats]:
        """The sum of `weights` times the increments, and its covariance matrix."""
        fit = self.fit
        total = (weights * fit.increments).sum(axis=0)
        if self.clusters is None:
            scale = fit.event_weights / np.sqrt(fit.copies)
            terms = fit.solutions * weights[fit.event_times] * scale[:, None]
            return total, terms.T @ terms
        batches = Influences(fit, np.array([len(weights)]), weights).by_cluster(self.clusters)
        return total, np.sum([shares[0] @ shares[0].T for shares in batches], axis=0)

    def running_variances(self, steps: Floats) -> Floats:
        """(K, size): exact on the grid. In between, and at times that do not count, they follow
        `steps`, the model's variances of the increments.
        """
        usable, grid = self.fit.usable, np.append(0, self.grid)
        exact, model = self._moments(self.grid)[0], _running(steps * usable)
        between = [
            np.interp(clock[1:], clock[grid], np.append(0, own))
            for clock, own in zip(model.T, exact.T, strict=True)
        ]
        return np.transpose(between) + running_sums(steps * ~usable)

    def _moments(self, counts: Indices) -> tuple[Floats, Floats]:
        """Variances after each of `counts` times, and the covariances on the grid."""
        fit, size = self.fit, self.fit.increments.shape[1]
        if self.clusters is None:
            running = _running(fit.variances())
            return running[counts], self._on_grid(running)
        ends = np.union1d(counts, self.grid)
        on_grid = np.searchsorted(ends, self.grid)
        variance, covariance = np.zeros((len(ends), size)), np.zeros((size, *2 * self.grid.shape))
        for shares in Influences(fit, ends).by_cluster(self.clusters):
            variance += _prolonged(np.einsum("gjc,gjc->gj", shares, shares), variance.shape)
            if len(ends) > len(on_grid):
                places = on_grid[: np.searchsorted(on_grid, len(shares)) + 1]
                shares = shares[np.minimum(places, len(shares) - 1)]
            errors = shares.transpose(1, 0, 2)
            covariance += _prolonged(errors @ errors.transpose(0, 2, 1), covariance.shape)
        return variance[np.searchsorted(ends, counts)], covariance

    def _shortfall(self) -> Floats:
        """(K + 1, size): variance that the events so far have failed to show.

        Until rows with unusual covariates have had their share of events, the usual variance is
        far too small. This raises it towards its value if everyone had the same hazard, by no
        more than chance could explain.
        """
        fit, events = self.fit, self.fit.spells.events()[:, None]
        hazard = events / np.maximum(fit.spells.at_risk(), 1e-300)[:, None]
        expected = _running(hazard / np.where(fit.usable, fit.precision, np.inf))
        most = expected * _CHANCE / np.sqrt(_running(events * fit.usable) + 1e-300)
        return np.clip(expected - _running(fit.variances()), 0, most)

    def _unseen(self) -> Floats:
        """(K + 1, size): what a robust variance misses, as residuals vanish with high leverage."""
        fit = self.fit
        lost = np.minimum(fit.leverages * fit.event_weights / fit.copies, 1)
        return _running(fit.variances(lost * (self.clusters is not None)))

    def _on_grid(self, running: Floats) -> Floats:
        """The covariances of a process with independent steps and these running variances."""
        return np.moveaxis(running[np.minimum.outer(self.grid, self.grid)], 2, 0)

    def bands(self, counts: Indices, level: float, generator: np.random.Generator) -> Bands:
        """NaN outside the span of the times that count for each term."""
        usable, unseen = _running(self.fit.usable), self._unseen()
        variance, covariances = self._moments(counts)
        noise = generator.standard_normal((_SIMULATIONS, len(self.grid)))
        far, widened = np.empty_like(variance), variance + (unseen + self._shortfall())[counts]
        for j, covariance in enumerate(covariances + self._on_grid(unseen)):
            own = np.diag(covariance)
            floor = own[np.argmax(usable[self.grid, j] >= _BAND_FLOOR * usable[-1, j])] + 1e-300
            largest = np.abs(_errors(noise, covariance) / np.sqrt(own + floor)).max(axis=1)
            far[:, j] = np.quantile(largest, level) * np.sqrt(widened[:, j] + floor)
        last = len(self.fit.usable) - np.argmax(self.fit.usable[::-1], axis=0)
        is_known = (usable[np.maximum(counts, 1)] > 0) & (counts[:, None] <= last)
        estimate = np.where(is_known, _running(self.fit.increments)[counts], np.nan)
        error = np.where(is_known, np.sqrt(variance), np.nan)
        near = normal_reach(level) * np.sqrt(widened)
        far = np.maximum(far, near)
        return Bands(
            estimate, error, estimate - near, estimate + near, estimate - far, estimate + far
        )

    def tests(
        self, origin: float, generator: np.random.Generator
    ) -> tuple[Tests, dict[str, float]]:
        """Each term's tests, and the chi-square for all but the first."""
        fit = self.fit
        known = np.flatnonzero(fit.usable.any(axis=0))
        total, matrix = self.weighted_sum(fit.precision / (fit.precision.max(axis=0) + 1e-300))
        error, joint = np.sqrt(np.diag(matrix)) + 1e-150, known[known > 0]
        z, correlation = total / error, (matrix / error / error[:, None])[np.ix_(joint, joint)]
        square = float(z[joint] @ np.linalg.lstsq(correlation, z[joint], rcond=1e-12)[0])
        # A constant effect is a straight line on a clock that stops while times do not count.
        gaps = np.diff(np.maximum(fit.spells.times, origin), prepend=origin)
        clocks, curves = _running(gaps[:, None] * fit.usable), _running(fit.increments)
        covariances = self._moments(self.grid)[1] + self._on_grid(self._unseen())
        shortfall = self._shortfall()[self.grid]
        noise = generator.standard_normal((_SIMULATIONS, len(self.grid)))
        results = np.full((len(z), len(Tests._fields)), np.nan)
        results[:, 0] = fit.spells.events(weighted=not fit.is_sampling) @ fit.usable
        for j in known:
            draws = np.vstack([curves[self.grid, j], _errors(noise, covariances[j])])
            variance, clock = np.diag(covariances[j]), clocks[self.grid, j]
            statistics = _suprema(draws, variance, clock)
            statistics[:, :1] = _suprema(draws[:1], variance + shortfall[:, j], clock)
            shares = (statistics >= statistics[:, :1] * (1 - 1e-9)).mean(axis=1)
            pairs = np.column_stack([statistics[:, 0], shares])
            results[j, 1:] = [z[j], 2 * ndtr(-abs(z[j])), *pairs.flat]
        overall = {
            "chi_square": square,
            "df": len(joint),
            "p_value": float(chdtrc(len(joint), square)),
        }
        return Tests(*results.T), overall


def _running(increments: Floats | Flags) -> Floats:
    """Sums of the first 0, 1, ... rows."""
    return running_sums(increments, from_zero=True)


def _prolonged(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Grown to `shape` by repeating the last entry along each axis."""
    return np.pad(values, [(0, extra) for extra in np.subtract(shape, values.shape)], "edge")


def _errors(noise: Floats, covariance: Floats) -> Floats:
    """Normal draws with this covariance, by the symmetric root: it has no signs to choose."""
    values, vectors = np.linalg.eigh(covariance)
    return noise @ ((vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)


def _suprema(curves: Floats, variance: Floats, clock: Floats) -> Floats:
    """For each curve: its largest z, and its largest and integrated squared bend off a line."""
    error = np.sqrt(np.where(variance > 1e-12 * variance.max(), variance, np.inf))
    bends = curves - curves[:, -1:] * (clock / clock[-1])
    return np.array(
        [
            np.abs(curves / error).max(axis=1),
            np.abs(bends).max(axis=1),
            bends**2 @ np.diff(clock, prepend=0),
        ]
    )
