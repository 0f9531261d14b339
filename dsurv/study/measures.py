"""One method on one replicate, and what is measured about it."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.arrays import Floats
from dsurv.data.checks import listed
from dsurv.data.outcome import make_target
from dsurv.metrics import concordance_index, scorer
from dsurv.metrics.scoring import final_model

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
        self._coef: Floats | None = None

    @property
    def test(self) -> Any:
        return self._get_test()

    @property
    def coef(self) -> Floats:
        """The estimates, in the order and the shape of the truth."""
        if self._coef is None:  # cached by hand, which a small fit notices
            given = getattr(self._chosen, "coef_", None)
            if given is None:
                is_plain = isinstance(
                    self.model, np.ndarray | list | tuple | pd.Series | pd.DataFrame
                )
                given = self.model if is_plain else self.output("coef")
            self._coef = _without_nan("coefficients", self._aligned(given, 0.0))
        return self._coef

    @property
    def truth(self) -> Floats:
        coef = getattr(self.draw, "coef", None)
        truth = np.asarray(coef, dtype=np.float64)
        if truth.ndim != 1 and not (truth.ndim == 2 and _has_causes(self.draw.y)):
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
        return self._aligned(self.output("lower"), np.nan), self._aligned(
            self.output("upper"), np.nan
        )

    def output(self, name: str) -> Any:
        """The model's attribute `name_`, or a returned dict's entry `name`."""
        model = self._chosen
        value = model.get(name) if isinstance(model, Mapping) else getattr(model, f"{name}_", None)
        if value is None:
            raise NotApplicable
        return value

    def _aligned(self, given: Any, absent: float) -> Floats:
        if not (_has_causes(self.draw.y) and self.truth.ndim == 2):
            return self._aligned_row(given, absent)
        if isinstance(given, pd.Series) and given.index.nlevels == 2:  # by cause and name
            rows = [own.droplevel(0) for _, own in given.groupby(level=0)]
        elif isinstance(given, pd.DataFrame):
            rows = [own for _, own in given.iterrows()]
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
        own, true = getattr(self._chosen, "coef_names_", None), getattr(self.draw, "names", None)
        if own is None and isinstance(given, pd.Series) and type(given.index) is not pd.RangeIndex:
            own = list(given.index)
        if (
            own is not None
            and true is not None
            and own != true
            and (set(own) <= set(true) or set(true) <= set(own))
        ):
            by_name = dict(zip(own, values, strict=True))  # a formula, or a level with no rows
            return np.array([by_name.get(name, absent) for name in true])
        if len(values) != (count := self.truth.shape[-1]):
            raise ValueError(f"The method gave {len(values)} coefficients, but there are {count}.")
        return values


Measure = Callable[[Trial], Any]


def _has_causes(y: Any) -> bool:
    return "cause" in (getattr(getattr(y, "dtype", None), "names", None) or ())


def _any_event(y: Any) -> Any:
    if not _has_causes(y):
        return y
    return make_target(**{name: y[name] for name in y.dtype.names if name != "cause"})


def _for_new_clusters(model: Any) -> Any:
    """A second draw repeats the clusters' labels, but its clusters are new."""
    has_frailty = getattr(model, "frailty_sd_", None) is not None and hasattr(model, "marginal")
    return model.marginal() if has_frailty else model


def _without_nan(what: str, estimates: Floats) -> Floats:
    if math.isnan(np.vdot(estimates, estimates)):  # quicker than isnan().any()
        raise ValueError(f"The method gave NaN among its {what}.")
    return estimates


def _error(trial: Trial) -> Floats:
    return trial.coef - trial.truth


def _covered(trial: Trial) -> Floats:
    lower, upper = trial.interval
    return np.where(
        np.isnan(lower + upper), np.nan, (lower <= trial.truth) & (trial.truth <= upper)
    )


def _bias(trial: Trial) -> float:
    if not trial.truth.any():
        raise NotApplicable
    return float(np.vdot(np.sign(trial.truth), _error(trial)) / np.count_nonzero(trial.truth))


