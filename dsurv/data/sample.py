"""X, y and the weights, checked together."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import check_length, check_same_index, check_weights
from dsurv.data.covariates import Covariates, read_covariates
from dsurv.data.outcome import Outcome, read_outcome
from dsurv.data.weights import are_sampling, as_effective


class Sample(NamedTuple):
    covariates: Covariates
    outcome: Outcome
    weight: Floats
    is_sampling: bool = False  # if so, `weight` is on the scale of effective events

    def units(self, cluster: Indices | None) -> Indices | None:
        """What was drawn once each. None stands for subjects, as often as their weights say."""
        if cluster is not None or not self.is_sampling:
            return cluster
        return np.arange(len(self.weight)) if self.outcome.subject is None else self.outcome.subject

    def copy(self) -> Sample:
        """One that shares no memory with the caller's arrays."""
        return deepcopy(self)


def read_sample(
    X: Any,
    y: Any,
    sample_weight: Any,
    weight_type: object,
    encode: Callable[[Any, Outcome, Floats], Covariates] | None = None,
    *,
    is_scale_free: bool = False,
) -> Sample:
    check_same_index(X=X, sample_weight=sample_weight)
    outcome = read_outcome(y)
    weight = check_weights(sample_weight, len(outcome.time))
    if not (outcome.event & (weight > 0)).any():
        raise ValueError(
            "event is False in every row that has weight, so no hazard can be estimated. "
            "Check that True or 1 marks the event, and not the censoring."
        )
    is_sampling = are_sampling(weight, weight_type, is_scale_free=is_scale_free)
    if is_sampling := is_sampling and sample_weight is not None:
        weight = as_effective(weight, outcome.event)
    if outcome.cause is not None and outcome.causes is not None:  # a weight of 0 can remove one
        is_seen = np.bincount(outcome.cause, outcome.event * weight, len(outcome.causes)) > 0
        codes = np.maximum(is_seen.cumsum() - 1, 0)
        outcome = outcome._replace(cause=codes[outcome.cause], causes=outcome.causes[is_seen])
    covariates = read_covariates(X) if encode is None else encode(X, outcome, weight)
    check_length("X", range(covariates.values.shape[0]), "y", len(weight))
    return Sample(covariates, outcome, weight, is_sampling)
