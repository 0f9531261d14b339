"""The life table: hazard and survival by period, with no model."""

from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.arrays import Floats, Indices
from dsurv.data.checks import (
    as_column,
    check_length,
    check_output_size,
    check_same_index,
    check_weights,
)
from dsurv.data.episodes import censored_rows
from dsurv.data.periods import read_discrete_outcome
from dsurv.data.spells import make_spells
from dsurv.data.summaries import critical_value, wilson_interval

_N_COLUMNS = 11


def life_table(
    y: Any, *, by: Any = None, sample_weight: Any = None, level: float = 0.95
) -> pd.DataFrame:
    """Counts, hazard and survival in each period, from the first at risk to the last.

    Parameters
    ----------
    y : structured array
        In whole periods. The censored count as at risk in their last period.
    by : array-like or DataFrame, optional
        A group for each row of `y`, or several columns of them. Each gets its own table.
    sample_weight : array-like, optional
        Frequencies.
    level : float
        Of the intervals: Wilson's for the hazard, and log(-log) for survival.

    Returns
    -------
    A DataFrame indexed by period, or by group and then period, with the columns `at_risk`,
    `events`, `censored`, `hazard`, `hazard_se`, `hazard_lower`, `hazard_upper`, `survival`,
    `survival_se` (Greenwood's), `survival_lower` and `survival_upper`. In a period with nobody
    at risk, the hazard is NaN and survival stays as it was.
    """
    z = critical_value(level)
    check_same_index(by=by, sample_weight=sample_weight)
    outcome = read_discrete_outcome(y)
    weight = check_weights(sample_weight, len(y))
    spells = make_spells(outcome, weight)
    codes, groups = _read_groups(by, len(y), spells.rows)
    shape = (int(codes.max()) + 1, len(spells.times) + 1)
    check_output_size("The life table", shape[0] * shape[1], _N_COLUMNS, "Give by fewer groups.")

    def count(places: Indices, amounts: Any) -> Floats:
        totals = np.bincount(codes * shape[1] + places, amounts, shape[0] * shape[1])
        return np.asarray(totals, np.float64).reshape(shape)[:, 1:]

    def surviving(amounts: Any) -> Floats:
        changes = count(spells.stop - spells.event, amounts) - count(spells.first, amounts)
        return changes[:, ::-1].cumsum(axis=1)[:, ::-1]

    events = count(spells.stop, spells.weight * spells.event)
    censored = count(spells.stop, spells.weight * censored_rows(outcome, weight)[spells.rows])
    # Weights may not cancel exactly, so heads say where nobody is left.
    survivors = np.where(surviving(None) > 0, np.maximum(surviving(spells.weight), 0), 0.0)
    at_risk = events + survivors
    counts = {"at_risk": at_risk, "events": events, "censored": censored}
    if sample_weight is None:
        counts = {name: values.astype(np.int64) for name, values in counts.items()}
    columns = counts | _estimates(events, survivors, z)
    seen = (at_risk > 0).cumsum(axis=1)
    group, period = np.nonzero((seen > 0) & ((seen < seen[:, -1:]) | (at_risk > 0)))
    index = pd.Index(spells.times[period], name="period")
    if groups:
        index = pd.MultiIndex.from_arrays([*(labels[group] for labels in groups), index])
    return pd.DataFrame({name: values[group, period] for name, values in columns.items()}, index)


def _estimates(events: Floats, survivors: Floats, z: float) -> dict[str, Floats]:
    at_risk = events + survivors
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        hazard = events / at_risk
        log_survival = np.where(events > 0, -np.log1p(events / survivors), 0).cumsum(axis=1)
        log_se = np.sqrt(np.where(events > 0, hazard / survivors, 0).cumsum(axis=1))
        survival = np.exp(log_survival)
        # At 0 and 1, Greenwood's variance vanishes and the interval closes.
        is_inside = np.isfinite(log_survival) & (log_survival < 0)
        spread = np.where(is_inside, np.exp(-z * log_se / log_survival), 1.0)
        hazard_lower, hazard_upper = wilson_interval(hazard, at_risk, z)
        return {
            "hazard": hazard,
            "hazard_se": np.sqrt(hazard * (1 - hazard) / at_risk),
            "hazard_lower": hazard_lower,
            "hazard_upper": hazard_upper,
            "survival": survival,
            "survival_se": np.where(is_inside, survival * log_se, 0.0),
            "survival_lower": np.exp(log_survival * spread),
            "survival_upper": np.exp(log_survival / spread),
        }


def _read_groups(by: Any, n: int, rows: Indices) -> tuple[Indices, list[pd.Index]]:
    """Codes for `rows` in the groups' sorted order, and each column's label for each code."""
    if isinstance(by, str):
        raise TypeError(f"by must hold a group for each row of y, as in by=df[{by!r}].")
    names = list(by.columns) if hasattr(by, "columns") else None
    columns = [] if by is None else [by] if names is None else [by[name] for name in names]
    codes, groups = np.zeros(len(rows), np.intp), list[pd.Index]()
    for column in columns:
        name = getattr(column, "name", None)
        if not isinstance(column, pd.Series | pd.Categorical | pd.Index):
            # Through objects, as NumPy would turn a missing label among text into "nan".
            is_list = isinstance(column, list | tuple)
            column = as_column("by", np.array(column, dtype=object) if is_list else column)
            column = pd.Series(column).infer_objects()
        check_length("by", column, "y", n)
        own, labels = pd.factorize(column, sort=True)
        if (missing := own[rows] < 0).any():
            raise ValueError(
                f"by is missing in row {rows[missing].min()}. Give it a group, or drop that row."
            )
        codes, pairs = pd.factorize(codes * len(labels) + own[rows], sort=True)
        labels = pd.Index(labels, name="group" if name in (None, "") else name)
        groups = [earlier[pairs // len(labels)] for earlier in groups]
        groups.append(labels[pairs % len(labels)])
    return codes, groups
