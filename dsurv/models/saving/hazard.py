"""The "fit" section of the discrete-time models."""

from math import inf
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dsurv.data.checks import check_output_size
from dsurv.data.covariates import Groups
from dsurv.data.links import get_link
from dsurv.data.outcome import MAX_CAUSES
from dsurv.data.spells import MAX_PERIODS
from dsurv.models.base import for_each_cause
from dsurv.models.boosting import HazardBoosting
from dsurv.models.hazard import HazardModel
from dsurv.models.lasso import HazardLasso
from dsurv.models.regression import HazardRegression
from dsurv.models.saving.covariates import read_covariates, read_index, write_labels
from dsurv.models.saving.frailty import LARGEST_SD, read_frailty, write_frailty
from dsurv.models.saving.record import Record
from dsurv.models.saving.values import read_value, write_value
from dsurv.solvers.baseline import MAX_BASIS, Baseline, TimeBasis
from dsurv.solvers.lasso import LassoPath
from dsurv.solvers.regression import Regression
from dsurv.solvers.replay import BoostPath
from dsurv.solvers.sandwich import Freedom


def _write_shared(model: HazardModel) -> dict[str, Any]:
    return {
        "link": model._link,
        "times": model.times_,
        "causes": None if model.causes_ is None else write_labels(model.causes_),
        "coef": model.coef_,
        "baseline": model.baseline_,
        "cause_log_shares": model._log_shares if model._competes else None,
        "cause_means": model._means if model._competes else None,
        "cause_event_shares": model._event_shares,
        "ranks_by_curves": model._ranks_by_curves,
        "frailty": write_frailty(model),
    }


def _read_shared(model: HazardModel, saved: Record, covariates: Record) -> None:
    times = model.times_ = saved.indices("times", None, 1, 2**53)
    is_grid = 0 < len(times) <= MAX_PERIODS and (np.diff(times) == 1).all()
    saved.require(is_grid, "times", "consecutive periods")
    model._origin, model._end = float(times[0] - 1), float(times[-1])
    model._link = get_link(saved.get("link")).name
    model._remember(read_covariates(covariates, times))
    causes = model.causes_ = _read_causes(saved)
    by_cause, p = () if causes is None else causes.shape, len(model.coef_names_)
    model._effects = model._encoder.effects.for_causes(1 if causes is None else len(causes), p)
    layers, slots = (model._effects.n_causes * own for own in (model._effects.depth, len(times)))
    check_output_size("The model", layers, slots, "Use fewer periods.")
    model.coef_ = saved.coefficients("coef", (*by_cause, p))
    model.baseline_ = saved.numbers("baseline", (*by_cause, len(times)), -inf, inf)
    if model._competes:
        saved.require(model._link == "logit", "link", "logit with several causes")
        saved.require(saved.get("frailty") is None, "frailty", "null with several causes")
        saved.require((model.baseline_ < inf).all(), "baseline", "below inf with several causes")
        model._log_shares = saved.numbers("cause_log_shares", by_cause, -inf)
        model._means = saved.coefficients("cause_means", (p,))
    shape = model._effects.n_causes, len(times)
    model._event_shares = saved.optional(saved.numbers, "cause_event_shares", shape, 0, 1)
    model._ranks_by_curves = saved.get("ranks_by_curves", bool)
    read_frailty(model, saved.optional(saved.record, "frailty"))


def _read_causes(saved: Record) -> NDArray[Any] | None:
    causes = read_value(saved.get("causes"))
    if causes is None:
        return None
    is_listed = isinstance(causes, np.ndarray) and causes.ndim == 1
    saved.require(is_listed and 0 < len(causes) <= MAX_CAUSES, "causes", "an array of labels")
    if all(isinstance(own, str) for own in causes):
        causes = causes.astype(str)
    is_valid = causes.dtype.kind in "biufU" and (causes[1:] > causes[:-1]).all()
    saved.require(is_valid, "causes", "sorted numbers or text")
    return causes


