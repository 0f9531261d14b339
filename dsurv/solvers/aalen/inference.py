"""Intervals, bands and tests for Aalen's model, all from least squares."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from dsurv._core.aalen.event_grid import running_sums
from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.clusters import Clusters
from dsurv.solvers.aalen.few_clusters import Correction, Phases, error_scales
from dsurv.solvers.aalen.influence import Influences, LeastSquares

GRID_SIZE = 200  # suprema are taken over at most this many event times
_SIMULATIONS = 4000
# A band's variance is floored softly at its value after this share of the events. Before that,
# too few have happened for a normal limit.
_BAND_FLOOR = 0.25
_MANY_CLUSTERS = 50  # from here on, standard errors and z are reported as aareg has them
_SMOOTH_DF = 2.0  # with no more than these, a covariance says nothing of how its curve wanders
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
    df: Floats


class Overall(NamedTuple):
    """Wald's test of all the covariates."""

    reported: float
    statistic: float  # from the bias-reduced covariance
    rank: int
    df: float  # of that covariance


class Inference:
    """Model-based, or robust if there are `clusters`. Time k is the k-th event time.

    A sandwich that `is_plain` makes no allowance for few clusters.
    """

    def __init__(
        self, fit: LeastSquares, clusters: Clusters | None, is_plain: bool = False
    ) -> None:
        self.fit, self.clusters, self._is_plain = fit, clusters, is_plain
        if not fit.usable.any():
            raise ValueError(
                "Intervals and tests need least squares, but no event time in the range asked for "
                "has enough at risk: three for each column. Use fewer columns, or, if the weights "
                "are not counts, weight_type='sampling'."
            )
        usable = np.flatnonzero(fit.usable.any(axis=1))
        picks = np.linspace(0, len(usable), min(len(usable), GRID_SIZE) + 1)[1:]
        self.grid = usable[np.rint(picks).astype(np.intp) - 1] + 1  # as counts of times

    @cached_property
    def _phases(self) -> Phases | None:
        return None if self.clusters is None or self._is_plain else Phases(self.fit, self.clusters)

    @cached_property
    def _are_few(self) -> bool:
        if (clusters := self.clusters) is None or self._is_plain:
            return False
        present = np.unique(clusters.of_row[self.fit.spells.rows])
        return bool(clusters.copies[present].sum() < _MANY_CLUSTERS)

    @cached_property
    def _curve_phases(self) -> Phases | None:
        """None also where each cluster has one event at most, and no sampling weight.

        The sandwich is then the model's variance but for each event's own leverage.
        """
        fit, clusters = self.fit, self.clusters
        if clusters is None or fit.is_sampling:
            return self._phases
        codes = clusters.of_row[fit.spells.rows[fit.events]]
        events = np.bincount(codes, fit.event_weights / clusters.copies[codes])
        return self._phases if events.max() > 1 + 1e-9 else None

    def _correction(self, counts: Indices) -> Correction:
        if self._curve_phases is not None:
            return self._curve_phases.of_curves(counts)
        ones = np.ones((len(counts), self.fit.usable.shape[1]))
        return Correction(ones, np.inf * ones)

    def _reported(self, counts: Indices, variance: Floats) -> Floats:
        if not self._are_few:
            return variance
        return variance * self._correction(counts).factor + self._unseen()[counts]

    def sum_variances(self, weights: Floats) -> Floats:
        """Of the sum of `weights` times the increments, as they are reported."""
        variance = np.diag(self._weighted_sum(weights)[1])
        return self._reduce_bias(weights, variance)[0] if self._are_few else variance

    def _reduce_bias(self, weights: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """A weighted sum's variance, and its degrees of freedom."""
        if self._phases is None:
            return variance, np.full(len(variance), np.inf)
        factor, df = self._phases.of_sum(weights)
        unseen = np.sum(weights**2 * self.fit.variances() * self._phases.alone, axis=0)
        return variance * factor + unseen, df

    def _weighted_sum(self, weights: Floats) -> tuple[Floats, Floats]:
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
        exact = self._reported(self.grid, self._moments(self.grid)[0])
        model = _running(steps * usable)
        between = [
            np.interp(clock[1:], clock[grid], np.append(0, knots))
            for clock, knots in zip(model.T, exact.T, strict=True)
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
        expected = _running(fit.even_variances())
        most = expected * _CHANCE / np.sqrt(_running(events * fit.usable) + 1e-300)
        return np.clip(expected - _running(fit.variances()), 0, most)

    def _unseen(self) -> Floats:
        """(K + 1, size): what a robust variance misses, as residuals vanish with high leverage."""
        fit = self.fit
        if self._curve_phases is not None:
            return _running(fit.variances() * self._curve_phases.alone)
        lost = np.minimum(fit.leverages * fit.event_weights / fit.copies, 1)
        return _running(fit.variances(lost * (self.clusters is not None)))

    def _on_grid(self, running: Floats) -> Floats:
        """The covariances of a process with independent steps and these running variances."""
        return np.moveaxis(running[np.minimum.outer(self.grid, self.grid)], 2, 0)

    def _corrected(self, covariances: Floats) -> tuple[Floats, Floats]:
        """The covariances on the grid without their bias, and (size, grid) degrees of freedom."""
        factor, df = self._correction(self.grid)
        scale = np.sqrt(factor.T)
        unseen = self._on_grid(self._unseen())
        return covariances * scale[:, :, None] * scale[:, None, :] + unseen, df.T

    def bands(self, counts: Indices, level: float, generator: np.random.Generator) -> Bands:
        """Pointwise limits and a simulated band; NaN outside the times that count for each term."""
        usable, unseen = _running(self.fit.usable), self._unseen()
        variance, covariances = self._moments(counts)
        noise = generator.standard_normal((_SIMULATIONS, len(self.grid)))
        far, (factor, df) = np.empty_like(variance), self._correction(counts)
        widened = variance * factor + (unseen + self._shortfall())[counts]
        for j, (covariance, dfs) in enumerate(zip(*self._corrected(covariances), strict=True)):
            diagonal = np.diag(covariance)
            floor = (
                diagonal[np.argmax(usable[self.grid, j] >= _BAND_FLOOR * usable[-1, j])] + 1e-300
            )
            errors = _errors(noise, covariance)
            errors /= error_scales(errors, dfs)
            largest = np.abs(errors / np.sqrt(diagonal + floor)).max(axis=1)
            far[:, j] = np.quantile(largest, level) * np.sqrt(widened[:, j] + floor)
        last = len(self.fit.usable) - np.argmax(self.fit.usable[::-1], axis=0)
        is_known = (usable[np.maximum(counts, 1)] > 0) & (counts[:, None] <= last)
        estimate = np.where(is_known, _running(self.fit.increments)[counts], np.nan)
        error = np.where(is_known, np.sqrt(self._reported(counts, variance)), np.nan)
        near = stdtrit(df, (1 + level) / 2) * np.sqrt(widened)
        far = np.maximum(far, near)
        return Bands(
            estimate, error, estimate - near, estimate + near, estimate - far, estimate + far
        )

    def tests(self, origin: float, generator: np.random.Generator) -> tuple[Tests, Overall]:
        """Each term's tests, and the chi-square for all but the first.

        z follows Aalen (1989), and the tests by suprema Martinussen and Scheike (2006).
        """
        fit = self.fit
        known = np.flatnonzero(fit.usable.any(axis=0))
        weights = fit.precision / (fit.precision.max(axis=0) + 1e-300)
        total, matrix = self._weighted_sum(weights)
        unbiased, df = self._reduce_bias(weights, np.diag(matrix))
        error, joint = np.sqrt(np.diag(matrix)) + 1e-150, known[known > 0]
        t, correlation = total / (np.sqrt(unbiased) + 1e-150), matrix / error / error[:, None]
        z, both = t if self._are_few else total / error, np.column_stack([total / error, t])[joint]
        solved = np.linalg.lstsq(correlation[np.ix_(joint, joint)], both, rcond=1e-12)[0]
        plain, square = np.sum(both * solved, axis=0).tolist()
        # A constant effect is a straight line on a clock that stops while times do not count.
        gaps = np.diff(np.maximum(fit.spells.times, origin), prepend=origin)
        clocks, curves = _running(gaps[:, None] * fit.usable), _running(fit.increments)
        covariances, dfs = self._corrected(self._moments(self.grid)[1])
        shortfall, even = self._shortfall()[self.grid], _running(fit.even_variances())[self.grid]
        noise = generator.standard_normal((_SIMULATIONS, len(self.grid)))
        results = np.full((len(z), len(Tests._fields)), np.nan)
        results[:, 0] = fit.spells.events(weighted=not fit.is_sampling) @ fit.usable
        for j in known:
            variance, clock = np.diag(covariances[j]), clocks[self.grid, j]
            errors = _errors(noise, covariances[j])
            statistics = np.hstack(
                [
                    _suprema(curves[None, self.grid, j], variance + shortfall[:, j], clock),
                    _suprema(errors, variance, clock, error_scales(errors[:, -1:], dfs[j, -1:])),
                ]
            )
            shares = (statistics >= statistics[:, :1] * (1 - 1e-9)).mean(axis=1)
            if np.isfinite(dfs[j]).all():
                t_values = curves[self.grid, j] / _floored_error(variance + shortfall[:, j])
                shares[0] = _p_largest_t(t_values, covariances[j], even[:, j], dfs[j], noise)
            pairs = np.column_stack([statistics[:, 0], shares])
            results[j, 1:] = [z[j], 2 * stdtr(df[j], -abs(t[j])), *pairs.flat, df[j]]
        joint_df = np.inf if self._phases is None else self._phases.joint_df()
        overall = Overall(square if self._are_few else plain, square, len(joint), joint_df)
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


def _floored_error(variance: Floats) -> Floats:
    """Infinite where there is no variance, so that those times drop out."""
    return np.sqrt(np.where(variance > 1e-12 * variance.max(), variance, np.inf))


def _p_largest_t(t: Floats, covariance: Floats, even: Floats, df: Floats, noise: Floats) -> float:
    """The chance of so large a t at some time, each in units of its own critical value.

    A few clusters make too smooth a covariance, so it is blended with that of independent steps,
    whose running variances are `even`.
    """
    error, unit = _floored_error(np.diag(covariance)), stdtrit(df, 0.995)
    rough = np.minimum.outer(even, even) / np.outer(*2 * [_floored_error(even)])
    share = min(_SMOOTH_DF / float(np.median(df)), 1.0)
    draws = _errors(noise, share * rough + (1 - share) * covariance / np.outer(error, error))
    draws /= error_scales(draws, df) * unit
    return float(np.mean(np.abs(draws).max(axis=1) >= np.abs(t / unit).max()))


def _suprema(
    curves: Floats, variance: Floats, clock: Floats, scales: Floats | None = None
) -> Floats:
    """For each curve: its largest z, and its largest and integrated squared bend off a line.

    `scales` are those of `error_scales`, for the curves' last values.
    """
    bends = curves - curves[:, -1:] * (clock / clock[-1])
    if scales is not None:  # bends spread over about four directions, whose variances err apart
        bends /= np.sqrt(scales)
    return np.array(
        [
            np.abs(curves / _floored_error(variance)).max(axis=1),
            np.abs(bends).max(axis=1),
            bends**2 @ np.diff(clock, prepend=0),
        ]
    )
