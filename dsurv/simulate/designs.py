"""Whole designs from a few plain values, as a study's scenarios give them."""

from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import (
    Seed,
    as_finite,
    check_choice,
    check_count,
    check_number,
    check_output_size,
    listed,
    make_generator,
)
from dsurv.data.spells import MAX_PERIODS
from dsurv.simulate import columns
from dsurv.simulate.arguments import read_baseline
from dsurv.simulate.discrete import Draw, discrete_hazard
lazy from dsurv.terms.columns import check_text_is_factor, read_columns

_BERE_EFFECTS = (5.0, 6.0, -3.5, -3.5, -4.0)


def design(
    n: int,
    coef: Any,
    *,
    p: int | None = None,
    covariates: Any = "normal",
    data: Any = None,
    correlation: float = 0.0,
    structure: str = "equal",
    prevalence: float = 0.5,
    n_levels: int = 3,
    change: float = 0.0,
    baseline: Any = -2.0,
    n_periods: int | None = None,
    link: str = "logit",
    censoring: Any = 0.0,
    censored_share: float | None = None,
    late_entry: float = 0.0,
    frailty_sd: float = 0.0,
    frailty_at: str = "entry",
    cluster_size: int = 1,
    cluster_column: str | None = None,
    recurrent: bool = False,
    n_causes: int | None = None,
    random_state: Seed = None,
) -> Draw:
    """Draw covariates and a discrete-time outcome for `n` subjects.

    Parameters
    ----------
    coef : list, or a list for each period, or for each cause of competing risks
        The first effects; the rest are zero.
    p : int, optional
        The number of covariates, by default one for each of `coef` or of `covariates`.
    covariates, correlation, structure, prevalence, n_levels
        As in `simulate.covariates`, where the first is called `kind`.
    data : array or DataFrame, optional
        Resample its rows, in place of `p` and the arguments that follow it above.
    change : float
        The chance that a subject's covariates are drawn afresh before each later period.
    baseline : float or list
        One level for `n_periods` periods, 10 by default, or a level for each period. For
        competing risks, a list of either kind for each cause, as in [[-2], [-3]] with `n_causes=2`.
    late_entry : float
        The share of subjects who enter late, at a period drawn evenly from the second on.
    frailty_sd, cluster_size : float, int
        A normal intercept, shared by this many neighbouring subjects.
    link, censoring, censored_share, frailty_at, cluster_column, recurrent, n_causes
        As in `discrete_hazard`.
    """
    if data is not None:
        is_default = {
            "p": p is None,
            "covariates": np.array_equal(covariates, "normal"),
            "correlation": np.array_equal(correlation, 0),
            "structure": np.array_equal(structure, "equal"),
            "prevalence": np.array_equal(prevalence, 0.5),
            "n_levels": np.array_equal(n_levels, 3),
        }
        if unused := [name for name in is_default if not is_default[name]]:
            raise ValueError(f"data gives the covariates, so leave out {listed(unused)}.")
    generator = make_generator(random_state)
    levels = _levels(baseline, n_periods, n_causes)
    effects, q = np.atleast_1d(np.array(coef, dtype=object)), levels.shape[-1]
    if p is None:
        p = len(covariates) if isinstance(covariates, list | tuple) else effects.shape[-1]

    if hasattr(data, "columns"):
        data = _with_declared_levels(data)
    rows = partial(columns.resample, data, random_state=generator)
    if data is None:
        rows = partial(
            columns.covariates,
            p=p,
            kind=covariates,
            correlation=correlation,
            structure=structure,
            prevalence=prevalence,
            n_levels=n_levels,
            random_state=generator,
        )
    X = rows(n)
    factors = [kind for kind in getattr(X, "dtypes", []) if kind == "category"]
    width = X.shape[1] + sum(len(factor.categories) - 2 for factor in factors)
    if effects.shape[-1] > width:
        raise ValueError(
            f"coef has {effects.shape[-1]} effects, but there are only {width} columns."
        )
    padded = np.zeros((*effects.shape[:-1], width))
    padded[..., : effects.shape[-1]] = as_finite("coef", effects.ravel()).reshape(effects.shape)
    if check_number("change", change, 0, 1):
        if factors:
            raise ValueError("change needs covariates that are numbers, not factors.")
        check_output_size("X", n * q, width, "Draw fewer rows or periods.")
        is_new = (generator.random((n, q)) < change) | (np.arange(q) == 0)
        fresh = rows(int(is_new.sum()))
        fresh = np.asarray(fresh.toarray() if hasattr(fresh, "toarray") else fresh, np.float64)
        X = fresh[is_new.cumsum().reshape(n, q) - 1]
    entry: Any = 0
    if check_number("late_entry", late_entry, 0, 1) and q > 1:
        entry = generator.integers(1, q, n) * (generator.random(n) < late_entry)
    check_count("cluster_size", cluster_size, 1, 2**62)
    return discrete_hazard(
        X,
        padded,
        levels,
        link=link,
        censoring=censoring,
        censored_share=censored_share,
        entry=entry,
        frailty_sd=frailty_sd,
        frailty_at=frailty_at,
        cluster=np.arange(n) // cluster_size if cluster_size > 1 else None,
        cluster_column=cluster_column,
        recurrent=recurrent,
        n_causes=n_causes,
        random_state=generator,
    )


def _levels(baseline: Any, n_periods: int | None, n_causes: int | None) -> Floats:
    is_number = not np.iterable(baseline) or isinstance(baseline, str)
    levels = read_baseline([baseline] if is_number else baseline, n_causes)
    if is_number or levels.shape[1:] == (1,):
        count = check_count("n_periods", 10 if n_periods is None else n_periods, 1, MAX_PERIODS)
        return levels.repeat(count, axis=-1)
    if n_periods not in (None, levels.shape[-1]):
        raise ValueError(
            f"n_periods is {n_periods!r}, but baseline has {levels.shape[-1]} periods."
        )
    return levels


def _with_declared_levels(data: Any) -> Any:
    """Text as factors, so that a level keeps its coefficient in a resample that lacks it."""
    read, texts = read_columns(data, list(data.columns))
    for name in texts:
        check_text_is_factor(name, read[name], len(data))
    return pd.DataFrame(read, index=range(len(data)))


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
    is_binary = check_choice("covariates", covariates, ["binary", "continuous"]) == "binary"
    lag = np.maximum(np.arange(check_count("n_periods", n_periods, 1, MAX_PERIODS)) - 1.0, 0)
    gamma_density = lag**4 * np.exp(-lag) / 24  # at t - 2, with shape 5 and scale 1
    return design(
        n,
        _BERE_EFFECTS,
        p=check_count("p", p, len(_BERE_EFFECTS), 10**9),
        covariates="binary" if is_binary else "uniform",
        baseline=2 * gamma_density - 2.3,
        censoring=0.05,
        random_state=random_state,
    )
