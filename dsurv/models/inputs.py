"""Reads what an estimator is fitted to."""

from typing import Any, NamedTuple

import numpy as np

from dsurv._core.common.arrays import Indices
from dsurv.data.checks import check_flag
from dsurv.data.clusters import Clusters, has_recurrence, make_clusters
from dsurv.data.covariates import column_names
from dsurv.data.frailty import Intercepts, read_intercepts
from dsurv.data.leaks import check_outcome_is_absent
from dsurv.data.outcome import label_codes, read_labels
from dsurv.data.sample import Sample, read_sample
from dsurv.solvers.likelihood.problem import drawn_units
from dsurv.terms.encoder import Encoder


class Data(NamedTuple):
    sample: Sample
    encoder: Encoder
    cluster: Indices | None
    intercepts: Intercepts | None
    weight_type: str | None  # as the weights were read; None if none were given

    def robust_clusters(self, robust: bool | None) -> Clusters | None:
        """The units of a robust variance, or None for the model's own."""
        _, outcome, weight, is_sampling = self.sample
        if robust is None:
            robust = self.cluster is not None or is_sampling or has_recurrence(outcome, weight)
        if not check_flag("robust", robust):
            return None
        units = drawn_units(self.sample, self.cluster, self.intercepts)
        return make_clusters(units, outcome.subject, weight)

    @property
    def rows_and_subjects(self) -> tuple[int, int] | None:
        subject = self.sample.outcome.subject
        return None if subject is None else (len(subject), int(subject.max()) + 1)


def read_data(
    model: Any, X: Any, y: Any, sample_weight: Any, *, is_scale_free: bool = False, **limits: Any
) -> Data:
    """By the parameters of `model`. `limits` are those of `Encoder`."""
    frailty = getattr(model, "frailty", None)
    named = {"cluster": model.cluster, "frailty": frailty}
    for parameter, name in named.items():
        if name is not None and (np.ndim(name) or name not in (column_names(X) or [])):
            raise ValueError(f"{parameter} must name a column of a DataFrame X, but is {name!r}.")
    skipped = [name for name in named.values() if name is not None]
    encoder, cluster, intercepts = Encoder(model.formula, skipped, **limits), None, None
    is_scale_free &= model.formula is None
    sample = read_sample(
        X, y, sample_weight, model.weight_type, encoder.fit, is_scale_free=is_scale_free
    )
    check_outcome_is_absent(*sample[:3])
    if model.cluster is not None:
        cluster = label_codes(
            read_labels(f"The cluster column {model.cluster!r}", X[model.cluster])
        )
    if hasattr(model, "frailty"):
        name, labels = f"The frailty column {frailty!r}", None if frailty is None else X[frailty]
        intercepts = read_intercepts(
            name, labels, model.frailty_sd, model.frailty_at, sample, cluster
        )
    kind = "sampling" if sample.is_sampling else "frequency"
    return Data(sample, encoder, cluster, intercepts, None if sample_weight is None else kind)
