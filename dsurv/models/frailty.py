"""Predictions under a frailty: for the clusters that a fit knows, and averaged over new ones."""

import warnings
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv._core.frailty import MAX_SD
from dsurv.data.covariates import column_names
from dsurv.data.links import Link, running_survival
from dsurv.data.outcome import read_labels
from dsurv.solvers.problem import ConvergenceWarning, Problem, cluster_effects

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
        labels = read_labels(name, X[column])
        kinds = ["numbers" if own.dtype.kind in "biuf" else "text" for own in (table.index, labels)]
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


def average_hazard(link: Link, predictor: Floats, sd: float) -> Floats:
    """Among those who survived the earlier columns, whose frailty is lower."""
    total, mass, weight = (np.zeros_like(predictor) for _ in range(3))
    for shift, density in _nodes(sd):
        weight[:, 0], weight[:, 1:] = density, link.escape(predictor[:, :-1] + shift)
        np.cumprod(weight, axis=1, out=weight)
        weight += _FLOOR * density
        total += weight * link.hazard(predictor + shift)
        mass += weight
    return total / mass
