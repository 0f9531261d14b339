"""Each metric, prediction and data step on a million subjects with 20 periods."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

import dsurv
from bench import table, workloads
from bench.report import Row
from dsurv import metrics, tables

N_SUBJECTS = 1_000_000
N_PERIODS = 20
REPEATS = 2
# "million" has a row per subject. In "million-spells" half enter late, everyone at risk for more
# than a period has two spells, and the rows have weights.
CASES = {"million": "A row per subject", "million-spells": "Spells"}

Step = tuple[str, Callable[[], object]]


def measure(name: str) -> Iterator[Row]:
    with threadpool_limits(1):
        for label, call in steps(name):
            seconds = min(_seconds(call) for _ in range(REPEATS))
            yield Row("evaluation", {"Call": f"`{label}`", CASES[name]: table.seconds(seconds)})


def steps(name: str) -> Iterator[Step]:
    rng = np.random.default_rng(workloads.SEED)
    X, coef = rng.normal(size=(N_SUBJECTS, 3)), np.array([0.4, -0.4, 0.2])
    times = np.arange(1, N_PERIODS + 1)
    baseline = workloads.baseline_of(N_PERIODS)
    y = workloads.outcomes(X, coef, baseline, rng).y
    hazard = expit((X @ coef)[:, None] + baseline)
    spells: dict[str, Any] = {}
    weighted: dict[str, Any] = {}
    time, event = y["time"], y["event"]
    real_time, survival = time - rng.random(N_SUBJECTS), np.cumprod(1 - hazard, axis=1)
    if name == "million-spells":
        entry = rng.integers(0, time) * (rng.random(N_SUBJECTS) < 0.5)
        survival = np.cumprod(np.where(times > entry[:, None], 1 - hazard, 1), axis=1)
        middle = (entry + time) // 2
        subject, is_last = np.nonzero(np.column_stack([middle > entry, time > 0]))
        is_last = is_last == 1
        start = np.where(is_last, middle[subject], entry[subject])
        time, real_time = (
            np.where(is_last, t[subject], middle[subject]) for t in (time, real_time)
        )
        event, X, hazard = event[subject] & is_last, X[subject], hazard[subject]
        spells = {"entry": start, "subject": subject}
        weighted = {"sample_weight": rng.integers(1, 3, N_SUBJECTS)[subject]}
    y, real_y = (dsurv.make_target(t, event, **spells) for t in (time, real_time))
    yield from _metric_steps(y, real_y, X @ coef, hazard, survival, weighted)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["group"] = pd.Categorical.from_codes((X[:, 0] > 0).astype(int), ["low", "high"])
    yield from _prediction_steps(frame, y, {"spells": y} if spells else {})
    for option in ({"width": 1.0}, {"quantiles": N_PERIODS}):
        call = partial(tables.discretize, real_time, event, **option, **spells, **weighted)
        yield f"discretize({next(iter(option))}=...)", call
    yield "life_table()", partial(tables.life_table, y, **weighted)
    yield "life_table(by=...)", partial(tables.life_table, y, by=frame.group, **weighted)
    yield "to_person_period()", partial(tables.to_person_period, frame, y)
    expanded = tables.to_person_period(frame, y)
    yield "from_person_period()", partial(tables.from_person_period, expanded)


def _metric_steps(
    y: np.ndarray,
    real_y: np.ndarray,
    risk: np.ndarray,
    hazard: np.ndarray,
    survival: np.ndarray,
    weighted: dict[str, Any],
) -> Iterator[Step]:
    def step(function: Callable[..., object], *inputs: object, **options: object) -> Step:
        shown = ", ".join(f"{key}={value!r}" for key, value in options.items())
        label = f"{function.__name__}({shown})" + ", real times" * (inputs[0] is real_y)
        return label, partial(function, *inputs, **options, **weighted)

    times = np.arange(1, N_PERIODS + 1)
    for method in ("harrell", "uno"):
        yield step(metrics.concordance_index, y, risk, method=method)
        yield step(metrics.concordance_index, real_y, risk, method=method)
    yield step(metrics.concordance_index, y, risk, method="discrete")
    yield step(metrics.auc, y, risk)
    yield step(metrics.brier_score, y, survival, times)
    yield step(metrics.brier_score, real_y, survival, times - 0.5)
    yield step(metrics.integrated_brier_score, y, survival, times)
    yield step(metrics.predictive_deviance, y, hazard)
    yield step(metrics.calibration, y, hazard)
    for kind in ("quantile", "martingale", "deviance", "adjusted_deviance"):
        yield step(metrics.residuals, y, hazard, kind=kind)
    # Its time grows with the number of simulations, so two rows give the set-up and the rate.
    for count in (1, 19):
        yield step(
            metrics.residual_envelope, y, hazard, kind="adjusted_deviance", n_simulations=count
        )


def _prediction_steps(frame: pd.DataFrame, y: np.ndarray, along: dict[str, Any]) -> Iterator[Step]:
    formulas = {"": None, ", with s() and tv()": "s(a) + tv(b) + c + group"}
    for note, formula in formulas.items():
        model = dsurv.HazardRegression(formula=formula).fit(frame[:20_000], y[:20_000])
        yield f"predict_hazard(){note}", partial(model.predict_hazard, frame)
        yield f"predict_survival(){note}", partial(model.predict_survival, frame, **along)
        if formula is None:
            yield "predict()", partial(model.predict, frame)
            yield "predict_hazard_interval()", partial(model.predict_hazard_interval, frame)
            yield (
                "predict_survival(given=...)",
                partial(model.predict_survival, frame, given=5, **along),
            )
            for name in ("event_probability", "median", "restricted_mean"):
                yield (
                    f"predict_{name}()",
                    partial(getattr(model, f"predict_{name}"), frame, **along),
                )


def _seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start
