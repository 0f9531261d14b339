"""The life table: hazard and survival by period, with no model."""

from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import as_column, check_length, check_output_size, check_same_index
from dsurv.data.episodes import censored_rows
from dsurv.data.periods import read_discrete_outcome
from dsurv.data.spells import make_spells
from dsurv.data.summaries import critical_value, effective_count, read_weights, wilson_interval
from dsurv.tables.influence import Influence

_N_COLUMNS = 11
_COLUMNS_PER_CAUSE = 9


def cause_column(name: str, cause: Any) -> str:
    """In brackets, so that a cause called "se" or "lower" takes no other column's name."""
    return f"{name}[{cause}]"


def life_table(
    y: Any,
    *,
    by: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    level: float = 0.95,
) -> pd.DataFrame:
    """Counts, hazard and survival in each period, from the first at risk to the last.

    Parameters
    ----------
    y : structured array
        In whole periods. The censored count as at risk in their last period.
    by : array-like or DataFrame, optional
        A group for each row of `y`, or several columns of them. Each gets its own table.
    sample_weight : array-like, optional
    weight_type : {"auto", "frequency", "sampling"}
        As for the estimators. Under sampling weights, errors and intervals are design-based.
    level : float
        Of the intervals: Wilson's for the hazard, and log(-log) for survival.

    Returns
    -------
    A DataFrame indexed by period, or by group and then period, with the columns `at_risk`,
    `events`, `censored`, `hazard`, `hazard_se`, `hazard_lower`, `hazard_upper`, `survival`,
    `survival_se` (Greenwood's), `survival_lower` and `survival_upper`. In a period with nobody
    at risk, the hazard is NaN and survival stays as it was.

    Where `y` has causes, those columns are for any event. Each cause k adds `events[k]`, its own
    `hazard[k]` and its cumulative `incidence[k]`, the last two with `_se`, `_lower` and `_upper`,
    as in `incidence_se[k]`.
    """
    z = critical_value(level)
    check_same_index(by=by, sample_weight=sample_weight)
    outcome = read_discrete_outcome(y)
    weight, is_sampling = read_weights(sample_weight, len(y), weight_type)
    spells = make_spells(outcome, weight, to_sweep=False)
    codes, groups = _read_groups(by, len(y), spells.rows)
    shape = (int(codes.max()) + 1, len(spells.times) + 1)
    causes = [] if outcome.causes is None else outcome.causes.tolist()
    n_columns = _N_COLUMNS + _COLUMNS_PER_CAUSE * len(causes)
    check_output_size("The life table", shape[0] * shape[1], n_columns, "Give by fewer groups.")

    def count(places: Indices, amounts: Any) -> Floats:
        totals = np.bincount(
            codes * shape[1] + places if groups else places, amounts, shape[0] * shape[1]
        )
        return np.asarray(totals, np.float64).reshape(shape)[:, 1:]

    def surviving(amounts: Any) -> Floats:
        changes = count(spells.stop - spells.event, amounts) - count(spells.first, amounts)
        return changes[:, ::-1].cumsum(axis=1)[:, ::-1]

    events = count(spells.stop, spells.weight * spells.event)
    censored = count(spells.stop, spells.weight * censored_rows(outcome, weight)[spells.rows])
    # Weights may not cancel exactly, so heads say where nobody is left.
    survivors = surviving(None)
    if sample_weight is not None:
        survivors = np.where(survivors > 0, np.maximum(surviving(spells.weight), 0), 0.0)
    at_risk = events + survivors
    counts = {"at_risk": at_risk, "events": events, "censored": censored}
    count_type = np.int64 if sample_weight is None else np.float64
    columns: dict[str, Any] = {name: values.astype(count_type) for name, values in counts.items()}
    design = Influence(spells, codes, outcome.subject, events, survivors) if is_sampling else None
    # Empty periods and certain outcomes divide by zero, to NaN or to limits that close.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        columns |= _hazard(events, spells.event, at_risk, design, z)
        columns |= _survival(events, spells.event, survivors, design, z)
        for place, cause in enumerate(causes):
            is_case = (outcome.event & (outcome.cause == place))[spells.rows]
            cases = count(spells.stop, spells.weight * is_case)
            added = {"events": cases.astype(count_type)} | _hazard(
                cases, is_case, at_risk, design, z
            )
            added |= _incidence(cases, is_case, events, survivors, columns["survival"], design, z)
            columns |= {cause_column(name, cause): values for name, values in added.items()}
    seen = (at_risk > 0).cumsum(axis=1)
    group, period = np.nonzero((seen > 0) & ((seen < seen[:, -1:]) | (at_risk > 0)))
    index = pd.Index(spells.times[period], name="period")
    if groups:
        index = pd.MultiIndex.from_arrays([*(labels[group] for labels in groups), index])
    return pd.DataFrame({name: values[group, period] for name, values in columns.items()}, index)


