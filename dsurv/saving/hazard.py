"""The "fit" section of the discrete-time models."""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dsurv._core.likelihood.frailty import MAX_SD
from dsurv.data.checks import check_output_size
from dsurv.data.covariates import Groups
from dsurv.data.outcome import MAX_CAUSES
from dsurv.data.spells import MAX_PERIODS
from dsurv.records import Boosting, FittedFrailty, HazardFit, for_each_cause
from dsurv.saving.covariates import read_covariates, read_index, write_labels
from dsurv.saving.fields import Fields, named
from dsurv.saving.values import read_value, write_value
from dsurv.solvers.boosting.replay import BoostPath
from dsurv.solvers.lasso.choice import LassoChoice
from dsurv.solvers.lasso.path import LassoPath
from dsurv.solvers.likelihood.time_basis import TimeBasis
from dsurv.solvers.regression.fit import Regression
from dsurv.solvers.regression.sandwich import Freedom
from dsurv.spec.baselines import MAX_BASIS, Baseline
from dsurv.spec.links import get_link

_LARGEST_SD = MAX_SD * 1.001  # the fit limits the variance, whose root is rounded


def _write(fit: HazardFit[Any], include_data: bool, details: dict[str, Any]) -> dict[str, Any]:
    shared = named(fit, "link times coef baseline ranks_by_curves")
    shared |= named(fit, "cause_log_shares cause_means cause_event_shares")
    shared["causes"] = write_labels(fit.causes)
    shared["frailty"] = fit.frailty and _write_frailty(fit.frailty, include_data)
    return {"fit": shared | details, "data": None}


def _read(file: Fields, **common: Any) -> tuple[HazardFit[Any], Fields]:
    """The record without its details, and the section that holds those."""
    saved = file.section("fit")
    times = saved.indices("times", None, 1, 2**53)
    is_grid = 0 < len(times) <= MAX_PERIODS and (np.diff(times) == 1).all()
    saved.require(is_grid, "times", "consecutive periods")
    encoder, causes = read_covariates(file.section("covariates"), times), _read_causes(saved)
    by_cause, n_causes = ((), 1) if causes is None else (causes.shape, len(causes))
    p, q, competes = len(encoder.names), len(times), n_causes > 1
    layers = n_causes * encoder.effects.depth
    check_output_size("The model", layers, n_causes * q, "Use fewer periods.")
    frailty = saved.optional(saved.section, "frailty")
    fit = HazardFit(
        **common,
        encoder=encoder,
        coef=saved.coefficients("coef", (*by_cause, p)),
        times=times,
        link=get_link(saved.get("link")).name,
        causes=causes,
        baseline=saved.numbers("baseline", (*by_cause, q), -inf, inf),
        frailty=None if frailty is None else _read_frailty(frailty),
        ranks_by_curves=saved.get("ranks_by_curves", bool),
        cause_log_shares=saved.numbers("cause_log_shares", by_cause, -inf) if competes else None,
        cause_event_shares=saved.optional(saved.numbers, "cause_event_shares", (n_causes, q), 0, 1),
        cause_means=saved.coefficients("cause_means", (p,)) if competes else None,
        details=None,
    )
    if competes:
        saved.require(fit.link == "logit", "link", "logit with several causes")
        saved.require(frailty is None, "frailty", "null with several causes")
        saved.require((fit.baseline < inf).all(), "baseline", "below inf with several causes")
    return fit, saved


def _read_causes(saved: Fields) -> NDArray[Any] | None:
    causes = read_value(saved.get("causes"))
    if causes is None:
        return None
    is_listed = isinstance(causes, np.ndarray) and causes.ndim == 1
    saved.require(is_listed and 0 < len(causes) <= MAX_CAUSES, "causes", "an array of labels")
    if all(isinstance(label, str) for label in causes):
        causes = causes.astype(str)
    is_valid = causes.dtype.kind in "biufU" and (causes[1:] > causes[:-1]).all()
    saved.require(is_valid, "causes", "sorted numbers or text")
    return causes