def write_regression(model: HazardRegression) -> dict[str, Any]:
    fit = model._fit
    fixed_sd = None if model._frailty is None else model._frailty[1]
    return _write_shared(model) | {
        "deviance": model.deviance_,
        "df": model.df_,
        "aic": model.aic_,
        "aic_df": fit.aic_df,
        "bic": model.bic_,
        "robust": model._is_robust,
        "baseline_kind": write_value(model._baseline),
        "baseline_penalty": model.baseline_penalty_,
        "frailty_fixed_sd": None if fixed_sd is None else float(fixed_sd),
        "frailty_sd_error": fit.frailty_sd_error,
        "outcome_digest": model._outcome_digest,
        "means": fit.centre,
        "baseline_basis": fit.basis,
        "baseline_noise": fit.unresolved,
        "covariance": fit.covariance,
        "coef_df": fit.df,
        "coef_test_df": fit.test_df,
        "standardized_coef": fit.standardised[0],
        "standardized_covariance": fit.standardised[1],
        "error_df": fit.freedom and fit.freedom._asdict(),
    }


def read_regression(model: HazardRegression, saved: Record, covariates: Record) -> None:
    _read_shared(model, saved, covariates)
    p, basis = model.coef_.size, saved.numbers("baseline_basis", (model.baseline_.size, None))
    size = p + basis.shape[1]
    fit = model._fit = Regression(
        coef=model.coef_.flatten(),
        baseline=model.baseline_.flatten(),
        deviance=saved.number("deviance"),
        centre=saved.numbers("means", (p,)),
        basis=basis,
        unresolved=saved.optional(saved.numbers, "baseline_noise", basis.shape[:1], 0),
        covariance=saved.statistics("covariance", (size, size)),
        df=saved.numbers("coef_df", (size,), -1e100, 1e100),
        test_df=saved.numbers("coef_test_df", (size,), -1e100, 1e100),
        total_df=saved.number("df"),
        standardised=(
            saved.numbers("standardized_coef", (p,)),
            saved.numbers("standardized_covariance", (p, p)),
        ),
        baseline_penalty=saved.statistic("baseline_penalty"),
        frailty_sd=model._sd,
        frailty_sd_error=saved.statistic("frailty_sd_error"),
        freedom=_read_freedom(model, saved.optional(saved.record, "error_df")),
        aic_df=saved.number("aic_df"),
    )
    model.covariance_, model.baseline_penalty_ = fit.covariance[:p, :p], fit.baseline_penalty
    model.deviance_, model.log_likelihood_ = fit.deviance, -fit.deviance / 2
    model.df_, model.aic_, model.bic_ = fit.total_df, saved.number("aic"), saved.number("bic")
    model._is_robust = saved.get("robust", bool)
    model._baseline = read_value(saved.get("baseline_kind"))
    saved.require(isinstance(model._baseline, Baseline | None), "baseline_kind", "a baseline")
    model._outcome_digest = saved.numbers("outcome_digest", (2,))
    model._frailty, model.frailty_sd_error_ = None, None
    if model.cluster_effects_ is not None:
        fixed_sd = saved.optional(saved.number, "frailty_fixed_sd")
        model._frailty = model.cluster_effects_.index.name, fixed_sd
        model.frailty_sd_error_ = fit.frailty_sd_error


def _read_freedom(model: HazardRegression, saved: Record | None) -> Freedom | None:
    if saved is None:
        return None
    n_causes = model._effects.n_causes
    return Freedom(
        saved.numbers("coef", (model.coef_.size,), 1, inf),
        saved.numbers("terms", (len(model._encoder.terms) * n_causes,), 1, inf),
        saved.numbers("levels", (n_causes,), 1, inf),
    )


def write_lasso(model: HazardLasso) -> dict[str, Any]:
    path = model.path_
    return _write_shared(model) | {
        "alpha": model.alpha_,
        "deviance": model.deviance_,
        "prior_scale": model.prior_scale_,
        "penalty_scales": model.penalty_scales_,
        "path": {
            "alphas": path.alphas,
            "coefs": path.coefs,
            "baselines": path.baselines,
            "deviances": path.deviances,
            "criterion": model.criterion_,
            "scales": path.scales,
            "frailty_sds": path.frailty_sds,
        },
    }


def read_lasso(model: HazardLasso, saved: Record, covariates: Record) -> None:
    _read_shared(model, saved, covariates)
    model.alpha_, model.deviance_ = saved.number("alpha", 0), saved.number("deviance")
    model.prior_scale_ = saved.optional(saved.number, "prior_scale", 0)
    model.penalty_scales_ = saved.optional(saved.numbers, "penalty_scales", model.coef_.shape, 0)
    path = saved.record("path")
    alphas = path.numbers("alphas", (None,), 0)
    path.require(len(alphas), "alphas", "one or more")
    model.criterion_ = path.optional(path.statistics, "criterion", alphas.shape)
    model.path_ = LassoPath(
        alphas=alphas,
        coefs=path.statistics("coefs", alphas.shape + model.coef_.shape),
        baselines=path.statistics("baselines", alphas.shape + model.baseline_.shape),
        times=model.times_,
        deviances=path.statistics("deviances", alphas.shape),
        scales=path.numbers("scales", model.coef_.shape[-1:], 0),
        causes=model.causes_,
        frailty_sds=path.optional(path.statistics, "frailty_sds", alphas.shape),
    )


