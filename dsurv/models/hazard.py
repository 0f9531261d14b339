"""Predictions from a fitted discrete-time hazard."""

from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.arrays import Floats, Indices
from dsurv.data.checks import as_finite, check_output_size, first_row
from dsurv.data.links import get_link
from dsurv.data.spells import whole_periods
from dsurv.models.base import SurvivalModel
from dsurv.solvers.problem import Problem

_BLOCK_CELLS = 2**16  # rows are predicted in blocks that stay in the cache


class HazardModel(SurvivalModel):
    """The hazard in period t is F(baseline_[t] + x'coef_)."""

    coef_: Floats
    baseline_: Floats
    times_: Indices

    def predict(self, X: Any) -> Floats:
        """The risk score x'coef_; higher means earlier."""
        return self._new_rows(X) @ self.coef_

    def predict_hazard(self, X: Any, times: Any = None) -> Floats:
        """P(T = t | T >= t), with a column for each of `times`, by default `times_`."""
        risk, columns = self.predict(X), self._period_columns(times, 0)
        check_output_size("The prediction", len(risk), len(columns), "Predict in batches.")
        return get_link(self._link).hazard(risk[:, None] + self.baseline_[columns])

    def predict_survival(self, X: Any, times: Any = None) -> Floats:
        """P(T > t) for someone at risk in the first period, with a column for each of `times`."""
        risk, columns = self.predict(X), self._period_columns(times, -1)
        check_output_size("The prediction", len(risk), len(columns), "Predict in batches.")
        baseline = np.append(-np.inf, self.baseline_[: columns.max(initial=-1) + 1])
        escape, survival = get_link(self._link).escape, np.empty((len(risk), len(columns)))
        step = max(_BLOCK_CELLS // len(baseline), 1)
        for start in range(0, len(risk), step):
            block = escape(risk[start : start + step, None] + baseline)
            survival[start : start + step] = np.cumprod(block, axis=1, out=block)[:, columns + 1]
        return survival

    def summary(self) -> pd.DataFrame:
        """A row per column of X. Standard errors that ignored the selection would mislead."""
        names = pd.Index(self._names(), tupleize_cols=False)
        return pd.DataFrame({"estimate": self.coef_, "selected": self.coef_ != 0}, index=names)

    def _store(self, problem: Problem, coef: Floats, baseline: Floats) -> None:
        self._remember_columns(problem.covariates)
        self._link = problem.link.name
        self.coef_, self.baseline_, self.times_ = coef.copy(), baseline.copy(), problem.spells.times

    def _period_columns(self, times: Any, lowest: int) -> Indices:
        if times is None:
            return np.arange(len(self.times_))
        periods = whole_periods("times", as_finite("times", np.atleast_1d(times)))
        outside = (periods < self.times_[0] + lowest) | (periods > self.times_[-1])
        if outside.any():
            raise ValueError(
                f"times holds {periods[first_row(outside)]:g}, but the model knows only the "
                f"periods {self.times_[0]} to {self.times_[-1]}."
            )
        return (periods - self.times_[0]).astype(np.intp)
