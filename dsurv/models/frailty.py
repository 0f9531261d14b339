"""The effects of the clusters that a fit knows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.arrays import Flags, Floats
from dsurv._core.frailty import MAX_SD
from dsurv.data.covariates import column_names
from dsurv.data.frailty import cluster_labels
from dsurv.solvers.evaluation import cluster_effects
from dsurv.solvers.problem import ConvergenceWarning, Problem

_KINDS = dict.fromkeys("biuf", "numbers") | {"M": "dates", "m": "durations"}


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