def write_boosting(model: HazardBoosting) -> dict[str, Any]:
    path, names = model.path_, model._group_names
    is_by_cause = isinstance(names, pd.MultiIndex)
    if is_by_cause:
        names = names.get_level_values(1)[: len(names) // model._effects.n_causes]
    return _write_shared(model) | {
        "n_estimators": model.n_estimators_,
        "learning_rate": model.learning_rate_,
        "group_names": write_labels(names),
        "groups_by_cause": is_by_cause,
        "path": {
            "learners": path.learners,
            "increments": path._increments,
            "train_risk": path.train_risk,
            "resample_risks": path.resample_risks,
            "means": path.means,
            "scales": path.scales,
            "frailty_sds": path.frailty_sds,
            "group_columns": path._groups.order,
            "group_starts": path._groups.starts,
            "basis_size": path._basis.own_size,
            "basis_order": path._basis.order,
            "basis_first": path._basis.first,
            "basis_values": path._basis.values,
            "start_baseline": path._start,
            "baseline_shifts": path._levels,
            "basis_coefs": path._refits,
        },
    }


def read_boosting(model: HazardBoosting, saved: Record, covariates: Record) -> None:
    _read_shared(model, saved, covariates)
    causes = model.causes_ if saved.get("groups_by_cause", bool) else None
    model._group_names = for_each_cause(read_index(saved, "group_names"), causes)
    model.learning_rate_ = saved.number("learning_rate", 0)
    path = saved.record("path")
    groups = _read_groups(path, len(model._group_names), model.coef_.size)
    basis = _read_basis(path, len(model.times_), model._effects.n_causes)
    learners = path.indices("learners", None, -1, len(groups) - 1)
    n_increments = int(np.append(np.diff(groups.starts), basis.size)[learners].sum())
    steps, columns = (len(learners) + 1,), model.coef_.shape[-1:]
    risks = path.optional(path.statistics, "resample_risks", (None, None))
    path.require(risks is None or risks.size, "resample_risks", "null, if it is empty")
    model.path_ = BoostPath(
        learners=learners,
        train_risk=path.numbers("train_risk", steps),
        resample_risks=risks,
        times=model.times_,
        learning_rate=model.learning_rate_,
        means=path.numbers("means", columns),
        scales=path.numbers("scales", columns, 0),
        causes=model.causes_,
        frailty_sds=path.optional(path.numbers, "frailty_sds", steps, 0, LARGEST_SD),
        _groups=groups,
        _basis=basis,
        _start=path.numbers("start_baseline", (model.baseline_.size,), -inf, inf),
        _levels=path.numbers("baseline_shifts", steps),
        _increments=path.coefficients("increments", (n_increments,)),
        _effects=model._effects,
        _refits=path.optional(path.coefficients, "basis_coefs", (*steps, basis.size)),
    )
    model.n_estimators_ = saved.count("n_estimators", 0, len(learners))
    model.cv_risk_ = model.path_.cv_risk


def _read_groups(saved: Record, count: int, p: int) -> Groups:
    order = saved.indices("group_columns", p, 0, p - 1)
    saved.require(len(np.unique(order)) == p, "group_columns", "distinct")
    starts = saved.indices("group_starts", count + 1, 0, p)
    is_rising = starts[0] == 0 and starts[-1] == p and (np.diff(starts) > 0).all()
    saved.require(is_rising, "group_starts", f"rising from 0 to {p}")
    return Groups(order, starts)


def _read_basis(saved: Record, n_periods: int, n_causes: int) -> TimeBasis:
    size = saved.count("basis_size", 1, n_periods + MAX_BASIS)
    values = saved.numbers("basis_values", (n_periods, None))
    first = saved.indices("basis_first", n_periods, 0, size - values.shape[1])
    return TimeBasis(first, values, size, saved.count("basis_order", 0, 5), n_causes)
