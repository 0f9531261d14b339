"""Spells to a row per subject and period, and back."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import (
    as_finite,
    check_flag,
    check_length,
    check_output_size,
    first_row,
    listed,
    plain,
)
from dsurv.data.covariates import as_frame, column_names
from dsurv.data.outcome import (
    Target,
    label_codes,
    make_target,
    read_events,
    read_labels,
    subject_order,
)
from dsurv.data.periods import read_discrete_outcome
from dsurv.data.polars_columns import from_polars
from dsurv.data.spells import whole_periods


def to_person_period(
    X: Any,
    y: Any,
    *,
    subject: Hashable = "subject",
    period: Hashable = "period",
    event: Hashable = "event",
    cause: Hashable = "cause",
) -> pd.DataFrame:
    """A row for each period of each spell, for other software; dsurv's models never need it.

    The first three columns have the names given by `subject`, `period` and `event` (0 or 1).
    Where `y` has causes, a fourth, `cause`, is categorical and is missing in rows with no event.
    X's columns follow with their names and types; `X` may be None. Where `y` has no subject,
    the row's position stands for it. To carry weights along, make them a column of `X`.
    """
    outcome = read_discrete_outcome(y)
    frame = pd.DataFrame(index=range(len(y))) if X is None else _as_frame("X", X)
    check_length("X", frame, "y", len(y))
    keys = _keys(subject, period, event, None if outcome.causes is None else cause)
    for role, name in keys.items():
        if name in frame.columns:
            raise ValueError(
                f"X already has a column {name!r}. Drop it, or give the table's own another "
                f"name, as in {role}='_{role}'."
            )
    check_output_size(
        "The person-period table",
        int((outcome.time - outcome.entry).sum()),
        frame.shape[1] + len(keys),
        "dsurv's models take the spells as they are; for other uses, expand them in batches.",
    )
    lengths = (outcome.time - outcome.entry).astype(np.intp)
    rows, ends = np.repeat(np.arange(len(y)), lengths), lengths.cumsum()
    periods = np.repeat(outcome.time.astype(np.int64) - ends, lengths)
    periods += np.arange(1, len(rows) + 1)
    events = np.zeros(len(rows), np.int8)
    events[ends - 1] = outcome.event
    labels = rows if outcome.subject is None else pd.Series(y["subject"]).array.take(rows)
    columns = {subject: labels, period: periods, event: events}
    if "cause" in keys:
        codes = np.full(len(rows), -1, np.int8)
        codes[ends - 1] = np.where(outcome.event, np.asarray(outcome.cause), -1)
        columns[cause] = pd.Categorical.from_codes(codes, pd.Index(outcome.causes))
    return pd.concat([pd.DataFrame(columns, copy=False), _take(frame, rows)], axis=1)


def from_person_period(
    table: Any,
    *,
    subject: Hashable = "subject",
    period: Hashable = "period",
    event: Hashable = "event",
    cause: Hashable = None,
    allow_gaps: bool = False,
    allow_recurrence: bool = False,
) -> tuple[pd.DataFrame, Target]:
    """Merge a subject's adjoining periods with equal covariates into spells.

    Parameters
    ----------
    table : DataFrame
        A row per subject and period, in any order. All other columns are covariates.
    subject, period, event
        The names of those columns. Periods count from 1; a later start is delayed entry.
    cause : optional
        The name of the column that says which event it was. By default that is "cause", if it
        has a value in just the rows with an event, as from `to_person_period`.
    allow_gaps : bool
        Take a subject's missing periods as time not at risk, and not as an error.
    allow_recurrence : bool
        Take periods after a subject's event as time at risk of another, and not as an error.

    Returns
    -------
    `X` and `y`, sorted by subject in order of first appearance and then in time.
    """
    allow_gaps = check_flag("allow_gaps", allow_gaps)
    allow_recurrence = check_flag("allow_recurrence", allow_recurrence)
    frame = _as_frame("table", table)
    keys = _keys(subject, period, event, cause)
    for role, name in keys.items():
        if name not in frame.columns:
            raise ValueError(
                f"table has no column {name!r}. Say which holds the {role}, as in {role}=..., "
                f"among {listed(frame.columns, 10)}."
            )
    periods = _read_periods(frame[period])
    events = make_target(periods, read_events(frame[event], event))["event"]
    if cause is None and "cause" not in keys.values() and _has_cause_column(frame, events):
        cause = keys["cause"] = "cause"
    causes = None
    if cause is not None:
        causes = make_target(periods, events, cause=frame[cause].to_numpy())["cause"]
    codes = _subject_codes(frame[subject])
    order = subject_order(codes, periods)
    in_order = slice(None) if (order[1:] > order[:-1]).all() else order
    periods, events, codes = periods[in_order], events[in_order], codes[in_order]
    same, steps = codes[1:] == codes[:-1], np.diff(periods)

    def refuse(offending: Flags, fault: str, advice: str) -> None:
        if offending.any():
            at = first_row(offending)
            raise ValueError(
                f"Subject {plain(frame[subject].iloc[order[at]])!r} {fault}: row {order[at]} of "
                f"table is period {periods[at]:g}, and row {order[at + 1]} is period "
                f"{periods[at + 1]:g}. {advice}"
            )

    refuse(same & (steps == 0), "has a period twice", "Keep one row for each period.")
    if not allow_gaps:
        advice = "Add the missing rows, or pass allow_gaps=True if it was not at risk then."
        refuse(same & (steps > 1), "skips a period", advice)
    if not allow_recurrence:
        advice = "Mark the event in the last row only, or pass allow_recurrence=True."
        refuse(same & events[:-1], "goes on after its event", advice)
    covariates = frame.drop(columns=list(keys.values()))
    continues = same & (steps == 1) & ~events[:-1]
    for _, column in covariates.items():
        values = _comparable(column)[in_order]
        continues &= values[1:] == values[:-1]
    first = np.flatnonzero(np.append(True, ~continues))
    last = np.append(first[1:], len(order)) - 1
    labels = frame[subject].iloc[order[first]]
    y = make_target(
        periods[last],
        events[last],
        entry=periods[first] - 1,
        subject=labels,
        cause=None if causes is None else causes[order[last]],
    )
    return _take(covariates, order[first]), y


def _has_cause_column(frame: pd.DataFrame, events: Flags) -> bool:
    """Taken for a covariate, such a column would give the outcome away."""
    return "cause" in frame.columns and np.array_equal(frame["cause"].notna(), events)


def _keys(
    subject: Hashable, period: Hashable, event: Hashable, cause: Hashable
) -> dict[str, Hashable]:
    keys = {"subject": subject, "period": period, "event": event}
    if cause is not None:
        keys["cause"] = cause
    for role, name in keys.items():
        if not pd.api.types.is_hashable(name):
            raise TypeError(f"{role} must be the name of a column, not a {type(name).__name__}.")
    if len({subject, period, event}) < 3:
        raise ValueError(
            f"subject, period and event need three different names, not {listed(keys.values())}."
        )
    if len(set(keys.values())) < len(keys):
        raise ValueError(f"cause needs a column of its own, but {cause!r} is already taken.")
    return keys


def _as_frame(name: str, table: Any) -> pd.DataFrame:
    table = table.to_frame() if isinstance(table, pd.Series) else as_frame(table)
    if isinstance(table, pd.DataFrame):
        column_names(table, name)  # refuses repeated ones
        return table
    if hasattr(table, "columns"):
        return pd.DataFrame({column: from_polars(table[column]) for column in table.columns})
    if hasattr(table, "toarray"):
        check_output_size(f"{name}, made dense,", table.shape[0], table.shape[-1], "Use batches.")
        table = table.toarray()
    values = np.asanyarray(table)
    if values.ndim != 2:
        raise ValueError(f"{name} must be a DataFrame or a matrix, but has shape {values.shape}.")
    return pd.DataFrame(values, columns=[f"x{j}" for j in range(values.shape[1])])


def _take(frame: pd.DataFrame, rows: Indices) -> pd.DataFrame:
    """The old index goes first, as taking its labels can cost more than the columns."""
    return frame.reset_index(drop=True).take(rows).reset_index(drop=True)


def _read_periods(column: pd.Series) -> Floats:
    name = f"The period column {column.name!r}"
    periods = whole_periods(name, as_finite(name, column))
    if (periods < 1).any():
        row = first_row(periods < 1)
        raise ValueError(
            f"{name} is {periods[row]:g} in row {row}, but periods count from 1. "
            f"Add {1 - periods.min():g} to it."
        )
    return periods


def _subject_codes(column: pd.Series) -> Indices:
    name = f"The subject column {column.name!r}"
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return label_codes(read_labels(name, column))
    codes = pd.factorize(column)[0]  # hashing text is much quicker than sorting it
    read_labels(name, np.where(codes < 0, np.nan, 0))
    return codes


def _comparable(column: pd.Series) -> Any:
    """Values that are equal where the column's are, and where both are missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O" and not column.hasnans:
        return column.to_numpy()
    return pd.factorize(column)[0]
