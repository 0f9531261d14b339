"""Draws from discrete-time hazard models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from dsurv._core.arrays import Flags, Floats, Indices, Matrix
from dsurv.data.checks import (
    Seed,
    as_finite,
    check_count,
    check_length,
    check_number,
    first_row,
    make_generator,
)
from dsurv.data.covariates import column_names, has_only_numbers, read_covariates
from dsurv.data.links import get_link
from dsurv.data.outcome import Target, label_codes, make_target, read_labels
from dsurv.data.spells import MAX_PERIODS, whole_periods


@dataclass(frozen=True)
class Draw:
    """Simulated data, with the truth behind it.

    Attributes
    ----------
    X, y : a row per subject, or per subject and period if the covariates vary
    coef : (p,), or (periods, p) if the effects vary
    baseline : (periods,), for the periods 1, 2, ...
    link : str
    censoring : (periods,), the chance of being censored after surviving each
    names : of the coefficients, where X is a DataFrame
    frailty, cluster : each row's random intercept and its cluster, or None
    """

    X: Any
    y: Target
    coef: Floats
    baseline: Floats
    link: str
    censoring: Floats
    names: list[Any] | None = None
    frailty: Floats | None = None
    cluster: Indices | None = None


def discrete_hazard(
    X: Any,
    coef: Any,
    baseline: Any,
    *,
    link: str = "logit",
    censoring: Any = 0.0,
    censored_share: float | None = None,
    entry: Any = 0,
    frailty_sd: float = 0.0,
    cluster: Any = None,
    random_state: Seed = None,
) -> Draw:
    """Draw an outcome for each subject, whose hazard has the predictor baseline[t] + x'coef.

    Parameters
    ----------
    X : array or DataFrame, (n, p); or (n, periods, p) for covariates that vary with time
        A factor has a coefficient for each level but its first.
    coef : (p,), or (periods, p) for effects that vary with time
    baseline : (periods,)
        Whoever survives the last period is censored there.
    censoring : float or (periods,)
        The chance of being censored after each period survived.
    censored_share : float, optional
        Sets one such chance, so that this share of the subjects is expected to end censored.
    entry : int or (n,)
        The subject is first at risk in the period after it.
    frailty_sd : float
        Of a normal intercept for each `cluster`, by default for each subject.
    """
    levels, escape = as_finite("baseline", baseline), get_link(link).escape
    q = check_count("The number of periods in baseline", len(levels), 1, MAX_PERIODS)
    values, names = _numbers(X, q)
    n, p, generator = len(values), values.shape[-1], make_generator(random_state)
    effects = by_time("coef", coef, (q, p))
    entered = _entries(entry, n, q)
    codes = frailty = None
    if cluster is not None:
        codes = label_codes(read_labels("cluster", cluster))
        check_length("cluster", codes, "X", n)
    if check_number("frailty_sd", frailty_sd):
        codes = np.arange(n) if codes is None else codes
        frailty = frailty_sd * generator.standard_normal(codes.max() + 1)[codes]
    varies = values.ndim == 3 or np.ndim(coef) == 2
    offset = (np.zeros(n) if varies else values @ effects[0]) + (
        0.0 if frailty is None else frailty
    )

    # The event comes when the chance of getting this far falls below a uniform draw.
    time, rows, spare = np.full(n, q + 1), np.arange(n), 1 / (1 - generator.random(n))
    last_entry = entered.max(initial=0)
    for t, level in enumerate(levels):
        predictor = offset + level
        if varies:
            predictor += (values[rows, t] if values.ndim == 3 else values[rows]) @ effects[t]
        spare *= escape(
            predictor if t >= last_entry else np.where(entered[rows] <= t, predictor, -np.inf)
        )
        time[rows.compress(fails := spare < 1)] = t + 1
        rows, offset, spare = (own.compress(~fails) for own in (rows, offset, spare))

    time, event, chances = censor(time, entered, q, censoring, censored_share, generator)
    truth = (
        (effects if np.ndim(coef) == 2 else effects[0]).copy(),
        levels.copy(),
        link,
        chances,
        names,
    )
    if values.ndim == 2:
        y = make_target(time, event, entry=entered if last_entry else 0)
        return Draw(values if names is None else X, y, *truth, frailty, codes)
    subject, start = np.nonzero((entered[:, None] <= np.arange(q)) & (np.arange(q) < time[:, None]))
    y = make_target(
        start + 1, event[subject] & (start + 1 == time[subject]), entry=start, subject=subject
    )
    by_row: list[Any] = [None if own is None else own[subject] for own in (frailty, codes)]
    return Draw(values[subject, start], y, *truth, *by_row)


def censor(
    time: Indices,
    entered: Indices,
    q: int,
    censoring: Any,
    share: float | None,
    generator: np.random.Generator,
) -> tuple[Indices, Flags, Floats]:
    """From event periods, q + 1 for none, to what is seen; also the chances of censoring."""
    chances = by_time("censoring", censoring, (q,))
    if not 0 <= chances.min() <= chances.max() <= 1:
        raise ValueError("censoring must hold chances from 0 to 1.")
    if share is not None:
        if chances.any():
            raise ValueError("censoring and censored_share each set the other. Give one.")
        waits = np.bincount((time - entered - 1)[time <= q], minlength=1) / len(time)
        chances = np.full(q, _chance_for_share(waits, check_number("censored_share", share, 0, 1)))
    last = np.full(len(time), q)
    if chances.any():
        spent = np.append(0, np.cumsum(-np.log(np.maximum(1 - chances, 1e-300))))
        lost = np.searchsorted(
            spent, spent[entered] + generator.standard_exponential(len(time)), "right"
        )
        last = np.minimum(lost, q)
    return np.minimum(time, last), time <= last, chances.copy()


def _chance_for_share(waits: Floats, share: float) -> float:
    """waits[k] is the share of subjects who survive k periods and then have the event."""

    def excess(chance: float) -> float:
        return 1 - waits @ (1 - chance) ** np.arange(len(waits)) - share

    if excess(0) >= 0 or excess(1) <= 0:  # out of reach, so as near as can be
        return 0.0 if excess(0) >= 0 else 1.0
    return float(brentq(excess, 0, 1))


def by_time(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    """Values that are given once, or else for each time along the first axis."""
    try:
        given = np.shape(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length.") from error
    if given not in (shape, shape[1:]):
        raise ValueError(f"{name} must have the shape {shape[1:]} or {shape}, not {given}.")
    return np.broadcast_to(as_finite(name, np.ravel(values)).reshape(given), shape)


def _entries(entry: Any, n: int, q: int) -> Indices:
    periods = whole_periods("entry", by_time("entry", entry, (n,)))
    if (outside := (periods < 0) | (periods >= q)).any():
        row = first_row(outside)
        raise ValueError(f"entry must be from 0 to {q - 1}, but row {row} is {periods[row]:g}.")
    return periods.astype(np.intp)


def _numbers(X: Any, q: int) -> tuple[Matrix, list[Any] | None]:
    if column_names(X) is not None and not has_only_numbers(X):
        from dsurv.terms.columns import code_factors, read_columns

        return code_factors(read_columns(X, list(X.columns))[0], len(X))
    if np.ndim(X) != 3:
        return read_covariates(X)
    n, periods, p = np.shape(X)
    if periods != q:
        raise ValueError(f"X covers {periods} periods, but baseline has {q}.")
    return read_covariates(np.reshape(X, (n * q, p))).values.reshape(n, q, p), None