def _write_frailty(frailty: FittedFrailty, include_data: bool) -> dict[str, Any]:
    if len(table := frailty.effects) and not include_data:
        raise ValueError(
            f"The model holds the label and the risk of each of {len(table):,} clusters in "
            f"{table.index.name!r}, which may be people. model.marginal().save(path) leaves them "
            "out, and predicts every cluster as a new one. model.save(path, include_data=True) "
            "keeps them."
        )
    return named(frailty, "sd normal_at") | {
        "column": write_labels(table.index.name),
        "clusters": write_labels(table.index),
        "effects": table["estimate"].to_numpy(),
        "std_errors": table["std_error"].to_numpy(),
    }


def _read_frailty(saved: Fields) -> FittedFrailty:
    index, normal_at = read_index(saved, "clusters"), saved.get("normal_at", str)
    saved.require(index.is_unique, "clusters", "distinct")
    saved.require(normal_at in ("origin", "entry"), "normal_at", "origin or entry")
    index.name = read_value(saved.get("column"))
    columns = {
        "estimate": saved.coefficients("effects", index.shape),
        "std_error": saved.statistics("std_errors", index.shape),
    }
    return FittedFrailty(
        saved.number("sd", 0, _LARGEST_SD), normal_at, pd.DataFrame(columns, index)
    )


def write_regression(fit: HazardFit[Regression], include_data: bool) -> dict[str, Any]:
    details = fit.details._asdict()
    details["baseline_kind"] = write_value(fit.details.baseline_kind)
    details["error_df"] = fit.details.error_df and fit.details.error_df._asdict()
    return _write(fit, include_data, details)


def read_regression(file: Fields, **common: Any) -> HazardFit[Regression]:
    fit, saved = _read(file, **common)
    p, basis = fit.coef.size, saved.numbers("baseline_basis", (fit.baseline.size, None))
    size, kind, freedom = p + basis.shape[1], read_value(saved.get("baseline_kind")), None
    saved.require(isinstance(kind, Baseline | None), "baseline_kind", "a baseline")
    if df := saved.optional(saved.section, "error_df"):
        sizes = {"coef": p, "terms": len(fit.encoder.terms) * fit.n_causes, "levels": fit.n_causes}
        freedom = Freedom(**{name: df.numbers(name, (n,), 1, inf) for name, n in sizes.items()})
    details = Regression(
        deviance=saved.number("deviance"),
        df=saved.number("df"),
        aic=saved.number("aic"),
        aic_df=saved.number("aic_df"),
        bic=saved.number("bic"),
        robust=saved.get("robust", bool),
        baseline_kind=kind,
        baseline_penalty=saved.statistic("baseline_penalty"),
        frailty_fixed_sd=saved.optional(saved.number, "frailty_fixed_sd"),
        frailty_sd_error=saved.statistic("frailty_sd_error"),
        outcome_digest=saved.numbers("outcome_digest", (2,)),
        means=saved.numbers("means", (p,)),
        baseline_basis=basis,
        baseline_noise=saved.optional(saved.numbers, "baseline_noise", basis.shape[:1], 0),
        covariance=saved.statistics("covariance", (size, size)),
        coef_df=saved.numbers("coef_df", (size,), -1e100, 1e100),
        coef_test_df=saved.numbers("coef_test_df", (size,), -1e100, 1e100),
        standardized_coef=saved.numbers("standardized_coef", (p,)),
        standardized_covariance=saved.numbers("standardized_covariance", (p, p)),
        error_df=freedom,
    )
    return replace(fit, details=details)


def write_lasso(fit: HazardFit[LassoChoice], include_data: bool) -> dict[str, Any]:
    details = named(fit.details, "alpha deviance prior_scale penalty_scales")
    details["path"] = named(fit.details.path, "alphas coefs baselines deviances scales frailty_sds")
    details["path"]["criterion"] = fit.details.criterion
    return _write(fit, include_data, details)


