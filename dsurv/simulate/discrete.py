"""Draws from discrete-time hazard models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.arrays import Floats, Matrix
from dsurv.data.checks import (
    MAX_OUTPUT,
    Seed,
    as_finite,
    check_choice,
    check_count,
    check_length,
    check_number,
    check_output_size,
    make_generator,
)
from dsurv.data.covariates import read_covariates
from dsurv.data.links import get_link
from dsurv.data.outcome import Target, make_target
from dsurv.data.spells import MAX_PERIODS

_BERE_EFFECTS = (5.0, 6.0, -3.5, -3.5, -4.0)


@dataclass(frozen=True)
class Draw:
    """Simulated data, with the coefficients and the baseline (periods 1, 2, ...) behind it."""

    X: Matrix
    y: Target
    coef: Floats
    baseline: Floats


def discrete_hazard(
    X: Any,
    coef: Any,
    baseline: Any,
    *,
    link: str = "logit",
    censoring: float = 0.0,
    random_state: Seed = None,
) -> Draw:
    """Draw an outcome for each row of X, whose hazard has the predictor baseline[t] + x'coef.

    After each period survived, a subject is censored with probability `censoring`. Whoever
    survives the last period is censored there.
    """
    values, effects = read_covariates(X).values, as_finite("coef", coef)
    levels, hazard = as_finite("baseline", baseline), get_link(link).hazard
    check_length("coef", effects, "a row of X", values.shape[1])
    check_count("The number of periods in baseline", len(levels), 1, MAX_PERIODS)
    check_number("censoring", censoring, 0, 1)
    generator, offset = make_generator(random_state), values @ effects
    time, event = np.zeros(len(values)), np.zeros(len(values), dtype=bool)
    at_risk = np.arange(len(values))
    for period, level in enumerate(levels, start=1):
        time[at_risk] = period
        event[at_risk] = generator.random(len(at_risk)) < hazard(level + offset[at_risk])
        at_risk = at_risk[~event[at_risk] & (generator.random(len(at_risk)) >= censoring)]
    return Draw(values, make_target(time, event), effects, levels)


def bere_design(
    n: int = 100,
    p: int = 20,
    *,
    covariates: str = "binary",
    n_periods: int = 10,
    random_state: Seed = None,
) -> Draw:
    """Draw the simulation design of Bere et al.: five strong effects among `p` covariates.

    `covariates` is "binary" (Bernoulli, 1/2) or "continuous" (uniform on [0, 1]). The paper
    does not give its number of periods; 10 is assumed, as it gives errors of the printed size.
    """
    check_count("n", n, 1, MAX_OUTPUT)
    check_count("p", p, len(_BERE_EFFECTS), MAX_OUTPUT)
    check_output_size("X", n, p, "Draw fewer rows or columns.")
    check_count("n_periods", n_periods, 1, MAX_PERIODS)
    check_choice("covariates", covariates, ["binary", "continuous"])
    generator = make_generator(random_state)
    X = generator.random((n, p))
    if covariates == "binary":
        X = (X < 0.5).astype(np.float64)
    coef = np.zeros(p)
    coef[: len(_BERE_EFFECTS)] = _BERE_EFFECTS
    lag = np.maximum(np.arange(1.0, n_periods + 1) - 2, 0)
    gamma_density = lag**4 * np.exp(-lag) / 24  # shape 5, scale 1
    return discrete_hazard(X, coef, 2 * gamma_density - 2.3, censoring=0.05, random_state=generator)