def _hazard(
    events: Floats, is_case: Flags, at_risk: Floats, design: Influence | None, z: float | Floats
) -> dict[str, Floats]:
    hazard, size = events / at_risk, at_risk
    if design is not None:
        size = effective_count(hazard, design.of_hazard(events, is_case), at_risk, design.squares)
        z = z * design.widening(events, is_case)
    lower, upper = wilson_interval(hazard, size, z)
    return _with_limits("hazard", hazard, np.sqrt(hazard * (1 - hazard) / size), lower, upper)


def _survival(
    events: Floats, happened: Flags, survivors: Floats, design: Influence | None, z: float | Floats
) -> dict[str, Floats]:
    """The product-limit estimate (Kaplan and Meier 1958), with Greenwood's (1926) variance."""
    logs = np.where(events > 0, -np.log1p(events / survivors), 0).cumsum(axis=1)
    if design is None:
        terms = np.where(events > 0, events / (events + survivors) / survivors, 0)
        log_se = np.sqrt(terms.cumsum(axis=1))
    else:
        log_se = np.sqrt(design.log_survival_variance) * (logs < 0)
        z = z * design.widening(events, happened, is_running=True)
    survival = np.exp(logs)
    se = np.where(np.isfinite(logs), survival * log_se, 0.0)
    return _with_limits("survival", survival, se, *np.exp(_log_log_limits(logs, log_se, z)))


def _incidence(
    cases: Floats,
    is_case: Flags,
    events: Floats,
    survivors: Floats,
    survival: Floats,
    design: Influence | None,
    z: float | Floats,
) -> dict[str, Floats]:
    """The cumulative incidence of the cause that `cases` have (Aalen and Johansen 1978)."""
    at_risk = np.where(events > 0, events + survivors, np.inf)
    before = np.column_stack([np.ones(len(survival)), survival[:, :-1]])
    incidence = (before * cases / at_risk).cumsum(axis=1)
    if design is None:
        variance = _multinomial_variance(cases, events, survivors, at_risk, before)
    else:
        variance = design.of_incidence(cases, is_case, before) * (incidence > 0)
        z = z * design.widening(cases, is_case, is_running=True)
    is_certain = (survival == 0) & ((before * (events - cases)).cumsum(axis=1) == 0)
    incidence = np.where(is_certain, 1.0, np.minimum(incidence, 1))
    se = np.where(is_certain, 0.0, np.sqrt(np.maximum(variance, 0)))
    # On 1 - F, so that a single cause mirrors the interval for survival.
    limits = _log_log_limits(np.log1p(-incidence), se / (1 - incidence), z)
    upper, lower = 0.0 - np.expm1(limits)
    return _with_limits("incidence", incidence, se, lower, upper)


def _multinomial_variance(
    cases: Floats, events: Floats, survivors: Floats, at_risk: Floats, before: Floats
) -> Floats:
    """Of the incidence, by the delta method."""
    steps = before * cases / at_risk

    def by_later_gain(terms: Floats) -> Floats:
        """The sum over s < t of terms(s) (F(t) - F(s))."""
        return (steps * _sum_before(terms)).cumsum(axis=1)

    greenwood = events / at_risk / np.where(survivors > 0, survivors, np.inf)
    # The same sum with the gain squared, built from its increments so that nothing cancels.
    squares = steps * (2 * by_later_gain(greenwood) - steps * _sum_before(greenwood))
    variance = (squares + steps * before * (1 - cases / at_risk) / at_risk).cumsum(axis=1)
    return variance - 2 * by_later_gain(steps / at_risk)


def _sum_before(terms: Floats) -> Floats:
    return np.cumulative_sum(terms[:, :-1], axis=1, include_initial=True)


def _log_log_limits(logs: Floats, log_se: Floats, z: float | Floats) -> Floats:
    """Logs of the log(-log) limits for a chance, given its log (Kalbfleisch and Prentice 1980)."""
    # At 0 and 1, the variance vanishes and the interval closes.
    spread = np.where(np.isfinite(logs) & (logs < 0), np.exp(-z * log_se / logs), 1.0)
    return np.array([logs * spread, logs / spread])


def _with_limits(name: str, *columns: Floats) -> dict[str, Floats]:
    return dict(zip([name, f"{name}_se", f"{name}_lower", f"{name}_upper"], columns, strict=True))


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
        column_codes, labels = pd.factorize(column, sort=True)
        if (missing := column_codes[rows] < 0).any():
            raise ValueError(
                f"by is missing in row {rows[missing].min()}. Give it a group, or drop that row."
            )
        codes, pairs = pd.factorize(codes * len(labels) + column_codes[rows], sort=True)
        labels = pd.Index(labels, name="group" if name in (None, "") else name)
        groups = [earlier[pairs // len(labels)] for earlier in groups]
        groups.append(labels[pairs % len(labels)])
    return codes, groups
