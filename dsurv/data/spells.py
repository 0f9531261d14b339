"""Spells on a grid of periods, in the order in which the core sweeps them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import first_row
from dsurv.data.outcome import Outcome, check_nonempty_spells

MAX_PERIODS = 100_000
MAX_CELLS = 10**10
MAX_HAZARDS = 200_000  # periods times causes: a fit holds several numbers per pair of causes


@dataclass(frozen=True)
class Spells:
    """Row `rows[i]` of the data is at risk over `times[first[i]:stop[i]]`."""

    times: NDArray[Any]  # whole periods, or event times
    rows: Indices
    first: Indices
    stop: Indices
    event: Flags
    weight: Floats  # positive
    cause: Indices | None = None  # where several compete
    n_causes: int = 1

    @property
    def cell_weight(self) -> Floats:
        return self.weight * (self.stop - self.first)

    @cached_property
    def n_cells(self) -> float:
        return float(self.cell_weight.sum())

    @cached_property
    def n_events(self) -> float:
        return float(self.weight[self.event].sum())

    @cached_property
    def hazards(self) -> list[float]:
        """Each cause's events per cell, kept off 0 and 1 so that every link of them is finite."""
        if self.cause is None:
            return [min(max(self.n_events / self.n_cells, 1e-12), 1 - 1e-6)]
        events = np.bincount(self.cause, self.weight * self.event, self.n_causes)
        return np.maximum(events / max(self.n_cells, self.n_events / (1 - 1e-6)), 1e-12).tolist()

    @cached_property
    def sample_size(self) -> float:
        """The number of cells as a yardstick for tolerances, whatever the weights' scale."""
        return min(max(self.n_cells, float((self.stop - self.first).sum())), 1e10)

    def at_risk(self, weighted: bool = True) -> Floats:
        size, weight = len(self.times) + 1, self.weight if weighted else None
        changes = np.bincount(self.first, weight, size) - np.bincount(self.stop, weight, size)
        return np.maximum(changes.cumsum()[:-1], 0.0)

    def events(self, weighted: bool = True) -> Floats:
        """By period, for one cause after another."""
        weight, q = self.weight * self.event if weighted else self.event, len(self.times)
        slots = self.stop if self.cause is None else self.stop + q * self.cause
        return np.bincount(slots, weight, self.n_causes * q + 1)[1:].astype(np.float64)

    def reweighted(self, weight: Floats) -> Self:
        """The spells with new weights, given in this order; those with none are left out."""
        kept = np.flatnonzero(weight)
        return self.take(kept, weight[kept])

    def take(self, at: Indices, weight: Floats | None = None) -> Self:
        return type(self)(
            self.times,
            self.rows[at],
            self.first[at],
            self.stop[at],
            self.event[at],
            self.weight[at] if weight is None else weight,
            None if self.cause is None else self.cause[at],
            self.n_causes,
        )

    def within(self, periods: Flags) -> Self:
        """The same rows without their cells in the other periods; some may be left empty."""
        before = np.cumulative_sum(periods, include_initial=True)
        return replace(
            self,
            times=self.times[periods],
            first=before[self.first],
            stop=before[self.stop],
            event=self.event & periods[self.stop - 1],
        )


def whole_periods(name: str, values: Floats) -> Floats:
    """Round off floating-point error, and refuse anything more."""
    rounded = np.rint(values)
    if (rounded != values).any() and (fractional := np.abs(values - rounded) > 1e-9).any():
        row = first_row(fractional)
        raise ValueError(
            f"{name} must be a whole period for a discrete-time model, but row {row} is "
            f"{values[row]}. First group real times with dsurv.discretize."
        )
    return rounded


def in_whole_periods(outcome: Outcome) -> Outcome:
    time, entry = whole_periods("time", outcome.time), whole_periods("entry", outcome.entry)
    check_nonempty_spells(entry, time)
    return outcome._replace(time=time, entry=entry)


def make_spells(outcome: Outcome, weight: Floats, *, to_sweep: bool = True) -> Spells:
    """Unless they are `to_sweep`, the spells keep the rows' order."""
    time, event, entry, *_ = in_whole_periods(outcome)
    rows = np.flatnonzero(weight > 0)
    if len(rows) < len(weight):
        time, entry, event, weight = time[rows], entry[rows], event[rows], weight[rows]
    origin, end = entry.min(), time.max()
    if end - origin > MAX_PERIODS or end > 2**53:
        raise ValueError(
            f"time reaches {end:,.0f} in row {rows[np.argmax(time)]}, which is past the limit of "
            f"{MAX_PERIODS:,} periods. Count time from each subject's start, in a coarser unit."
        )
    first, stop = (entry - origin).astype(np.intp), (time - origin).astype(np.intp)
    if (n_cells := int(stop.sum() - first.sum())) > MAX_CELLS:
        raise ValueError(
            f"The spells cover {n_cells:,} person-periods, past the limit of {MAX_CELLS:,}. "
            "Give time in a coarser unit."
        )
    n_periods = int(end - origin)
    n_causes = 1 if outcome.causes is None else len(outcome.causes)
    if n_causes * n_periods > MAX_HAZARDS:
        raise ValueError(
            f"{n_causes} causes in each of {n_periods:,} periods are past the limit of "
            f"{MAX_HAZARDS:,} in all. Give time in a coarser unit, or merge rare causes."
        )
    order: Indices | slice = slice(None)
    if to_sweep:
        key = (first * n_periods + stop) * 2 - event
        # A narrow type gets NumPy's radix sort.
        order = key.astype(np.min_scalar_type(key.max())).argsort(kind="stable")
    return Spells(
        np.arange(int(origin) + 1, int(end) + 1),
        rows[order],
        first[order],
        stop[order],
        event[order],
        weight[order],
        outcome.cause[rows[order]] if outcome.cause is not None and n_causes > 1 else None,
        n_causes,
    )
