"""Survival curves and what follows from them, for every estimator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats
from dsurv.data.event_times import times_reached
from dsurv.models.base import SurvivalModel
from dsurv.prediction.curves import Predictor
from dsurv.prediction.step_functions import as_functions
from dsurv.records import Fit


class CurveModel[Record: Fit](SurvivalModel[Record]):
    """A model whose survival curve steps at `times_`.

    The predictions share two arguments.

    given : number or (n,), optional
        Condition on survival past this time.
    spells : array from `make_target`, optional
        X's rows are then spells, and there is a prediction for each subject, in order of first
        appearance. It follows the subject's covariates, carries the last ones on, and is
        conditional on survival to the first entry.
    """

    @property
    def _predictor(self) -> Predictor[Record]:
        raise NotImplementedError

    def predict_survival(
        self, X: Any, times: Any = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """P(T > t), with a column for each of `times`, by default `times_`.

        `given` conditions on survival past that time. With `spells`, a y for the rows of X, each
        subject gets one row, which follows its covariates from its first entry.
        """
        return self._predictor.curves(X, self._predictor.counts(times), given, spells)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """As in scikit-survival: a step function for each row, or their values at `times_`."""
        curves = self.predict_survival(X)
        return as_functions(curves, self.times_, self.fit_.domain, 1.0, return_array)

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False
    ) -> NDArray[Any]:
        """Minus the log of `predict_survival_function`, in the same form."""
        with np.errstate(divide="ignore"):
            curves = 0.0 - np.log(self.predict_survival(X))
        return as_functions(curves, self.times_, self.fit_.domain, 0.0, return_array)

    def predict_event_probability(
        self, X: Any, times: Any = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """P(T = t), with the arguments of `predict_survival`."""
        before, after = self._predictor.counts_around(times)
        counts, width = np.append(before, after), len(after)
        return self._predictor.curves(
            X, counts, given, spells, lambda s: s[:, :width] - s[:, width:], width
        )

    def predict_median(self, X: Any, *, given: Any = None, spells: Any = None) -> Floats:
        """The first time at which survival is at most one half, or inf if that is not reached."""
        counts, times = self._predictor.counts(None), np.append(self.times_, np.inf)

        def median(survival: Floats) -> Floats:
            return times[np.count_nonzero(survival > 0.5 + 1e-9, axis=1), None]

        return self._predictor.curves(X, counts, given, spells, median, 1)[:, 0]

    def predict_restricted_mean(
        self, X: Any, horizon: float | None = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """The mean of min(T, horizon), on the scale of `time`; by default up to the last one."""
        if np.iterable(horizon):
            raise TypeError(f"horizon must be one time, not {horizon!r}.")
        predictor = self._predictor
        end = predictor.end if horizon is None else predictor.moments("horizon", horizon)[0]
        count = times_reached(self.times_, np.array([end]))[0]
        # Survival is one until the curve starts, so each piece counts from time 0.
        widths = np.diff(np.concatenate([[0], self.times_[:count], [end]]))
        counts = np.arange(count + 1)
        return predictor.curves(X, counts, given, spells, lambda s: s @ widths[:, None], 1)[:, 0]
