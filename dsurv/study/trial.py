"""One method on one replicate, with its estimates lined up with the truth."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Floats
from dsurv.metrics.scoring import final_model
from dsurv.simulate import SurveyDraw

OUTPUTS = ("coef", "baseline", "lower", "upper", "std_error", "frailty_sd")  # read from a dict
_NORMAL_LIMIT = 1.959963984540054
_PROBED_ROWS = 50


class NotApplicable(Exception):
    """The method or the generator does not give what a measure needs, so it is left blank."""


class Trial:
    """What a measure is given.

    Attributes
    ----------
    draw : the replicate's data and truth
    test : a second draw from the same scenario, made when first asked for
    model : the fitted estimator, or what the function returned
    seconds : how long that took
    """

    def __init__(self, draw: Any, get_test: Callable[[], Any], model: Any, seconds: float) -> None:
        self.draw, self._get_test, self.model, self.seconds = draw, get_test, model, seconds
        self._chosen = getattr(model, "best_estimator_", model)  # of a search

    @property
    def test(self) -> Any:
        return self._get_test()

    @cached_property
    def coef(self) -> Floats:
        """The estimates, in the order and the shape of the truth."""
        given = getattr(self._chosen, "coef_", None)
        if given is None and hasattr(self._chosen, "named_steps"):
            given = _through_pipeline(self._chosen, self.draw)
        if given is None:
            is_plain = isinstance(self.model, np.ndarray | list | tuple | pd.Series | pd.DataFrame)
            given = self.model if is_plain else self.output("coef")
        return without_nan("coefficients", self._aligned(given, 0.0))

    @property
    def truth(self) -> Floats:
        coef = getattr(self.draw, "coef", None)
        truth = np.asarray(coef, dtype=np.float64)
        if truth.ndim != 1 and not (truth.ndim == 2 and has_causes(self.draw.y)):
            raise NotApplicable  # there is none, or it varies with time
        return truth

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        """The lower and upper 95% limits; normal ones if the method gives only standard errors."""
        try:
            return self._reported("lower"), self._reported("upper")
        except NotApplicable:
            half = _NORMAL_LIMIT * self.std_error
            return self.coef - half, self.coef + half

    @cached_property
    def std_error(self) -> Floats:
        return self._reported("std_error")

    @cached_property
    def _summary(self) -> Any:
        model = self._chosen
        has_one = callable(getattr(model, "summary", None)) and hasattr(model, "coef_names_")
        return model.summary() if has_one else {}

    def _reported(self, name: str) -> Floats:
        given = self._summary[name] if name in self._summary else self.output(name)
        return self._aligned(given, np.nan)

    def output(self, name: str) -> Any:
        """The model's attribute `name_`, or a returned dict's entry `name`."""
        model = self._chosen
        value = model.get(name) if isinstance(model, Mapping) else getattr(model, f"{name}_", None)
        if value is None:
            raise NotApplicable
        return value

    def _aligned(self, given: Any, absent: float) -> Floats:
        if not (has_causes(self.draw.y) and self.truth.ndim == 2):
            return self._aligned_row(given, absent)
        if isinstance(given, pd.Series) and given.index.nlevels == 2:  # by cause and name
            rows = [row.droplevel(0) for _, row in given.groupby(level=0)]
        elif isinstance(given, pd.DataFrame):
            rows = [row for _, row in given.iterrows()]
        else:
            rows = list(np.atleast_2d(given))
        if len(rows) != len(self.truth):
            raise ValueError(
                f"The method must give a row of coefficients for each of {len(self.truth)} causes, "
                f"but gave {len(rows)}. If a cause had no event, raise n or its baseline."
            )
        return np.array([self._aligned_row(row, absent) for row in rows])

    def _aligned_row(self, given: Any, absent: float) -> Floats:
        values = np.asarray(given, dtype=np.float64).ravel()
        names: Any = getattr(self._chosen, "coef_names_", None)
        true: Any = getattr(self.draw, "names", None)
        is_labelled = isinstance(given, pd.Series) and type(given.index) is not pd.RangeIndex
        if names is None and is_labelled:
            names = list(given.index)
        differ = names is not None and true is not None and names != true
        if differ and (set(names) <= set(true) or set(true) <= set(names)):
            by_name = dict(zip(names, values, strict=True))  # a formula, or a level with no rows
            return np.array([by_name.get(name, absent) for name in true])
        if len(values) != (count := self.truth.shape[-1]):
            raise ValueError(f"The method gave {len(values)} coefficients, but there are {count}.")
        return values


def _through_pipeline(pipeline: Any, draw: Any) -> Floats:
    """The last step's coefficients in the units of X, if the steps before it are linear."""
    model, prepare = final_model(pipeline)
    try:
        X = np.asarray(draw.X, dtype=np.float64)
        steps = np.where(X.std(axis=0) > 0, X.std(axis=0), 1.0)
        probes = np.vstack([X[0] + np.diag(steps), X[:_PROBED_ROWS]])
        is_frame = isinstance(draw.X, pd.DataFrame)
        images = np.asarray(
            prepare(pd.DataFrame(probes, columns=draw.X.columns) if is_frame else probes), float
        )
    except TypeError, ValueError:  # X holds factors, or a step takes only values that it has seen
        raise NotApplicable from None
    changes = images - images[len(steps)]
    slopes = changes[: len(steps)] / steps[:, None]
    if not np.allclose((probes - X[0]) @ slopes, changes, 1e-6, 1e-6 * np.abs(changes).max()):
        raise NotApplicable
    coef = np.asarray(getattr(model, "coef_", np.nan))
    if coef.shape[-1:] != slopes.shape[1:]:
        raise NotApplicable
    return np.asarray(coef @ slopes.T)


def weights_of(draw: Any) -> dict[str, Any]:
    """The argument that a fit or a metric needs for this draw, if any."""
    return {"sample_weight": draw.weight} if isinstance(draw, SurveyDraw) else {}


def has_causes(y: Any) -> bool:
    return "cause" in (getattr(getattr(y, "dtype", None), "names", None) or ())


def without_nan(what: str, estimates: Floats) -> Floats:
    if np.isnan(np.asarray(estimates, dtype=np.float64)).any():
        raise ValueError(f"The method gave NaN among its {what}.")
    return estimates