def read_lasso(file: Fields, **common: Any) -> HazardFit[LassoChoice]:
    fit, saved = _read(file, **common)
    path = saved.section("path")
    alphas = path.numbers("alphas", (None,), 0)
    path.require(len(alphas), "alphas", "one or more")
    details = LassoChoice(
        alpha=saved.number("alpha", 0),
        deviance=saved.number("deviance"),
        prior_scale=saved.optional(saved.number, "prior_scale", 0),
        penalty_scales=saved.optional(saved.numbers, "penalty_scales", fit.coef.shape, 0),
        path=LassoPath(
            alphas=alphas,
            coefs=path.statistics("coefs", alphas.shape + fit.coef.shape),
            baselines=path.statistics("baselines", alphas.shape + fit.baseline.shape),
            times=fit.times,
            deviances=path.statistics("deviances", alphas.shape),
            scales=path.numbers("scales", fit.coef.shape[-1:], 0),
            causes=fit.causes,
            frailty_sds=path.optional(path.statistics, "frailty_sds", alphas.shape),
        ),
        criterion=path.optional(path.statistics, "criterion", alphas.shape),
    )
    return replace(fit, details=details)


def write_boosting(fit: HazardFit[Boosting], include_data: bool) -> dict[str, Any]:
    path, n_estimators, names = fit.details
    if is_by_cause := isinstance(names, pd.MultiIndex):
        names = names.get_level_values(1)[: len(names) // fit.n_causes]
    steps = named(path, "learners increments train_risk resample_risks means scales frailty_sds")
    steps |= named(path, "start_baseline baseline_shifts basis_coefs") | {
        "group_columns": path.groups.order,
        "group_starts": path.groups.starts,
        "basis_size": path.basis.size_by_cause,
        "basis_order": path.basis.order,
        "basis_first": path.basis.first,
        "basis_values": path.basis.values,
    }
    details = {
        "n_estimators": n_estimators,
        "learning_rate": path.learning_rate,
        "group_names": write_labels(names),
        "groups_by_cause": is_by_cause,
        "path": steps,
    }
    return _write(fit, include_data, details)


def read_boosting(file: Fields, **common: Any) -> HazardFit[Boosting]:
    fit, saved = _read(file, **common)
    causes = fit.causes if saved.get("groups_by_cause", bool) else None
    names, path = for_each_cause(read_index(saved, "group_names"), causes), saved.section("path")
    groups = _read_groups(path, len(names), fit.coef.size)
    basis = _read_basis(path, len(fit.times), fit.n_causes)
    learners = path.indices("learners", None, -1, len(groups) - 1)
    n_increments = int(np.append(np.diff(groups.starts), basis.size)[learners].sum())
    steps, columns = (len(learners) + 1,), fit.coef.shape[-1:]
    risks = path.optional(path.statistics, "resample_risks", (None, None))
    path.require(risks is None or risks.size, "resample_risks", "null, if it is empty")
    run = BoostPath(
        learners=learners,
        train_risk=path.numbers("train_risk", steps),
        resample_risks=risks,
        times=fit.times,
        learning_rate=saved.number("learning_rate", 0),
        means=path.numbers("means", columns),
        scales=path.numbers("scales", columns, 0),
        causes=fit.causes,
        frailty_sds=path.optional(path.numbers, "frailty_sds", steps, 0, _LARGEST_SD),
        groups=groups,
        basis=basis,
        start_baseline=path.numbers("start_baseline", (fit.baseline.size,), -inf, inf),
        baseline_shifts=path.numbers("baseline_shifts", steps),
        increments=path.coefficients("increments", (n_increments,)),
        effects=fit.effects,
        basis_coefs=path.optional(path.coefficients, "basis_coefs", (*steps, basis.size)),
    )
    return replace(fit, details=Boosting(run, saved.count("n_estimators", 0, len(learners)), names))


def _read_groups(saved: Fields, count: int, p: int) -> Groups:
    order = saved.indices("group_columns", p, 0, p - 1)
    saved.require(len(np.unique(order)) == p, "group_columns", "distinct")
    starts = saved.indices("group_starts", count + 1, 0, p)
    is_rising = starts[0] == 0 and starts[-1] == p and (np.diff(starts) > 0).all()
    saved.require(is_rising, "group_starts", f"rising from 0 to {p}")
    return Groups(order, starts)


def _read_basis(saved: Fields, n_periods: int, n_causes: int) -> TimeBasis:
    size = saved.count("basis_size", 1, n_periods + MAX_BASIS)
    values = saved.numbers("basis_values", (n_periods, None))
    first = saved.indices("basis_first", n_periods, 0, size - values.shape[1])
    return TimeBasis(first, values, size, saved.count("basis_order", 0, 5), n_causes)
