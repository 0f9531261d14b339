from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
from harness import JOB, SETTINGS, answer, load, measure, time_value
from survival import _survival as core
from survival.r import aareg
from survival.regression import aareg_fit

X, time, event = np.ascontiguousarray(load("X")), load("time"), load("event").astype(np.int32)
VERSION = version("survival")


def _aalen(call: Callable[[], Any], until: float) -> None:
    fit, cost = measure(call)
    coef = np.array(fit.coefficient)[np.array(fit.times) <= until].sum(axis=0)
    answer(coef=coef, version=VERSION, **cost)


def formula(until: float) -> None:
    data = {f"x{j}": column for j, column in enumerate(X.T.copy())}
    model = f"Surv(time, event) ~ {' + '.join(data)}"
    data |= {"time": time, "event": event}
    _aalen(lambda: aareg(model, data), until)


def arrays(until: float) -> None:
    _aalen(lambda: aareg_fit(time, event, X), until)


def _concordance(y: Any, risk: np.ndarray, weight: str = "n") -> float:
    x = core.CovariateMatrix(risk, len(risk), 1)
    return core.concordancefit(y, x, timewt=weight, reverse=True, std_err=False).concordance[0]


def concordance(method: str) -> None:
    y, risk = core.SurvivalData(time, event), load("risk")
    weight = {"harrell": "n", "uno": "n/G2"}[method]
    time_value(lambda: _concordance(y, risk, weight), version=VERSION)


def auc() -> None:
    """The incident AUC is the concordance within a period's risk set."""
    risk, times = load("risk"), load("times")

    def in_period(period: float) -> float:
        at_risk = (time > period) | ((time == period) & (event == 1))
        is_case = (time[at_risk] == period).astype(np.int32)
        return _concordance(core.SurvivalData(2.0 - is_case, is_case), risk[at_risk])

    time_value(lambda: list(map(in_period, times)), version=VERSION)


def brier() -> None:
    times, incidence = load("times"), np.ascontiguousarray(1 - load("survival").T)
    time_value(
        lambda: core.brier(time, event, times, incidence), lambda fit: fit.brier, version=VERSION
    )


def life_table() -> None:
    time_value(lambda: core.survfitkm(time, event), lambda fit: fit.surv, version=VERSION)


globals()[JOB](**SETTINGS)
