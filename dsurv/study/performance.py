"""One coefficient's performance measures, as in Morris, White and Crowther (2019, table 6)."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Floats

PARTS = ("estimate", "bias", "std_error", "lower", "upper")  # which each fit must have stored

type Line = tuple[str, float, float, int]  # a measure, its value, its error and its replicates


def measure_names(coefficient: int) -> list[str]:
    return [f"{part}_{coefficient}" for part in PARTS]


def performance(fits: pd.DataFrame, reference: pd.DataFrame | None) -> Iterator[Line]:
    """Of one method in one scenario. The tables have the columns PARTS, by replicate."""
    error = fits["bias"].dropna().to_numpy()
    n, empirical = len(error), _sd(error)
    yield _mean("bias", error)
    yield "empirical_se", empirical, empirical / _root(2 * (n - 1)), n
    yield _mean("mse", error**2)
    if reference is not None:
        yield _relative_precision(fits["bias"], reference["bias"])
    variances = fits["std_error"].dropna().to_numpy() ** 2
    _, variance, noise, count = _mean("", variances)
    model, share = _root(variance), noise / (2 * variance or math.nan)
    yield "model_se", model, model * share, count
    ratio = model / (empirical or math.nan)
    yield (
        "model_se_error",
        100 * (ratio - 1),
        100 * ratio * math.hypot(share, 1 / _root(2 * (n - 1))),
        count,
    )
    estimate, bias, lower, upper = (
        fits[["estimate", "bias", "lower", "upper"]].dropna().to_numpy().T
    )
    truth, shift = estimate - bias, error.mean() if n else math.nan
    yield _share("coverage", (lower <= truth) & (truth <= upper))
    yield _share("bias_eliminated_coverage", (lower <= truth + shift) & (truth + shift <= upper))
    yield _share("rejection", (lower > 0) | (upper < 0))


def _relative_precision(own: pd.Series, reference: pd.Series) -> Line:
    """The percent gain, over the replicates in which both have an estimate."""
    ours, theirs = pd.concat([own, reference], axis=1).dropna().to_numpy().T
    n, name = len(ours), "relative_precision"
    if not (_sd(ours) > 0 and _sd(theirs) > 0):
        return name, math.nan, math.nan, n
    ratio, correlation = (_sd(theirs) / _sd(ours)) ** 2, np.corrcoef(ours, theirs)[0, 1]
    return name, 100 * (ratio - 1), 200 * ratio * math.sqrt(max(1 - correlation**2, 0) / (n - 1)), n


def _mean(name: str, values: Floats) -> Line:
    n = len(values)
    return name, float(values.mean()) if n else math.nan, _sd(values) / _root(n), n


def _share(name: str, is_met: Floats) -> Line:
    share = float(is_met.mean()) if (n := len(is_met)) else math.nan
    return name, share, math.sqrt(share * (1 - share)) / _root(n), n


def _sd(values: Floats) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 and np.isfinite(values).all() else math.nan


def _root(value: float) -> float:
    return math.sqrt(value) if value > 0 else math.nan
