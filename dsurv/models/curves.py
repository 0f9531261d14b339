"""Survival curves and what follows from them, for every estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv.data.checks import (
    check_length,
    check_output_size,
    check_same_index,
    first_row,
)
from dsurv.data.covariates import dense
from dsurv.data.event_times import ROUNDING, times_reached
from dsurv.data.periods import read_moments
from dsurv.models.base import SurvivalModel
from dsurv.models.linear import CovariatePaths, Linear, row_values, values_along
from dsurv.models.step_functions import as_functions

_BLOCK_CELLS = 2**16  # rows are predicted in blocks that stay in the cache


class CurveModel(SurvivalModel):
    """A model whose survival curve steps at `times_`, from `_origin` to `_end`.

    The predictions share two arguments.

    given : number or (n,), optional
        Condition on survival past this time.
    spells : array from `make_target`, optional
        X's rows are then spells, and there is a prediction for each subject, in order of first
        appearance. It follows the subject's covariates, carries the last ones on, and is
        conditional on survival to the first entry.
    """

    times_: NDArray[Any]
    _origin: float
    _end: float
    _is_additive = False  # whether `_survival` takes running sums of the values

    def predict_survival(
        self, X: Any, times: Any = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """P(T > t), with a column for each of `times`, by default `times_`.

        `given` conditions on survival past that time. With `spells`, a y for the rows of X, each
        subject gets one row, which follows its covariates from its first entry.
        """
        return self._predict(X, self._counts(times), given, spells)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """As in scikit-survival: a step function for each row, or their values at `times_`."""
        curves = self.predict_survival(X)
        return as_functions(curves, self.times_, (self._origin, self._end), 1.0, return_array)

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False
    ) -> NDArray[Any]:
        """Minus the log of `predict_survival_function`, in the same form."""
        with np.errstate(divide="ignore"):
            curves = 0.0 - np.log(self.predict_survival(X))
        return as_functions(curves, self.times_, (self._origin, self._end), 0.0, return_array)

    def predict_event_probability(
        self, X: Any, times: Any = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """P(T = t), with the arguments of `predict_survival`."""
        before, after = self._counts_around(times)
        return self._predict(
            X,
            np.append(before, after),
            given,
            spells,
            lambda s: s[:, : len(after)] - s[:, len(after) :],
            len(after),
        )

    def predict_median(self, X: Any, *, given: Any = None, spells: Any = None) -> Floats:
        """The first time at which survival is at most one half, or inf if that is not reached."""
        counts, times = self._counts(None), np.append(self.times_, np.inf)

        def median(survival: Floats) -> Floats:
            return times[np.count_nonzero(survival > 0.5 + 1e-9, axis=1), None]

        return self._predict(X, counts, given, spells, median, 1)[:, 0]

    def predict_restricted_mean(
        self, X: Any, horizon: float | None = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """The mean of min(T, horizon), on the scale of `time`; by default up to the last one."""
        self._check_fitted()
        if np.iterable(horizon):
            raise TypeError(f"horizon must be one time, not {horizon!r}.")
        end = self._end if horizon is None else self._moments("horizon", horizon)[0]
        count = times_reached(self.times_, np.array([end]))[0]
        # Survival is one until the curve starts, so each piece counts from time 0.
        widths = np.diff(np.concatenate([[0], self.times_[:count], [end]]))
        return self._predict(
            X, np.arange(count + 1), given, spells, lambda s: s @ widths[:, None], 1
        )[:, 0]

    def _linear(self, X: Any) -> Linear:
        raise NotImplementedError

    def _survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        """Survival over the first `counts` times, given survival over the first `start`.

        Column k of `values` belongs to the k-th time, from 1. It may be overwritten.
        """
        raise NotImplementedError

    def _average(
        self, values: Floats, entered: Indices | None, start: Indices | None, counts: Indices
    ) -> Floats:
        """Survival averaged over the frailty of those who entered and then survived to `start`."""
        raise NotImplementedError

    def _moments(self, name: str, times: Any) -> Floats:
        moments = read_moments(name, times)
        outside = (moments < self._origin * (1 - ROUNDING)) | (moments > self._end * (1 + ROUNDING))
        if outside.any():
            raise ValueError(
                f"{name} holds {moments[first_row(outside)]:g}, but the model knows only "
                f"{self._range()}."
            )
        return moments

    def _range(self) -> str:
        return f"the times from {self._origin:g} to {self._end:g}"

    def _counts(self, times: Any, name: str = "times") -> Indices:
        """How many of `times_` lie at or before each of `times`."""
        self._check_fitted()
        if times is None:
            return np.arange(1, len(self.times_) + 1)
        return times_reached(self.times_, self._moments(name, times))

    def _counts_around(self, times: Any) -> tuple[Indices, Indices]:
        """The counts just before each of `times`, and at it."""
        after = self._counts(times)
        moments = self.times_ if times is None else self._moments("times", times)
        return np.searchsorted(self.times_, moments * (1 - ROUNDING)), after

    def _predict(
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
        features, loadings, intercept, averaged = self._linear(X)
        curve = curve or self._survival
        paths = None if spells is None else CovariatePaths(spells, features.shape[0], self.times_)
        n = features.shape[0] if paths is None else len(paths.entered)
        start = None if paths is None else paths.entered
        if given is not None:
            check_same_index(X=X if paths is None else None, given=given)
            survived = self._counts(given, "given")
            if np.ndim(given):
                check_length("given", survived, "the prediction", n)
            start = np.maximum(survived, np.zeros(n, np.intp) if start is None else start)
        width = len(counts) if width is None else width
        check_output_size("The prediction", n, width, "Give fewer times, or predict in batches.")
        last = int(counts.max(initial=0))
        stacked = np.zeros((len(loadings) + 1, *intercept.shape[:-1], last + 1))
        stacked[0, ..., 1:], stacked[1:, ..., 1:] = intercept[..., :last], loadings[..., :last]
        if self._is_additive and paths is None:
            stacked = stacked.cumsum(axis=1)
        result, step = np.empty((n, width)), max(_BLOCK_CELLS // stacked[0].size, 8)
        for low in range(0, n if width else 0, step):
            block = slice(low, min(low + step, n))
            if paths is None:
                own = np.arange(low, block.stop)
                values = row_values(dense(features[block]), stacked)
            else:
                places = paths.places(block, last + 1)
                own = paths.order[paths.starts[block.start] : paths.starts[block.stop]]
                values = values_along(dense(features[own]), places, stacked)
                if self._is_additive:
                    np.cumsum(values, axis=1, out=values)
            begun = None if start is None else np.minimum(start[block], last)
            if averaged is None:
                result[block] = reduce(curve(values, begun, counts))
                continue
            entered = None if paths is None else np.minimum(paths.entered[block], last)
            is_new = averaged[own if paths is None else own[places[:, 0]]]
            if paths is not None and (averaged[own[places]] != is_new[:, None]).any():
                raise ValueError(
                    "spells takes a subject between a fitted cluster and a new one. Use "
                    "marginal(), which treats every cluster as new."
                )
            curves = np.empty((len(values), len(counts)))
            curves[is_new] = self._average(
                values[is_new], _some(entered, is_new), _some(begun, is_new), counts
            )
            curves[~is_new] = curve(values[~is_new], _some(begun, ~is_new), counts)
            result[block] = reduce(curves)
        return result


def _some(counts: Indices | None, chosen: Flags) -> Indices | None:
    return None if counts is None else counts[chosen]
