"""A model file's top level: which estimator, its parameters, and its sections."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted

from dsurv.models.aalen import AalenRidge
from dsurv.models.boosting import HazardBoosting
from dsurv.models.lasso import HazardLasso
from dsurv.models.regression import HazardRegression
from dsurv.models.saving import aalen, hazard
from dsurv.models.saving.covariates import write_covariates
from dsurv.models.saving.frailty import check_knows_no_cluster
from dsurv.models.saving.record import Record
from dsurv.models.saving.values import read_value, write_value

_ROUTED_METHODS = ("fit", "predict", "score")


class _Estimator(NamedTuple):
    kind: type
    write: Callable[[Any], dict[str, Any]]
    read: Callable[[Any, Record, Record], None]  # from the fit's and the covariates' sections
    check_anonymous: Callable[[Any], None] = check_knows_no_cluster


_ESTIMATORS = {
    "HazardRegression": _Estimator(
        HazardRegression, hazard.write_regression, hazard.read_regression
    ),
    "HazardLasso": _Estimator(HazardLasso, hazard.write_lasso, hazard.read_lasso),
    "HazardBoosting": _Estimator(HazardBoosting, hazard.write_boosting, hazard.read_boosting),
    "AalenRidge": _Estimator(AalenRidge, aalen.write_fit, aalen.read_fit, aalen.check_anonymous),
}


def write_model(model: Any, include_data: bool) -> dict[str, Any]:
    name = next((name for name, own in _ESTIMATORS.items() if type(model) is own.kind), None)
    if name is None:
        raise TypeError(
            f"{type(model).__name__} cannot be saved, as a file holds no code. Save one of dsurv's "
            "own estimators, or use pickle."
        )
    check_is_fitted(model)
    if not include_data:
        _ESTIMATORS[name].check_anonymous(model)
    counts = model._rows_and_subjects
    has_data = include_data and isinstance(model, AalenRidge)
    return {
        "estimator": name,
        "parameters": {
            own: _write_parameter(own, value) for own, value in model.get_params(False).items()
        },
        "requests": {method: _requests(model, method) for method in _ROUTED_METHODS},
        "weight_type": model.weight_type_,
        "rows_and_subjects": None if counts is None else np.array(counts),
        "covariates": write_covariates(model._encoder),
        "fit": _ESTIMATORS[name].write(model),
        "data": aalen.write_data(model) if has_data else None,
    }


def read_model(saved: Record) -> Any:
    name = saved.get("estimator", str)
    saved.require(name in _ESTIMATORS, "estimator", "one of dsurv's")
    kind, _, read, _ = _ESTIMATORS[name]
    model, parameters = kind(), saved.get("parameters", dict)
    saved.require(parameters.keys() <= model.get_params().keys(), "parameters", f"those of {name}")
    model.set_params(**{own: read_value(value) for own, value in parameters.items()})
    for method in _ROUTED_METHODS:
        if requests := saved.record("requests").get(method, dict):
            with config_context(enable_metadata_routing=True):
                getattr(model, f"set_{method}_request")(**requests)
    model.weight_type_ = saved.get("weight_type")
    saved.require(model.weight_type_ in (None, "frequency", "sampling"), "weight_type", "a kind")
    counts = saved.optional(saved.indices, "rows_and_subjects", 2, 1, 2**62)
    model._rows_and_subjects = None if counts is None else tuple(counts.tolist())
    read(model, saved.record("fit"), saved.record("covariates"))
    if isinstance(model, AalenRidge) and (data := saved.optional(saved.record, "data")):
        aalen.read_data(model, data)
    return model


def _write_parameter(name: str, value: Any) -> Any:
    try:
        return write_value(value)
    except TypeError as error:
        raise TypeError(
            f"{name} cannot be saved: {error}. Replace it by a number, a list or the like, with "
            f"model.set_params({name}=...), which leaves the fit as it is."
        ) from None


def _requests(model: Any, method: str) -> dict[str, Any]:
    """What set_fit_request and its like asked scikit-learn to route."""
    requests = getattr(model.get_metadata_routing(), method).requests
    return {name: alias for name, alias in requests.items() if alias is not None}
