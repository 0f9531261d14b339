"""Reads the covariates, effects and baselines that the generators are given."""

from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices, Matrix
from dsurv.data.checks import as_finite, check_count, first_row
from dsurv.data.covariates import (
    MAX_MAGNITUDE,
    column_names,
    dense,
    has_only_numbers,
    read_covariates,
)
from dsurv.data.outcome import MAX_CAUSES
from dsurv.data.spells import whole_periods
lazy from dsurv.terms.columns import read_columns
lazy from dsurv.terms.formula import code_factors


def read_baseline(baseline: Any, n_causes: int | None) -> Floats:
    """(periods,), or (causes, periods) for competing risks."""
    shape = _shape("baseline", baseline)
    # A lone column holds periods, unless n_causes says otherwise.
    has_rows = len(shape) == 2 and (shape[1] != 1 or n_causes is not None)
    if not has_rows:
        levels = as_finite("baseline", baseline)
        if n_causes is None:
            return levels
        return np.tile(levels, (check_count("n_causes", n_causes, 1, MAX_CAUSES), 1))
    if n_causes not in (None, shape[0]):
        raise ValueError(f"n_causes is {n_causes!r}, but baseline has rows for {shape[0]}.")
    check_count("The number of causes, the rows of baseline,", shape[0], 1, MAX_CAUSES)
    return as_finite("baseline", np.ravel(baseline)).reshape(shape)


def read_effects(coef: Any, levels: Floats, p: int) -> Floats:
    if levels.ndim == 1:
        effects = by_time("coef", coef, (len(levels), p))
        return effects if np.ndim(coef) == 2 else effects[0]
    if (given := _shape("coef", coef)) != (shape := (len(levels), p)):
        raise ValueError(f"coef must have a row for each cause, of shape {shape}, not {given}.")
    return by_time("coef", coef, shape)


def by_time(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    """Values that are given once, or else for each time along the first axis."""
    given = _shape(name, values)
    if given not in (shape, shape[1:]):
        raise ValueError(f"{name} must have the shape {shape[1:]} or {shape}, not {given}.")
    flat = as_finite(name, np.ravel(values))
    if (is_huge := np.abs(flat) > MAX_MAGNITUDE).any():
        raise ValueError(
            f"{name} holds {flat[first_row(is_huge)]:g}, past the limit of {MAX_MAGNITUDE:g}."
        )
    return np.broadcast_to(flat.reshape(given), shape)


def _shape(name: str, values: Any) -> tuple[int, ...]:
    try:
        return np.shape(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length.") from error


def read_entries(entry: Any, n: int, q: int) -> Indices:
    periods = whole_periods("entry", by_time("entry", entry, (n,)))
    if (outside := (periods < 0) | (periods >= q)).any():
        row = first_row(outside)
        raise ValueError(f"entry must be from 0 to {q - 1}, but row {row} is {periods[row]:g}.")
    return periods.astype(np.intp)


def read_values(X: Any, q: int) -> tuple[Matrix, list[Any] | None]:
    """X as numbers, (n, p) or (n, q, p), and its columns' names if it has any."""
    if column_names(X) is not None and not has_only_numbers(X):
        columns, _ = read_columns(X, list(X.columns))
        return code_factors(columns, len(X))
    if np.ndim(X) != 3:
        values, names = read_covariates(X)
        return dense(values), names
    n, periods, p = np.shape(X)
    if periods != q:
        raise ValueError(f"X covers {periods} periods, but baseline has {q}.")
    return dense(read_covariates(np.reshape(X, (n * q, p))).values).reshape(n, q, p), None
