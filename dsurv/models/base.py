"""What every estimator shares: its columns, and its score."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dsurv._core.arrays import Floats, Matrix
from dsurv.data.checks import listed
from dsurv.data.covariates import Covariates, read_covariates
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
