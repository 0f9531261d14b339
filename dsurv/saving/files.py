"""A model file's top level: which estimator, its parameters, and its sections."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsurv.records import Fit
from dsurv.saving import aalen, hazard
from dsurv.saving.archive import pack, replace_file, unpack
from dsurv.saving.covariates import write_covariates
from dsurv.saving.fields import Fields
from dsurv.saving.values import read_value, write_value

ROUTED_METHODS = ("fit", "predict", "score")

# By estimator: what writes a record's sections, given `include_data`, and what reads them.
_SECTIONS: dict[str, tuple[Callable[[Any, bool], dict[str, Any]], Callable[..., Fit]]] = {
    "HazardRegression": (hazard.write_regression, hazard.read_regression),
    "HazardLasso": (hazard.write_lasso, hazard.read_lasso),
    "HazardBoosting": (hazard.write_boosting, hazard.read_boosting),
    "AalenRidge": (aalen.write_fit, aalen.read_fit),
}


class Stored(NamedTuple):
    estimator: str
    parameters: dict[str, Any]
    requests: dict[str, dict[str, Any]]  # by method: what scikit-learn was asked to route
    fit: Fit


def write(path: str | PathLike[str], stored: Stored, include_data: bool) -> None:
    name, parameters, requests, fit = stored
    sections, counts = _SECTIONS[name][0](fit, include_data), fit.rows_and_subjects
    fields = {
        "estimator": name,
        "parameters": {key: _write_parameter(key, value) for key, value in parameters.items()},
        "requests": {
            method: {key: alias for key, alias in asked.items() if alias is not None}
            for method, asked in requests.items()
        },
        "weight_type": fit.weight_type,
        "rows_and_subjects": None if counts is None else np.array(counts),
        "covariates": write_covariates(fit.encoder),
    }
    content = pack(fields | sections)
    try:
        _read(unpack(BytesIO(content)))
    except ValueError as error:
        raise ValueError(f"The model is not saved, as it would not load: {error}") from error
    replace_file(Path(path).expanduser(), content)


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[Stored]:
    """Any error in the block is put down to the file too."""
    source = Path(path).expanduser()
    if source.exists() and not source.is_file():
        raise ValueError(f"{source} is not a file. Give the path that the model was saved to.")
    with source.open("rb") as file:
        try:
            yield _read(unpack(file))
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"{source} cannot be loaded: {error}") from error
        except Exception as error:  # zipfile, NumPy and SciPy each have their own kinds
            raise ValueError(f"{source} cannot be loaded: it is damaged ({error!r}).") from error


def _read(saved: Fields) -> Stored:
    name, weight_type = saved.get("estimator", str), saved.get("weight_type")
    saved.require(name in _SECTIONS, "estimator", "one of dsurv's")
    saved.require(weight_type in (None, "frequency", "sampling"), "weight_type", "a kind")
    counts = saved.optional(saved.indices, "rows_and_subjects", 2, 1, 2**62)
    rows_and_subjects = None if counts is None else tuple(counts.tolist())
    return Stored(
        name,
        {key: read_value(value) for key, value in saved.get("parameters", dict).items()},
        {method: saved.section("requests").get(method, dict) for method in ROUTED_METHODS},
        _SECTIONS[name][1](saved, weight_type=weight_type, rows_and_subjects=rows_and_subjects),
    )


def _write_parameter(name: str, value: Any) -> Any:
    try:
        return write_value(value)
    except TypeError as error:
        raise TypeError(
            f"{name} cannot be saved: {error}. Replace it by a number, a list or the like, with "
            f"model.set_params({name}=...), which leaves the fit as it is."
        ) from None
