"""What every estimator is: parameters, and after `fit` one record."""

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import check_flag, check_same_index
from dsurv.metrics import concordance_index
from dsurv.records import Fit
lazy from dsurv.saving.files import ROUTED_METHODS, Stored, write


class Recorded[T]:
    """A fitted attribute: a dotted path into the record, or a function of it."""

    def __init__(self, source: str | Callable[[Any], T]) -> None:
        self._read = attrgetter(source) if isinstance(source, str) else source

    def __get__(self, model: Any, kind: type) -> T:
        return self if model is None else self._read(model.fit_)  # type: ignore[return-value]

    def __set__(self, model: Any, value: T) -> None:
        if value is not self._read(model.fit_):  # as it is after `model.coef_ *= 2`
            raise AttributeError("A fitted attribute cannot be replaced, only changed in place.")


def _input_names(fit: Fit) -> NDArray[Any]:
    if not fit.encoder.inputs or not all(isinstance(name, str) for name in fit.encoder.inputs):
        raise AttributeError("feature_names_in_ needs an X whose columns are all named by text.")
    return np.array(fit.encoder.inputs, dtype=object)


class SurvivalModel[Record: Fit](BaseEstimator):
    coef_ = Recorded[Floats]("coef")
    coef_names_ = Recorded[list[Any]]("encoder.names")
    times_ = Recorded[NDArray[Any]]("times")
    weight_type_ = Recorded[str | None]("weight_type")
    n_features_in_ = Recorded[int]("encoder.n_inputs")
    feature_names_in_ = Recorded(_input_names)

    @cached_property
    def fit_(self) -> Record:  # which `fit` puts in this one's place
        raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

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
        kind, routing = type(self), self.get_metadata_routing()
        if not kind.__module__.startswith("dsurv."):
            raise TypeError(
                f"{kind.__name__} cannot be saved, as a file holds no code. Save one of dsurv's "
                "own estimators, or use pickle."
            )
        requests = {method: getattr(routing, method).requests for method in ROUTED_METHODS}
        stored = Stored(kind.__name__, self.get_params(False), requests, self.fit_)
        write(path, stored, check_flag("include_data", include_data))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        kind = getattr(self, "weight_type_", None)
        return super().__repr__(N_CHAR_MAX) + (f"  # fitted with {kind} weights" if kind else "")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags
