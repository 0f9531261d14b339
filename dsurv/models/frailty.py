"""Predictions under a frailty: for the clusters that a fit knows, and averaged over new ones."""

import warnings
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv._core.frailty import MAX_SD
from dsurv.data.covariates import column_names
from dsurv.data.episodes import starts_of_runs
from dsurv.data.frailty import cluster_labels
from dsurv.data.links import Link, running_survival
from dsurv.data.outcome import Outcome, subject_order
from dsurv.solvers.problem import ConvergenceWarning, Problem, cluster_effects

_KINDS = dict.fromkeys("biuf", "numbers") | {"M": "dates", "m": "durations"}
_REACH = 6.0  # in sds
_FLOOR = 1e-250  # on a node's weight, so that those who cannot survive still have a prediction


def effect_table(
    problem: Problem, coef: Floats, baseline: Floats, sd: float, column: Any
) -> pd.DataFrame:
    assert problem.intercepts is not None
    if problem.intercepts.sd is None and sd >= MAX_SD:
        warnings.warn(
            f"The frailty's sd reached its limit of {MAX_SD:g}: the clusters all but decide the "
            "outcome, or are too small to tell. Use larger clusters, or set frailty_sd.",
            ConvergenceWarning,
            stacklevel=4,
        )
    present, effects = cluster_effects(problem, coef, baseline, sd)
    index = pd.Index(problem.intercepts.labels[present], name=column)
    return pd.DataFrame(effects.T, index, ["estimate", "std_error"]).sort_index()


def known_effects(table: pd.DataFrame, X: Any) -> tuple[Floats, Flags]:
    """Each row's cluster effect, and whether its cluster is new, which makes that 0."""
    column, places = table.index.name, np.full(np.shape(X)[0], -1)
    if len(table) and len(places) and column in (column_names(X) or []):
        name = f"The frailty column {column!r}"
        labels = cluster_labels(name, X[column])
        kinds = [_KINDS.get(own.dtype.kind, "text") for own in (table.index, labels)]
        if kinds[0] != kinds[1]:
            raise TypeError(
                f"{name} held {kinds[0]} in the fit, but holds {kinds[1]} now, so no cluster would "
                "be recognised. Convert it; or drop it, to average over the frailty."
            )
        places = table.index.get_indexer(labels)
    return np.append(table["estimate"].to_numpy(), 0.0)[places], places < 0


def _nodes(sd: float) -> Iterator[tuple[float, float]]:
    """Shifts and weights of the trapezoid rule, which converges geometrically on such curves."""
    count = ceil(_REACH / min(0.8, 0.45 / sd))
    points = np.linspace(-_REACH, _REACH, 2 * count + 1)
    return zip(sd * points, np.exp(-(points**2) / 2), strict=True)


def average_survival(
    link: Link, values: Floats, sd: float, entered: Indices | None, start: Indices | None
) -> Floats:
    """Column k of `values` is the k-th period, from 1. The frailty is normal at entry."""
    total, mass = np.zeros_like(values), np.zeros((len(values), 1))
    for shift, density in _nodes(sd):
        escapes, weight = link.escape(values + shift), np.full_like(mass, density)
        if start is not None:
            before = running_survival(escapes.copy(), entered)
            weight *= np.take_along_axis(before, start[:, None], axis=1) + _FLOOR
        total += weight * running_survival(escapes, start)
        mass += weight
    return total / mass


def average_hazard(link: Link, predictor: Floats, sd: float, history: "History | None") -> Floats:
    """Among those who share the row's history, or else survived all the earlier columns."""
    nodes = list(_nodes(sd))
    weights = np.array([density for _, density in nodes])[:, None]
    if history is not None:
        weights = softmax(
            np.log(weights) + [history.log_chance(link, predictor + shift) for shift, _ in nodes],
            axis=0,
        )
    total, mass = np.zeros_like(predictor), np.zeros_like(predictor)
    for (shift, _), at_entry in zip(nodes, weights[:, :, None], strict=True):
        escapes = np.roll(link.escape(predictor + shift), 1, axis=1)
        weight = running_survival(escapes, None if history is None else history.first)
        weight = at_entry * (weight + _FLOOR)
        total += weight * link.hazard(predictor + shift)
        mass += weight
    return total / mass


class History:
    """Spells, on the columns of a predictor whose first period follows `origin`."""

    def __init__(self, outcome: Outcome, rows: Flags, origin: float, n_periods: int) -> None:
        self.first, self.stop = (
            np.clip(moments[rows] - origin, 0, n_periods).astype(np.intp)
            for moments in (outcome.entry, outcome.time)
        )
        self.event = outcome.event[rows] & (outcome.time[rows] - origin == self.stop)
        subject = np.flatnonzero(rows) if outcome.subject is None else outcome.subject[rows]
        self.order = subject_order(subject, outcome.entry[rows])
        is_first = starts_of_runs(subject[self.order])
        self.firsts = np.flatnonzero(is_first)[is_first.cumsum() - 1]

    def log_chance(self, link: Link, predictor: Floats) -> Floats:
        """For each row, of all that its subject went through in earlier spells."""
        periods, chances = np.arange(predictor.shape[1]), link.escape(predictor)
        ends = np.flatnonzero(self.event & (self.stop > 0))
        cells = ends, self.stop[ends] - 1
        chances[cells] = link.hazard(predictor[cells])
        inside = (periods >= self.first[:, None]) & (periods < self.stop[:, None])
        own = np.log(chances + _FLOOR).sum(axis=1, where=inside)[self.order]
        before, result = own.cumsum() - own, np.empty(len(own))
        result[self.order] = before - before[self.firsts]
        return result
