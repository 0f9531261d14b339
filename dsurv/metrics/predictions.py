"""Matrices of predicted probabilities, checked and lined up with the outcome."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.metrics.segments import gather
from dsurv.data.checks import as_numbers, check_length, check_same_index, first_row
from dsurv.data.episodes import censored_rows, rows_by_subject, starts_of_runs
from dsurv.data.periods import read_discrete_outcome, read_periods
from dsurv.data.summaries import read_weights, relative_weights
from dsurv.data.weights import as_effective
from dsurv.metrics.causes import events_of

BLOCK_CELLS = 2**15  # long arrays are worked on in blocks that stay in the cache
LEAST_CHANCE = 1e-15  # what a prediction ruled out, and yet happened, is scored as this likely
_SUM_ROUNDING = 1e-6  # enough for hazards in single precision


def read_probabilities(name: str, values: Any) -> Floats:
    """A contiguous matrix, often the caller's own: never write to it. A vector is one column."""
    matrix = np.asanyarray(values)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim == 3:
        raise ValueError(
            f"{name} has shape {matrix.shape}, as if for several causes. Pass one cause's, as "
            "from predict_hazard or predict_cumulative_incidence with cause=, and name that cause."
        )
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"{name} must have a column for each time, as from predict_{name}(X), "
            f"but has shape {np.shape(values)}."
        )
    if matrix.dtype.kind not in "biuf" or isinstance(matrix, np.ma.MaskedArray):
        columns = [as_numbers(f"Column {j} of {name}", column) for j, column in enumerate(matrix.T)]
        matrix = np.column_stack(columns)
    matrix = np.require(matrix, np.float64, ["C", "A", "E"])
    if not 0 <= matrix.min() <= matrix.max() <= 1:
        row, column = divmod(first_row(~((matrix >= 0) & (matrix <= 1))), matrix.shape[1])
        raise ValueError(
            f"{name} must hold probabilities from 0 to 1, as from predict_{name}(X), "
            f"but row {row} has {matrix[row, column]} in column {column}."
        )
    return matrix


def _any_event_hazard(by_cause: NDArray[Any]) -> Floats:
    """The sum over the causes, of hazards with the shape (rows, causes, periods)."""
    total = np.zeros((len(by_cause), by_cause.shape[2]))
    for layer in by_cause.swapaxes(0, 1):
        total += read_probabilities("hazard", layer)
    if (excess := total > 1 + _SUM_ROUNDING).any():
        row, column = divmod(first_row(excess), total.shape[1])
        raise ValueError(
            f"hazard has shape {by_cause.shape}, and its causes sum to {total[row, column]:g} in "
            f"row {row}, column {column}. Give chances by row, cause and period, as from "
            "predict_hazard(X)."
        )
    return np.minimum(total, 1, out=total)


def check_columns(name: str, matrix: Floats, times: Floats) -> None:
    if matrix.shape[1] != len(times):
        raise ValueError(
            f"{name} has {matrix.shape[1]:,} columns, but times has {len(times):,} values. "
            f"Pass the same times to predict_{name}."
        )


@dataclass(frozen=True)
class Cells:
    """The scored person-periods: spell i is at risk over `matrix[rows[i], first[i]:stop[i]]`.

    Spells are sorted by subject and then in time, and none is empty.
    """

    matrix: Floats
    rows: Indices
    first: Indices
    stop: Indices
    event: Flags
    weight: Floats
    subject: Indices
    n_subjects: int  # in y, with those who have no spell here
    is_sampling: bool
    to_effective: float  # the factor that turns the weights into counts

    @cached_property
    def starts(self) -> Indices:
        """Where each spell starts in `hazard`, and where the last ends."""
        return np.cumulative_sum(self.stop - self.first, include_initial=True)

    @cached_property
    def subject_starts(self) -> Indices:
        """Each subject's first spell, and then the number of spells."""
        return np.flatnonzero(np.append(starts_of_runs(self.subject), True))

    @cached_property
    def hazard(self) -> Floats:
        row_starts = self.rows * self.matrix.shape[1]
        return gather(self.matrix, row_starts + self.first, row_starts + self.stop)

    @cached_property
    def event_cells(self) -> Indices:
        return self.starts[1:][self.event] - 1


