"""The built-in measures of a trial."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import listed
from dsurv.data.outcome import make_target
from dsurv.metrics import concordance_index, scorer
from dsurv.metrics.scoring import as_checked, final_model
from dsurv.study.performance import measure_names
from dsurv.study.trial import NotApplicable, Trial, has_causes, weights_of, without_nan

Measure = Callable[[Trial], Any]


def _any_event(y: Any) -> Any:
    if not has_causes(y):
        return y
    return make_target(**{name: y[name] for name in y.dtype.names if name != "cause"})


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
    y, estimate = trial.draw.y, without_nan("baseline's values", estimate)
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
    return float(without_nan("frailty_sd", trial.output("frailty_sd")) - truth)


def _c_index(trial: Trial) -> float:
    """The concordance of Harrell et al. (1982), on the second draw."""
    test = trial.test
    if hasattr(trial.model, "predict"):
        model, prepare = final_model(trial.model)
        risk = as_checked(model).predict(prepare(test.X))
    elif trial.coef.ndim == 1:
        column = getattr(test, "cluster_column", None)
        X = test.X if column is None else test.X.drop(columns=column)
        risk = np.asarray(X, float) @ trial.coef
    else:  # the causes' effects alone do not order the risk of any event
        raise NotApplicable
    return concordance_index(_any_event(test.y), risk, **weights_of(test))


def _held_out(name: str, trial: Trial) -> float:
    model, prepare = final_model(trial.model)
    if not hasattr(model, "baseline_" if name == "neg_deviance" else "times_"):
        raise NotApplicable
    test = trial.test
    y = test.y if name == "neg_deviance" else _any_event(test.y)
    return -scorer(name)(model, prepare(test.X), y, **weights_of(test))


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
    "std_error": lambda trial: trial.std_error,
    "lower": lambda trial: trial.interval[0],
    "upper": lambda trial: trial.interval[1],
}


def _of_coefficient(kind: str, place: int, trial: Trial) -> float:
    values = BY_COEFFICIENT[kind](trial).ravel()
    if place >= len(values):
        raise NotApplicable
    return values[place]


def _built_in(name: str, trial: Trial) -> Any:
    return MEASURES[name](trial)


def spelt_out(measures: Sequence[Any]) -> Iterator[Any]:
    """With "performance_0" as those of its parts that are not listed by themselves."""
    for item in measures:
        if isinstance(item, str) and (match := re.fullmatch(r"performance_(\d+)", item)):
            yield from (name for name in measure_names(int(match[1])) if name not in measures)
        else:
            yield item


def built_in(name: Any) -> Measure:
    """Found again by its name in a worker, as the lambdas above cannot be pickled."""
    if isinstance(name, str):
        if name in MEASURES:
            return partial(_built_in, name)
        if (match := re.fullmatch(r"(\w+)_(\d+)", name)) and match[1] in BY_COEFFICIENT:
            return partial(_of_coefficient, match[1], int(match[2]))
    choices = [*MEASURES, *(f"{kind}_0" for kind in [*BY_COEFFICIENT, "performance"])]
    raise ValueError(f"measures holds {name!r}, which is none of {listed(choices, 30)}.")
