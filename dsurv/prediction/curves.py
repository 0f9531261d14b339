"""Survival curves, a block of rows at a time, for any kind of fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices, Rows
from dsurv.data.checks import check_length, check_output_size, check_same_index, first_row
from dsurv.data.covariates import dense
from dsurv.data.event_times import ROUNDING, times_reached
from dsurv.data.periods import read_moments
from dsurv.prediction.linear import CovariatePaths, Linear, row_values, values_along
from dsurv.records import Fit

_BLOCK_CELLS = 2**16  # rows are predicted in blocks that stay in the cache


class Predictor[Record: Fit]:
    is_additive = False  # whether `survival` takes running sums of the values

    def __init__(self, fit: Record) -> None:
        self.fit, self.times, (self.origin, self.end) = fit, fit.times, fit.domain

    def linear(self, X: Any) -> Linear:
        raise NotImplementedError

    def survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        """Survival over the first `counts` times, given survival over the first `start`.

        Column k of `values` belongs to the k-th time, from 1. It may be overwritten.
        """
        raise NotImplementedError

    def average(
        self, values: Floats, entered: Indices | None, start: Indices | None, counts: Indices
    ) -> Floats:
        """Survival averaged over the frailty of those who entered and then survived to `start`."""
        raise NotImplementedError

    def thin(
        self, features: Rows, stacked: Floats, counts: Indices, start: Indices | None
    ) -> tuple[partial[Floats], Indices, Indices | None] | None:
        """A way to values at fewer times that give the same curves; and these counts among them."""
        return None

    def moments(self, name: str, times: Any) -> Floats:
        moments = read_moments(name, times)
        outside = (moments < self.origin * (1 - ROUNDING)) | (moments > self.end * (1 + ROUNDING))
        if outside.any():
            raise ValueError(
                f"{name} holds {moments[first_row(outside)]:g}, but the model knows only "
                f"{self.known()}."
            )
        return moments

    def known(self) -> str:
        return f"the times from {self.origin:g} to {self.end:g}"

    def counts(self, times: Any, name: str = "times") -> Indices:
        """How many of the fit's times lie at or before each of `times`."""
        if times is None:
            return np.arange(1, len(self.times) + 1)
        return times_reached(self.times, self.moments(name, times))

    def counts_around(self, times: Any) -> tuple[Indices, Indices]:
        """The counts just before each of `times`, and at it."""
        after = self.counts(times)
        moments = self.times if times is None else self.moments("times", times)
        return np.searchsorted(self.times, moments * (1 - ROUNDING)), after

    def curves(
        self,
        X: Any,
        counts: Indices,
        given: Any = None,
        spells: Any = None,
        reduce: Callable[[Floats], Floats] = lambda curves: curves,
        width: int | None = None,
        curve: Callable[[Floats, Indices | None, Indices], Floats] | None = None,
    ) -> Floats:
        """Apply `reduce`, which leaves `width` columns, to the curves of a block at a time."""
        features, loadings, intercept, averaged = self.linear(X)
        curve = curve or self.survival
        paths = None if spells is None else CovariatePaths(spells, features.shape[0], self.times)
        n = features.shape[0] if paths is None else len(paths.entered)
        start = None if paths is None else paths.entered
        if given is not None:
            check_same_index(X=X if paths is None else None, given=given)
            survived = self.counts(given, "given")
            if np.ndim(given):
                check_length("given", survived, "the prediction", n)
            start = np.maximum(survived, np.zeros(n, np.intp) if start is None else start)
        width = len(counts) if width is None else width
        check_output_size("The prediction", n, width, "Give fewer times, or predict in batches.")
        last = int(counts.max(initial=0))
        stacked = np.zeros((len(loadings) + 1, *intercept.shape[:-1], last + 1))
        stacked[0, ..., 1:], stacked[1:, ..., 1:] = intercept[..., :last], loadings[..., :last]
        if self.is_additive and paths is None:
            stacked = stacked.cumsum(axis=1)
        values_of, size = partial(row_values, stacked=stacked), stacked[0].size
        if paths is None and (thinned := self.thin(features, stacked, counts, start)):
            values_of, counts, start = thinned
            last = int(counts.max(initial=0))
            size = last + 1 + len(stacked)
        result, step = np.empty((n, width)), max(_BLOCK_CELLS // size, 8)
        for low in range(0, n if width else 0, step):
            block = slice(low, min(low + step, n))
            if paths is None:
                rows = np.arange(low, block.stop)
                values = values_of(dense(features[block]))
            else:
                places = paths.places(block, last + 1)
                rows = paths.order[paths.starts[block.start] : paths.starts[block.stop]]
                values = values_along(dense(features[rows]), places, stacked)
                if self.is_additive:
                    np.cumsum(values, axis=1, out=values)
            begun = None if start is None else np.minimum(start[block], last)
            if averaged is None:
                result[block] = reduce(curve(values, begun, counts))
                continue
            entered = None if paths is None else np.minimum(paths.entered[block], last)
            is_new = averaged[rows if paths is None else rows[places[:, 0]]]
            if paths is not None and (averaged[rows[places]] != is_new[:, None]).any():
                raise ValueError(
                    "spells takes a subject between a fitted cluster and a new one. Use "
                    "marginal(), which treats every cluster as new."
                )
            curves = np.empty((len(values), len(counts)))
            curves[is_new] = self.average(
                values[is_new], _some(entered, is_new), _some(begun, is_new), counts
            )
            curves[~is_new] = curve(values[~is_new], _some(begun, ~is_new), counts)
            result[block] = reduce(curves)
        return result


def _some(counts: Indices | None, chosen: Flags) -> Indices | None:
    return None if counts is None else counts[chosen]
