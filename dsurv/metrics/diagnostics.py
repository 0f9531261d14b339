"""Residuals by subject, and the range that they would have if the hazards were true."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.metrics.segments import accumulate, search
from dsurv.data.censoring import Censoring
from dsurv.data.checks import (
    MAX_DRAWN,
    Seed,
    check_choice,
    check_count,
    check_output_size,
    first_row,
    make_generator,
)
from dsurv.data.episodes import Episodes, starts_of_runs
from dsurv.data.resampling import MAX_RESAMPLES
from dsurv.data.summaries import check_level
from dsurv.metrics.predictions import BLOCK_CELLS, LEAST_CHANCE, Cells, log_chance, read_cells

KINDS = ("quantile", "martingale", "deviance", "adjusted_deviance")

# What each cell adds to a residual, given its hazard and whether the event happened in it.
Term = Callable[[Floats, bool], Floats]


class Envelope(NamedTuple):
    """Pointwise limits for the sorted residuals: the arrays `lower`, `median` and `upper`."""

    lower: Floats
    median: Floats
    upper: Floats


class _Histories(NamedTuple):
    """What befell each subject, in the data or in a simulation."""

    total: Callable[[Term], Floats]  # over each subject's cells
    event: Flags
    event_hazard: Floats  # for those with an event


def residuals(
    y: Any,
    hazard: Any,
    times: Any = None,
    *,
    kind: str = "quantile",
    random_state: Seed = 0,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> Floats:
    """A residual for each subject, in order of first appearance; high means an early event.

    Parameters
    ----------
    y, hazard, times
        As in `predictive_deviance`. Hazards for several causes are summed to that of any event.
    kind : {"quantile", "martingale", "deviance", "adjusted_deviance"}
        Randomised quantile residuals are standard normal if the hazards are true; they follow a
        subject to its first event. Martingale residuals are events minus summed hazards. Deviance
        residuals have their sign, and squares that sum to the deviance. Adjusted deviance
        residuals are not normal: judge them by `residual_envelope`.
    random_state : int or Generator
        For quantile residuals.
    sample_weight : array-like, optional
        Rows of weight 0 are left out; other weights do not change a subject's own residual.
        A subject with no scored period gets NaN.
    weight_type : {"auto", "frequency", "sampling"}
        Both kinds give the same result.
    """
    check_choice("kind", kind, KINDS)
    cells = read_cells(y, hazard, times, sample_weight, weight_type, is_scale_free=True)
    cells = _followed(cells, kind)
    values = np.full(cells.n_subjects, np.nan)
    subjects = cells.subject[cells.subject_starts[:-1]]
    values[subjects] = _residuals(kind, _observed(cells, slice(None)), _fresh_stream(random_state))
    return values


def sorted_residuals(
    y: Any,
    hazard: Any,
    times: Any,
    *,
    kind: str,
    random_state: Seed,
    sample_weight: Any,
    weight_type: str,
) -> Floats:
    """The residuals as `residual_envelope` counts them, with a draw for each copy of a subject."""
    check_choice("kind", kind, KINDS)
    cells = _followed(read_cells(y, hazard, times, sample_weight, weight_type), kind)
    people, weight = _people(cells, 1)
    values = _residuals(kind, _observed(cells, people), _fresh_stream(random_state))
    return _in_order(values, weight)


def residual_envelope(
    y: Any,
    hazard: Any,
    times: Any = None,
    *,
    kind: str = "quantile",
    level: float = 0.95,
    n_simulations: int = 199,
    random_state: Seed = 0,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> Envelope:
    """Pointwise limits for the sorted `residuals`, from outcomes drawn from the hazards.

    Everyone keeps their entry, and the censored keep their time of censoring. For a subject with
    an event, the last spell's hazards carry on, up to a time drawn from the Kaplan-Meier estimate
    of censoring, given that it did not come before the event. The model is not refitted.

    The limits have a value for each scored subject. A subject of frequency 2 has two values, as
    in `np.sort(np.repeat(residuals, weights))`. Under sampling weights, the i-th of n limits is for
    the residuals' weighted quantile at (i - 1/2) / n.
    """
    check_choice("kind", kind, KINDS)
    tail = (1 - check_level(level)) / 2
    count = check_count("n_simulations", n_simulations, 1, MAX_RESAMPLES)
    generator = _fresh_stream(random_state)
    simulator = _Simulator(read_cells(y, hazard, times, sample_weight, weight_type), count)
    draws = np.empty((count, len(simulator.firsts)))
    for draw in draws:
        values = _residuals(kind, simulator.draw(generator), generator)
        draw[:] = _in_order(values, simulator.weight)
    draws.sort(axis=0)
    # The k-th of m draws has, on average, a share k / (m + 1) of the distribution below it.
    places = np.clip(np.array([tail, 0.5, 1 - tail]) * (count + 1) - 1, 0, count - 1)
    low, high = draws[np.floor(places).astype(int)], draws[np.ceil(places).astype(int)]
    return Envelope(*(low + (places % 1)[:, None] * (high - low)))


def _fresh_stream(random_state: Seed) -> np.random.Generator:
    """Simulated data often has the same seed, and must not meet the draws that made it."""
    return np.random.default_rng(make_generator(random_state).integers(2**63, size=4))


def _followed(cells: Cells, kind: str) -> Cells:
    if kind == "quantile" and (recurs := _after_event(cells)).any():
        spells = ("rows", "first", "stop", "event", "weight", "subject")
        return replace(cells, **{name: getattr(cells, name)[~recurs] for name in spells})
    return cells


def _observed(cells: Cells, people: Indices | slice) -> _Histories:
    opening = cells.subject_starts[:-1]
    event_hazard = cells.hazard[cells.event_cells]

    def total(term: Term) -> Floats:
        values = _if_survived(term, cells.hazard)
        values[cells.event_cells] = term(event_hazard, True)
        return np.add.reduceat(values, cells.starts[opening])[people]

    event, last_hazard = np.zeros(cells.n_subjects, bool), np.zeros(cells.n_subjects)
    event[cells.subject[cells.event]], last_hazard[cells.subject[cells.event]] = True, event_hazard
    subjects = cells.subject[opening][people]
    return _Histories(total, event[subjects], last_hazard[subjects][event[subjects]])


def _in_order(values: Floats, weight: Floats | None) -> Floats:
    """Sorted; with weights, as many evenly spaced quantiles."""
    if weight is None:
        return np.sort(values)
    order, shares = np.argsort(values), (np.arange(len(values)) + 0.5) / len(values)
    reached = weight[order].cumsum()
    return values[order[np.searchsorted(reached, shares * reached[-1])]]


def _residuals(kind: str, histories: _Histories, generator: np.random.Generator) -> Floats:
    total, event, event_hazard = histories
    if kind == "martingale":
        return total(_excess)
    if kind == "deviance":
        return np.copysign(np.sqrt(2 * np.abs(total(log_chance))), total(_excess))
    if kind == "adjusted_deviance":
        return total(_adjusted)
    # Survival at a uniform place in the event's period, or past censoring (Dunn and Smyth 1996).
    share = 1 - generator.random(len(event))
    share[event] = 1 - event_hazard + share[event] * event_hazard
    log_survival: Floats = np.minimum(np.log(share) - total(_spent), -LEAST_CHANCE)
    return ndtri_exp(log_survival)


def _if_survived(term: Term, hazard: Floats) -> Floats:
    values = np.empty(len(hazard))
    for start in range(0, len(hazard), BLOCK_CELLS):
        values[start : start + BLOCK_CELLS] = term(hazard[start : start + BLOCK_CELLS], False)
    return values


def _excess(hazard: Floats, happened: bool) -> Floats:
    """The martingale residual (Therneau, Grambsch and Fleming 1990)."""
    return happened - hazard


def _spent(hazard: Floats, happened: bool) -> Floats:
    """Minus the log of survival, up to the period of the event."""
    return np.zeros(len(hazard)) if happened else -log_chance(hazard, False)


def _adjusted(hazard: Floats, happened: bool) -> Floats:
    """The adjusted deviance residual, with a correction for skew (Tutz and Schmid 2016)."""
    root = np.sqrt(-log_chance(hazard, happened))
    spread = 6 * np.sqrt(hazard * (1 - hazard))
    spread[spread == 0] = np.inf  # a certain outcome has no skew to correct
    skew = (1 - 2 * hazard) / spread
    return skew + root if happened else skew - root


def _after_event(cells: Cells) -> Flags:
    """The spells that follow an event of their own subject."""
    earlier: Indices = np.cumsum(cells.event) - cells.event
    return earlier > np.maximum.accumulate(earlier * starts_of_runs(cells.subject))


class _Simulator:
    """Draws outcomes for an envelope (Atkinson 1981), counting time in the hazard's columns."""

    def __init__(self, cells: Cells, n_simulations: int) -> None:
        if (recurs := _after_event(cells)).any():
            raise ValueError(
                f"Row {cells.rows[first_row(recurs)]} of y follows an event of its subject, and "
                "the envelope draws one event each. Give each run up to an event its own subject, "
                "or plot with level=None."
            )
        opening, closing = cells.subject_starts[:-1], cells.subject_starts[1:] - 1
        time, weight = cells.stop[closing].astype(np.float64), cells.weight[closing]
        entry = cells.first[opening].astype(np.float64)
        self.censoring = Censoring(Episodes(entry, time, cells.event[closing], weight))
        self.end = cells.stop.max()
        carried = replace(cells, stop=np.where(cells.event, self.end, cells.stop))
        self.hazard, bounds = carried.hazard, carried.starts[cells.subject_starts]
        people, self.weight = _people(cells, n_simulations)
        self.firsts, self.stops = bounds[people], bounds[people + 1]
        self.with_event = np.flatnonzero(cells.event[closing[people]])
        self.event_times = time[people[self.with_event]]

        @cache
        def running(term: Term) -> Floats:
            totals = _if_survived(term, carried.hazard)
            accumulate(totals, bounds)
            return totals

        self.running = running

    def draw(self, generator: np.random.Generator) -> _Histories:
        stops, lost = self.stops.copy(), self.censoring.draw(self.event_times, generator)
        stops[self.with_event] -= np.maximum(self.end - lost, 0).astype(np.intp)
        levels = generator.standard_exponential(len(stops))
        reached = search(self.running(_spent), self.firsts, stops, levels)
        event = reached < stops
        event_hazard = self.hazard[reached[event]]

        def total(term: Term) -> Floats:
            totals = np.where(reached > self.firsts, self.running(term)[reached - 1], 0.0)
            totals[event] += term(event_hazard, True)
            return totals

        return _Histories(total, event, event_hazard)


def _people(cells: Cells, n_simulations: int) -> tuple[Indices, Floats | None]:
    """Each subject as often as its frequency says; or else once, with its sampling weight."""
    closing = cells.subject_starts[1:] - 1
    weight = cells.weight[closing]
    counts = np.ones(len(weight)) if cells.is_sampling else np.maximum(np.rint(weight), 1)
    if not cells.is_sampling and (fractional := np.abs(weight - counts) > 1e-9).any():
        at = first_row(fractional)
        raise ValueError(
            f"sample_weight is {weight[at]:g} in row {cells.rows[closing][at]}, but a frequency "
            "counts whole subjects here. If these are not counts, pass weight_type='sampling'."
        )
    if counts.sum() > MAX_DRAWN:
        raise ValueError(
            f"sample_weight stands for {counts.sum():g} subjects, past the limit of {MAX_DRAWN:,} "
            "that the envelope draws. If these are not counts, pass weight_type='sampling'."
        )
    check_output_size("The simulations", n_simulations, int(counts.sum()), "Lower n_simulations.")
    people = np.repeat(np.arange(len(weight)), counts.astype(np.intp))
    return people, weight if cells.is_sampling else None
