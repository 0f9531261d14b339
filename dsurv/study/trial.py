"""One method on one replicate, with its estimates lined up with the truth."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Floats

OUTPUTS = ("coef", "baseline", "lower", "upper", "frailty_sd")  # what is read from a dict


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
        """The lower and upper 95% limits."""
        model = self._chosen
        if callable(getattr(model, "summary", None)) and hasattr(model, "coef_names_"):
            table = model.summary()
            if "lower" in table:
                return self._aligned(table["lower"], np.nan), self._aligned(table["upper"], np.nan)
        lower = self._aligned(self.output("lower"), np.nan)
        return lower, self._aligned(self.output("upper"), np.nan)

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


def has_causes(y: Any) -> bool:
    return "cause" in (getattr(getattr(y, "dtype", None), "names", None) or ())


def without_nan(what: str, estimates: Floats) -> Floats:
    if np.isnan(np.asarray(estimates, dtype=np.float64)).any():
        raise ValueError(f"The method gave NaN among its {what}.")
    return estimates
