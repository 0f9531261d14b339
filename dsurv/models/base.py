"""What every estimator shares: its columns, and its score."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dsurv._core.arrays import Floats, Indices, Matrix
from dsurv.data.checks import check_flag, listed
from dsurv.data.clusters import Clusters, make_clusters
from dsurv.data.covariates import Covariates, read_covariates
from dsurv.data.outcome import label_codes, read_labels
from dsurv.data.sample import Sample
from dsurv.metrics import concordance_index


class SurvivalModel(BaseEstimator):
    def predict(self, X: Any) -> Floats:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C of `predict(X)`."""
        return concordance_index(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def _remember_columns(self, covariates: Covariates) -> None:
        self._columns = covariates.names
        self.n_features_in_ = covariates.values.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if covariates.names and all(isinstance(name, str) for name in covariates.names):
            self.feature_names_in_ = np.array(covariates.names, dtype=object)

    def _names(self) -> list[Any]:
        check_is_fitted(self)
        return self._columns or [f"x{j}" for j in range(self.n_features_in_)]

    def _new_rows(self, X: Any) -> Matrix:
        """X's columns in the fitted order: by name where both have names."""
        check_is_fitted(self)
        if self._columns is not None and hasattr(X, "columns") and list(X.columns) != self._columns:
            present = set(X.columns)
            if missing := [name for name in self._columns if name not in present]:
                raise ValueError(f"X lacks the column {listed(missing)}, which the fit had.")
            X = X[self._columns]
        values = read_covariates(X).values
        if values.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {values.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return values


def take_cluster(X: Any, name: Any) -> tuple[Any, Indices | None]:
    """X without the column `name`, and that column's codes."""
    if name is None:
        return X, None
    if not hasattr(X, "columns") or np.ndim(name) or name not in list(X.columns):
        raise ValueError(f"cluster must name a column of a DataFrame X, but is {name!r}.")
    codes = label_codes(read_labels(f"The cluster column {name!r}", X[name]))
    return X[[column for column in X.columns if column != name]], codes


def robust_clusters(
    sample: Sample, cluster: Indices | None, robust: bool | None
) -> Clusters | None:
    """The units of a robust variance, or None for the model's own."""
    _, outcome, weight = sample
    if robust is None:
        robust = cluster is not None or (
            outcome.subject is not None
            and bool(np.bincount(outcome.subject[outcome.event & (weight > 0)]).max() > 1)
        )
    return make_clusters(cluster, outcome.subject, weight) if check_flag("robust", robust) else None