def read_cells(
    y: Any,
    hazard: Any,
    times: Any,
    sample_weight: Any,
    weight_type: str,
    cause: Any = None,
    causes: Any = None,
    *,
    is_scale_free: bool = False,
) -> Cells:
    """With `cause`, a period that ended in another cause is one without the event."""
    check_same_index(hazard=hazard, sample_weight=sample_weight)
    if cause is None and np.ndim(hazard) == 3:
        hazard = _any_event_hazard(np.asanyarray(hazard))
    outcome, matrix = read_discrete_outcome(y), read_probabilities("hazard", hazard)
    check_length("hazard", matrix, "y", len(outcome.time))
    if is_scale_free:
        weight, is_sampling = relative_weights(sample_weight, len(matrix), weight_type), False
    else:
        weight, is_sampling = read_weights(sample_weight, len(matrix), weight_type)
    rows, scale = rows_by_subject(outcome, weight), 1.0
    if is_sampling:
        ends = outcome.event if weight @ outcome.event else censored_rows(outcome, weight)
        scale = as_effective(weight, ends).max() / weight.max()
    entry, time = outcome.entry[rows], outcome.time[rows]
    if times is None:
        periods = _implied_periods(entry.min() + 1, time.max(), matrix.shape[1])
    else:
        periods = _given_periods(times, matrix)
    first, stop = np.searchsorted(periods, entry, "right"), np.searchsorted(periods, time, "right")
    event = events_of(outcome, cause, causes)[rows] & (periods[stop - 1] == time)
    if not (kept := first < stop).all():
        rows, first, stop, event = rows[kept], first[kept], stop[kept], event[kept]
    if not len(rows):
        raise ValueError(
            f"Nobody in y is at risk in any of times: y covers the periods {entry.min() + 1:g} "
            f"to {time.max():g}. Predict those."
        )
    subject = np.arange(len(matrix)) if outcome.subject is None else outcome.subject
    return Cells(
        matrix,
        rows,
        first,
        stop,
        event,
        weight[rows],
        subject[rows],
        int(subject.max()) + 1,
        is_sampling,
        scale,
    )


def _implied_periods(first: float, last: float, n_columns: int) -> Floats:
    found = f"hazard has {n_columns:,} columns, but y is at risk in periods {first:g} to {last:g}"
    if n_columns < last - first + 1:
        raise ValueError(
            f"{found}. Predict them all, or name the columns, as in times=model.times_, "
            "to score only those periods."
        )
    if n_columns > last - first + 1 and first > 1:
        raise ValueError(
            f"{found}, so it is unclear which period the first column is. "
            "Name the columns, as in times=model.times_."
        )
    return first + np.arange(n_columns, dtype=np.float64)


def _given_periods(times: Any, matrix: Floats) -> Floats:
    periods = read_periods(times)
    check_columns("hazard", matrix, periods)
    if (falls := np.diff(periods) <= 0).any():
        at = first_row(falls)
        raise ValueError(
            f"times must rise, but {periods[at + 1]:g} follows {periods[at]:g}. "
            "Sort it, and hazard's columns with it."
        )
    return periods


def log_chance(hazard: Floats, happened: bool) -> Floats:
    """Each cell's log-likelihood, were the event to happen in it or not."""
    if happened:
        return np.log(np.maximum(hazard, LEAST_CHANCE))
    logs = np.negative(hazard)
    with np.errstate(divide="ignore"):
        np.log1p(logs, out=logs)
    return np.maximum(logs, np.log(LEAST_CHANCE), out=logs)
