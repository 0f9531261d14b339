"""The causes in an outcome, lined up with those that a prediction is about."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Indices
from dsurv.data.checks import as_column, first_row, is_missing, listed, plain
from dsurv.data.outcome import MAX_CAUSES, Outcome, find_cause


def events_of(outcome: Outcome, cause: Any, causes: Any = None) -> Flags:
    """The rows with an event of `cause`, or with any event if it is None.

    A label that y lacks may be a slip of the pen, unless the model's `causes` vouch for it.
    """
    if cause is None:
        return outcome.event
    if outcome.causes is not None and not (np.ndim(cause) or is_missing(cause)):
        seen = outcome.causes.tolist()
        known = seen if causes is None else _read_labels(causes).tolist()
        if cause not in seen:
            if cause in known and set(seen) <= set(known):
                return np.zeros(len(outcome.event), dtype=bool)
            raise ValueError(
                f"y has no event of cause {plain(cause)!r}; it has "
                f"{listed(seen, MAX_CAUSES) or 'none at all'}. Check the label, or use more rows. "
                "The Brier score, deviance and calibration need no such event if they are given "
                "causes=model.causes_."
            )
    place = find_cause(outcome.causes, cause)
    return outcome.event & (outcome.cause == place)


def layers_of(outcome: Outcome, rows: Indices, causes: Any, n_layers: int) -> Indices:
    """Where the cause of each of `rows` lies along the second axis of the hazards."""
    if outcome.cause is None or outcome.causes is None:
        if n_layers == 1:
            return np.zeros(len(rows), np.intp)
        raise ValueError(
            f"hazard has {n_layers} causes, but y names none. Build it with "
            "make_target(..., cause=), or pass hazard.sum(axis=1) to score any event."
        )
    labels = (outcome.causes if causes is None else _read_labels(causes)).tolist()
    if len(labels) != n_layers:
        raise ValueError(
            f"hazard has {n_layers} causes, but {'y' if causes is None else 'causes'} has "
            f"{len(labels)}. Name those of hazard, as in causes=model.causes_."
        )
    places = [labels.index(label) if label in labels else -1 for label in outcome.causes.tolist()]
    layers = np.array(places, np.intp)[outcome.cause[rows]]
    if (layers < 0).any():
        row = rows[first_row(layers < 0)]
        raise ValueError(
            f"Row {row} of y has the cause {plain(outcome.causes[outcome.cause[row]])!r}, but "
            f"there are hazards only for {listed(labels, MAX_CAUSES)}. Fit on rows that have "
            "every cause, or merge rare causes."
        )
    return layers


def _read_labels(causes: Any) -> NDArray[Any]:
    labels = as_column("causes", causes)
    if len(set(labels.tolist())) < len(labels):
        raise ValueError(f"causes repeats a label: {listed(labels)}. Pass the model's causes_.")
    return labels
