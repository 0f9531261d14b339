"""The "fit" and "data" sections of Aalen's model."""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from scipy import sparse

from dsurv.data.clusters import Clusters
from dsurv.data.event_times import spells_at_event_times
from dsurv.data.outcome import make_target
from dsurv.data.sample import Sample, read_sample
from dsurv.inference.aalen import errors_to_keep, training_rows
from dsurv.records import AalenFit, TrainingRows
from dsurv.saving.coarsening import is_anonymous
from dsurv.saving.covariates import read_covariates
from dsurv.saving.fields import Fields, named
from dsurv.solvers.aalen.anonymity import LEAST_PEOPLE
from dsurv.solvers.aalen.path import AalenPath
from dsurv.solvers.aalen.problem import MAX_COLUMNS
from dsurv.solvers.aalen.tuning import RidgeSearch


def write_fit(fit: AalenFit, include_data: bool) -> dict[str, Any]:
    path, anonymous = fit.path, is_anonymous(fit)
    if not (anonymous or include_data):
        raise ValueError(
            f"The model has a step or a time that rests on fewer than {LEAST_PEOPLE} people, so a "
            "file would give away their covariates and their times. model.coarsen().save(path) "
            "pools the steps on a coarser grid. model.save(path, include_data=True) keeps them, "
            "with the training rows."
        )
    try:
        robust = path.robust_variances
    except ValueError:  # too large for robust inference, which need not stop a save
        robust = np.full(path.increments.shape, np.nan)
    fields = named(fit, "times first_entry last_time standardize intercept coef time_shares")
    fields |= named(fit, "are_chances alpha_by_time") | {
        **named(path, "increments increment_variances alphas"),
        "std_errors": errors_to_keep(fit),
        "robust_variances": robust,
        "anonymous": anonymous,
        "search": path.search and named(path.search, "alphas brier"),
    }
    # A fit whose steps are all that it has of the data has no other way to a file.
    has_rows = include_data and (fit.rows is not None or anonymous)
    return {"fit": fields, "data": _write_rows(training_rows(fit)) if has_rows else None}


def read_fit(file: Fields, **common: Any) -> AalenFit:
    saved, encoder = file.section("fit"), read_covariates(file.section("covariates"), None)
    times, p, search = saved.numbers("times", (None,), 0), len(encoder.names), None
    saved.require(len(times) and (np.diff(times, prepend=0) > 0).all(), "times", "rising")
    saved.require(p <= MAX_COLUMNS, "coef", f"at most {MAX_COLUMNS} numbers")
    if tried := saved.optional(saved.section, "search"):
        alphas = tried.numbers("alphas", (None,), 0)
        search = RidgeSearch(alphas, tried.statistics("brier", alphas.shape))
    shape, chances = (len(times), p + 1), saved.optional(saved.flags, "are_chances", len(times))
    fit = AalenFit(
        **common,
        encoder=encoder,
        coef=saved.coefficients("coef", (p,)),
        times=times,
        intercept=saved.number("intercept"),
        path=AalenPath(
            times=times,
            increments=saved.coefficients("increments", shape),
            increment_variances=saved.statistics("increment_variances", shape),
            alphas=saved.numbers("alphas", times.shape, 0),
            search=search,
            sandwich=saved.optional(saved.statistics, "robust_variances", shape),
        ),
        alpha_by_time=saved.get("alpha_by_time", bool),
        standardize=saved.get("standardize", bool),
        first_entry=saved.number("first_entry", 0, times[-1]),
        last_time=saved.number("last_time", times[-1]),
        time_shares=saved.numbers("time_shares", times.shape),
        are_chances=chances,
        rows=None,
        std_errors=saved.optional(saved.statistics, "std_errors", (p + 1,)),
        anonymous=saved.get("anonymous", bool),
    )
    data = file.optional(file.section, "data")
    return fit if data is None else replace(fit, rows=_read_rows(data, fit), anonymous=False)


def _write_rows(rows: TrainingRows) -> dict[str, Any]:
    X: Any = rows.sample.covariates.values
    if not isinstance(X, np.ndarray):
        X = X.tocsr()
        X = {"values": X.data, "columns": X.indices, "row_starts": X.indptr}
    return {
        "X": X,
        **named(rows.sample.outcome, "entry time event subject"),
        "weight": rows.sample.weight,
        **named(rows, "basis plain_sandwich"),
        "clusters": rows.clusters and named(rows.clusters, "of_row copies"),
    }


def _read_rows(saved: Fields, fit: AalenFit) -> TrainingRows:
    """These rows reach the compiled core, so they pass the same checks as those of a fit."""
    time = saved.numbers("time", (None,))
    n, p, clusters = len(time), len(fit.coef), None
    y = make_target(time, saved.flags("event", n), entry=saved.numbers("entry", (n,)))
    is_sparse = isinstance(saved.get("X"), dict)
    X = _read_sparse(saved.section("X"), n, p) if is_sparse else saved.array("X", (n, p), "f")
    sample = read_sample(X, y, saved.numbers("weight", (n,)), "frequency").copy()
    times = spells_at_event_times(sample.outcome, sample.weight).times
    saved.require(np.array_equal(times, fit.times), "time", "that of the fit's events")
    sample = Sample(
        sample.covariates._replace(names=fit.encoder.names),
        sample.outcome._replace(subject=saved.optional(saved.indices, "subject", n, 0, n - 1)),
        sample.weight,
        fit.weight_type == "sampling",  # the weights are on their final scale already
    )
    if units := saved.optional(saved.section, "clusters"):
        copies = units.numbers("copies", (None,), 1e-50, inf)
        clusters = Clusters(units.indices("of_row", n, 0, len(copies) - 1), copies)
    basis = saved.optional(saved.coefficients, "basis", (p, p))
    return TrainingRows(sample, clusters, basis, saved.get("plain_sandwich", bool))


def _read_sparse(saved: Fields, n: int, p: int) -> Any:
    values = saved.array("values", (None,), "f")
    columns = saved.indices("columns", len(values), 0, p - 1)
    starts = saved.indices("row_starts", n + 1, 0, len(values))
    is_rising = starts[0] == 0 and starts[-1] == len(values) and (np.diff(starts) >= 0).all()
    saved.require(is_rising, "row_starts", "rising through the values")
    return sparse.csr_array((values, columns, starts), shape=(n, p))