def _mse_gamma(trial: Trial) -> float:
    truth, estimate = getattr(trial.draw, "baseline", None), np.asarray(trial.output("baseline"))
    if truth is None:
        raise NotApplicable
    y, estimate = trial.draw.y, _without_nan("baseline's values", estimate)
    first = int(y["entry"].min()) if "entry" in y.dtype.names else 0
    truth = np.asarray(truth)
    if estimate.shape[:-1] != truth.shape[:-1]:
        raise ValueError(
            f"The method's baseline has the shape {estimate.shape}, but the true one has "
            f"{truth.shape}. With competing risks it needs a row for each cause."
        )
    return np.sum((estimate - truth[..., first : first + estimate.shape[-1]]) ** 2)


def _frailty_error(trial: Trial) -> float:
    truth = getattr(trial.draw, "frailty_sd", None)
    if truth is None:
        raise NotApplicable
    return float(_without_nan("frailty_sd", trial.output("frailty_sd")) - truth)


def _c_index(trial: Trial) -> float:
    test = trial.test
    if hasattr(trial.model, "predict"):
        model, prepare = final_model(trial.model)
        risk = _for_new_clusters(model).predict(prepare(test.X))
    elif trial.coef.ndim == 1:
        column = getattr(test, "cluster_column", None)
        X = test.X if column is None else test.X.drop(columns=column)
        risk = np.asarray(X, float) @ trial.coef
    else:  # the causes' effects alone do not order the risk of any event
        raise NotApplicable
    return concordance_index(_any_event(test.y), risk)


def _held_out(name: str, trial: Trial) -> float:
    model, prepare = final_model(trial.model)
    if not hasattr(model, "baseline_" if name == "neg_deviance" else "times_"):
        raise NotApplicable
    test = trial.test
    y = test.y if name == "neg_deviance" else _any_event(test.y)
    return -scorer(name)(_for_new_clusters(model), prepare(test.X), y)


MEASURES: dict[str, Measure] = {
    "mse_beta": lambda trial: np.vdot(error := _error(trial), error),
    "mse_gamma": _mse_gamma,
    "bias": _bias,
    "bias_frailty_sd": _frailty_error,
    "mse_frailty_sd": lambda trial: _frailty_error(trial) ** 2,
    "coverage": lambda trial: _covered(trial).mean(),
    "width": lambda trial: np.mean(trial.interval[1] - trial.interval[0]),
    "selected": lambda trial: np.count_nonzero(trial.coef),
    "fp": lambda trial: np.count_nonzero(trial.coef[trial.truth == 0]),
    "fn": lambda trial: np.count_nonzero(trial.coef[trial.truth != 0] == 0),
    "exact": lambda trial: np.array_equal(trial.coef != 0, trial.truth != 0),
    "c_index": _c_index,
    "brier": partial(_held_out, "neg_brier"),
    "deviance": partial(_held_out, "neg_deviance"),
    "seconds": lambda trial: trial.seconds,
}
BY_COEFFICIENT: dict[str, Measure] = {
    "estimate": lambda trial: trial.coef,
    "bias": _error,
    "coverage": _covered,
    "selected": lambda trial: trial.coef != 0,
}


def _of_coefficient(kind: str, place: int, trial: Trial) -> float:
    values = BY_COEFFICIENT[kind](trial).ravel()
    if place >= len(values):
        raise NotApplicable
    return values[place]


def _built_in(name: str, trial: Trial) -> Any:
    return MEASURES[name](trial)


def built_in(name: Any) -> Measure:
    """Found again by its name in a worker, so that little is pickled."""
    if isinstance(name, str):
        kind, place = match.groups() if (match := re.fullmatch(r"(\w+)_(\d+)", name)) else ("", "")
        if name in MEASURES or kind in BY_COEFFICIENT:
            return (
                partial(_built_in, name)
                if name in MEASURES
                else partial(_of_coefficient, kind, int(place))
            )
    choices = [*MEASURES, *(f"{kind}_0" for kind in BY_COEFFICIENT)]
    raise ValueError(f"measures holds {name!r}, which is none of {listed(choices, 30)}.")
