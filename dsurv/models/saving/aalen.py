"""The "fit" and "data" sections of Aalen's model."""

from math import inf
from typing import Any

import numpy as np
from scipy import sparse

from dsurv.data.clusters import Clusters
from dsurv.data.event_times import spells_at_event_times
from dsurv.data.outcome import make_target
from dsurv.data.sample import Sample, read_sample
from dsurv.models.aalen import AalenRidge
from dsurv.models.saving.covariates import read_covariates
from dsurv.models.saving.record import Record
from dsurv.solvers.aalen.anonymity import LEAST_PEOPLE
from dsurv.solvers.aalen.path import AalenPath
from dsurv.solvers.aalen.problem import MAX_COLUMNS
from dsurv.solvers.aalen.tuning import RidgeSearch


def check_anonymous(model: AalenRidge) -> None:
    if not model._is_anonymous():
        raise ValueError(
            f"The model has a step or a time that rests on fewer than {LEAST_PEOPLE} people, so a "
            "file would give away their covariates and their times. model.coarsen().save(path) "
            "pools the steps on a coarser grid. model.save(path, include_data=True) keeps them, "
            "with the training rows."
        )


def write_fit(model: AalenRidge) -> dict[str, Any]:
    path = model.path_
    try:
        robust = path._robust_variances
    except ValueError:  # too large for robust inference, which need not stop a save
        robust = np.full(path.increments.shape, np.nan)
    return {
        "times": path.times,
        "first_entry": model._first_entry,
        "last_time": model._end,
        "standardize": bool(model._standardize),
        "intercept": model.intercept_,
        "coef": model.coef_,
        "std_errors": model._errors_to_keep(),
        "time_shares": model._shares,
        "increments": path.increments,
        "increment_variances": path.increment_variances,
        "robust_variances": robust,
        "are_chances": model._are_chances,
        "anonymous": model._is_anonymous(),
        "alphas": path.alphas,
        "alpha_by_time": np.ndim(model.alpha_) > 0,
        "search": path.search and {"alphas": path.search.alphas, "brier": path.search.brier},
    }


def read_fit(model: AalenRidge, saved: Record, covariates: Record) -> None:
    model._remember(read_covariates(covariates, None))
    times, p = saved.numbers("times", (None,), 0), len(model.coef_names_)
    saved.require(len(times) and (np.diff(times, prepend=0) > 0).all(), "times", "rising")
    saved.require(p <= MAX_COLUMNS, "coef", f"at most {MAX_COLUMNS} numbers")
    search = None
    if tried := saved.optional(saved.record, "search"):
        alphas = tried.numbers("alphas", (None,), 0)
        search = RidgeSearch(alphas, tried.statistics("brier", alphas.shape))
    path = AalenPath(
        times=times,
        increments=saved.coefficients("increments", (len(times), p + 1)),
        increment_variances=saved.statistics("increment_variances", (len(times), p + 1)),
        alphas=saved.numbers("alphas", times.shape, 0),
        search=search,
        _robust=saved.optional(saved.statistics, "robust_variances", (len(times), p + 1)),
    )
    model._store(path, saved.get("alpha_by_time", bool))
    chances = saved.optional(saved.array, "are_chances", times.shape, "b")
    model._are_chances = None if chances is None else chances.view(np.uint8) != 0
    model._was_anonymous = saved.get("anonymous", bool)
    model.intercept_, model.coef_ = saved.number("intercept"), saved.coefficients("coef", (p,))
    model._origin, model._end = 0.0, saved.number("last_time", times[-1])
    model._first_entry = saved.number("first_entry", 0, times[-1])
    model._standardize = saved.get("standardize", bool)
    model._shares = saved.numbers("time_shares", times.shape)
    model._saved_errors = saved.optional(saved.statistics, "std_errors", (p + 1,))
    model._sample, model._clusters, model._basis = None, None, None


def write_data(model: AalenRidge) -> dict[str, Any] | None:
    if model._sample is None and not model._is_anonymous():
        return None  # its steps are all that it has of the data, and it has no other way to a file
    (covariates, outcome, weight, _), clusters = model._training_sample(), model._clusters
    X: Any = covariates.values
    if hasattr(X, "tocsr"):
        rows = X.tocsr()
        X = {"values": rows.data, "columns": rows.indices, "row_starts": rows.indptr}
    return {
        "X": X,
        "entry": outcome.entry,
        "time": outcome.time,
        "event": outcome.event,
        "subject": outcome.subject,
        "weight": weight,
        "basis": model._basis,
        "plain_sandwich": model._has_plain_sandwich,
        "clusters": clusters and {"of_row": clusters.of_row, "copies": clusters.copies},
    }


def read_data(model: AalenRidge, saved: Record) -> None:
    """These rows reach the compiled core, so they pass the same checks as those of a fit."""
    time = saved.numbers("time", (None,))
    n, p = len(time), len(model.coef_)
    event = saved.array("event", (n,), "b").view(np.uint8) != 0  # a stored byte may exceed 1
    y = make_target(time, event, entry=saved.numbers("entry", (n,)))
    X = _read_sparse(saved.record("X"), n, p) if isinstance(saved.get("X"), dict) else None
    sample = read_sample(
        saved.array("X", (n, p), "f") if X is None else X,
        y,
        saved.numbers("weight", (n,)),
        "frequency",
    ).copy()
    times = spells_at_event_times(sample.outcome, sample.weight).times
    saved.require(np.array_equal(times, model.times_), "time", "that of the fit's events")
    model._sample = Sample(
        sample.covariates._replace(names=model.coef_names_),
        sample.outcome._replace(subject=saved.optional(saved.indices, "subject", n, 0, n - 1)),
        sample.weight,
        model.weight_type_ == "sampling",  # the weights are on their final scale already
    )
    model._basis, model._was_anonymous = saved.optional(saved.coefficients, "basis", (p, p)), False
    model._has_plain_sandwich = saved.get("plain_sandwich", bool)
    if clusters := saved.optional(saved.record, "clusters"):
        copies = clusters.numbers("copies", (None,), 1e-50, inf)
        model._clusters = Clusters(clusters.indices("of_row", n, 0, len(copies) - 1), copies)


def _read_sparse(saved: Record, n: int, p: int) -> Any:
    values = saved.array("values", (None,), "f")
    columns = saved.indices("columns", len(values), 0, p - 1)
    starts = saved.indices("row_starts", n + 1, 0, len(values))
    is_rising = starts[0] == 0 and starts[-1] == len(values) and (np.diff(starts) >= 0).all()
    saved.require(is_rising, "row_starts", "rising through the values")
    return sparse.csr_array((values, columns, starts), shape=(n, p))
