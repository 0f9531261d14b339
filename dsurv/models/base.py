"""What every estimator shares: how it reads X, and its score."""

from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dsurv._core.arrays import Floats, Indices, Rows
from dsurv.data.checks import check_flag, check_same_index
from dsurv.data.clusters import Clusters, has_recurrence, make_clusters
from dsurv.data.covariates import column_names
from dsurv.data.frailty import Intercepts, read_intercepts
from dsurv.data.leaks import check_outcome_is_absent
from dsurv.data.outcome import label_codes, read_labels
from dsurv.data.sample import Sample, read_sample
from dsurv.metrics import concordance_index
from dsurv.solvers.problem import drawn_units
from dsurv.terms.encoder import Encoder
from dsurv.terms.formula import MAX_COLUMNS
lazy from dsurv.models.saving import save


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


class SurvivalModel(BaseEstimator):
    formula: str | None
    cluster: Any
    frailty: Any = None
    frailty_sd: float | None = None
    frailty_at: str = "auto"
    weight_type: str
    weight_type_: str | None
    _rows_and_subjects: tuple[int, int] | None  # by which plots know a fit to several rows each
    _most_columns = MAX_COLUMNS

    def predict(self, X: Any) -> Floats:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C of `predict(X)`."""
        check_same_index(X=X, sample_weight=sample_weight)
        return concordance_index(y, self.predict(X), sample_weight=sample_weight)

    def save(self, path: str | PathLike[str], *, include_data: bool = False) -> None:
        """Write the fitted model to a file for `dsurv.load`, replacing any that is there.

        By default a model that would give away someone's data is refused, with the ways on: that
        is one with its clusters' effects, or Aalen's with steps that rest on a few people.
        `include_data=True` saves those too, with the rows that Aalen's intervals and tests need.
        """
        save(self, path, check_flag("include_data", include_data))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        kind = getattr(self, "weight_type_", None)
        return super().__repr__(N_CHAR_MAX) + (f"  # fitted with {kind} weights" if kind else "")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        allows_curves: bool = True,
        is_scale_free: bool = False,
    ) -> Data:
        named = {"cluster": self.cluster, "frailty": self.frailty}
        for parameter, name in named.items():
            if name is not None and (np.ndim(name) or name not in (column_names(X) or [])):
                raise ValueError(
                    f"{parameter} must name a column of a DataFrame X, but is {name!r}."
                )
        skipped = [name for name in named.values() if name is not None]
        encoder, cluster = Encoder(self.formula, skipped, allows_curves, self._most_columns), None
        sample = read_sample(
            X,
            y,
            sample_weight,
            self.weight_type,
            encoder.fit,
            is_scale_free=is_scale_free and self.formula is None,
        )
        check_outcome_is_absent(*sample[:3])
        if self.cluster is not None:
            labels = read_labels(f"The cluster column {self.cluster!r}", X[self.cluster])
            cluster = label_codes(labels)
        intercepts = read_intercepts(
            f"The frailty column {self.frailty!r}",
            None if self.frailty is None else X[self.frailty],
            self.frailty_sd,
            self.frailty_at,
            sample,
            cluster,
        )
        kind = "sampling" if sample.is_sampling else "frequency"
        return Data(sample, encoder, cluster, intercepts, None if sample_weight is None else kind)

    def _remember_fit(self, data: Data) -> None:
        self._remember(data.encoder)
        self.weight_type_, subject = data.weight_type, data.sample.outcome.subject
        self._rows_and_subjects = (
            None if subject is None else (len(subject), int(subject.max()) + 1)
        )

    def _remember(self, encoder: Encoder) -> None:
        self._encoder, inputs = encoder, encoder.inputs
        self.coef_names_ = encoder.names
        self.n_features_in_ = len(encoder.names if inputs is None else inputs)
        self.__dict__.pop("feature_names_in_", None)
        if inputs and all(isinstance(name, str) for name in inputs):
            self.feature_names_in_ = np.array(inputs, dtype=object)

    def _check_fitted(self) -> None:
        if not hasattr(self, "_encoder"):  # scikit-learn's own look takes longer than a prediction
            check_is_fitted(self)

    def _index(self, *first: str) -> pd.Index:
        self._check_fitted()
        return pd.Index([*first, *self.coef_names_], tupleize_cols=False)

    def _new_rows(self, X: Any) -> Rows:
        self._check_fitted()
        return self._encoder.transform(X)


def for_each_cause(names: pd.Index, causes: NDArray[Any] | None) -> pd.Index:
    if causes is None:
        return names
    return pd.MultiIndex.from_product([causes.tolist(), names], names=["cause", names.name])
