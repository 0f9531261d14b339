"""What the discrete-time estimators share."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dsurv._core.arrays import Floats, Indices, Matrix
from dsurv.data.checks import as_finite, check_output_size, listed
from dsurv.data.links import get_link
from dsurv.data.spells import whole_periods
from dsurv.models.base import Data
from dsurv.models.curves import CurveModel, Linear
from dsurv.solvers.baseline import Baseline
from dsurv.solvers.problem import Problem, make_problem
from dsurv.terms.curves import Curve


class HazardModel(CurveModel):
    """The hazard in period t is F(baseline_[t] + x'coef_), where tv() columns vary with t."""

    link: str
    baseline: Baseline | None
    coef_: Floats
    baseline_: Floats

    def predict(self, X: Any) -> Floats:
        """The risk score x'coef_; higher means earlier. A tv() effect counts with its average."""
        return self._linear(self._new_rows(X)).features[:, 0].astype(np.float64, copy=False)

    def predict_hazard(self, X: Any, times: Any = None) -> Floats:
        """P(T = t | T >= t), with a column for each of `times`, by default `times_`."""
        predictor = self._predictor(self._new_rows(X), self._periods(times))
        return get_link(self._link).hazard(predictor)

    def summary(self) -> pd.DataFrame:
        """A row per coefficient. Standard errors that ignored the selection would mislead."""
        index = self._index()
        return pd.DataFrame({"estimate": self.coef_, "selected": self.coef_ != 0}, index)

    def effect(self, term: str, at: Any = None) -> pd.DataFrame:
        """The effect of "s(x)" along x, centred, or the coefficient of "tv(x)" along time.

        `at` holds the values of x, or the periods; by default they span the data.
        """
        curve, points = self._curve(term, at)
        estimate = curve.design(points) @ self.coef_[curve.columns]
        return pd.DataFrame({"estimate": estimate}, pd.Index(points, name=curve.variable))

    def _curve(self, term: str, at: Any) -> tuple[Curve, Floats]:
        check_is_fitted(self)
        curves = self._encoder.curves.by_name if self._encoder.curves else {}
        found = [name for name in (term, f"s({term})", f"tv({term})") if name in curves]
        if len(found) != 1:
            choices = f"one of {listed(curves, 10)}" if curves else "an s() or tv() in formula"
            raise ValueError(f"term must be {choices}, not {term!r}.")
        curve = curves[found[0]]
        if at is None:
            return curve, curve.points
        if curve.sd is None:
            return curve, as_finite("at", np.atleast_1d(at))
        return curve, self.times_[self._periods(at)]

    def _problem(self, data: Data, groups: Any = None) -> Problem:
        labels, effects = data.encoder.groups(groups), data.encoder.effects
        return make_problem(data.sample, self.link, self.baseline, labels, effects, data.cluster)

    def _store(self, data: Data, problem: Problem, coef: Floats, baseline: Floats) -> None:
        self._remember(data.encoder)
        self._link = problem.link.name
        self.coef_, self.baseline_, self.times_ = coef.copy(), baseline.copy(), problem.spells.times
        self._origin, self._end = float(self.times_[0] - 1), float(self.times_[-1])

    def _linear(self, rows: Matrix) -> Linear:
        effects = self._encoder.effects
        return Linear(
            effects.offsets(rows, self.coef_), effects.loadings(len(self.times_)), self.baseline_
        )

    def _predictor(self, rows: Matrix, periods: Indices) -> Floats:
        check_output_size("The prediction", len(rows), len(periods), "Predict in batches.")
        features, loadings, intercept = self._linear(rows)
        predictor = features @ loadings[:, periods]
        predictor += intercept[periods]
        return predictor

    def _survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        escapes = get_link(self._link).escape(values)
        escapes[:, 0] = 1.0
        if start is not None:
            escapes[np.arange(values.shape[1]) <= start[:, None]] = 1.0
        return np.take(np.cumprod(escapes, axis=1, out=escapes), counts, axis=1)

    def _moments(self, name: str, times: Any) -> Floats:
        return super()._moments(name, whole_periods(name, as_finite(name, np.atleast_1d(times))))

    def _range(self) -> str:
        return f"the periods {self.times_[0]} to {self.times_[-1]}"

    def _periods(self, times: Any) -> Indices:
        """Places in `times_`."""
        counts = self._counts(times)
        if not counts.all():
            raise ValueError(
                f"times holds {self._origin:g}, but the model knows only {self._range()}."
            )
        return counts - 1
