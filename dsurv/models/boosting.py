"""Componentwise boosting as an estimator."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import Seed
from dsurv.models.base import Recorded
from dsurv.models.inputs import Data, read_data
from dsurv.models.recording import record
from dsurv.models.selecting import SelectingModel, group_names
from dsurv.records import Boosting
from dsurv.solvers.boosting.path import (
    DEFAULT_MAX_ESTIMATORS,
    DEFAULT_RESAMPLES,
    Settings,
    boost,
    final_estimate,
    first_groups,
    ignores_weight_scale,
)
from dsurv.solvers.boosting.replay import BoostPath
from dsurv.solvers.likelihood.penalised import DEFAULT_PRIOR_SCALE
from dsurv.solvers.likelihood.problem import Problem
from dsurv.spec.baselines import Baseline


class HazardBoosting(SelectingModel[Boosting]):
    """Componentwise boosting for a discrete-time hazard, which chooses its own stopping point.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    cluster, frailty, frailty_sd, frailty_at, weight_type
        As in `HazardRegression`. Resampling keeps the clusters whole.
    across_causes : bool
        For competing risks: select a term for all causes at once, not for each by itself.
    n_estimators : int, "cv" or "probe"
        The number of iterations, or how to choose it, as in `boost_path`.
    cv : int, splitter or (train, test) pairs
        For `n_estimators="cv"`: the number of bootstrap resamples of subjects.
    refit, prior_scale : bool, float
        Fit the selected columns again without shrinkage, as `HazardLasso` does.
    groups : sequence or dict, optional
        As in `boost_path`, but for each term (a factor being one), in order or by name.
    link, baseline, learning_rate, max_estimators, deselect, n_jobs, random_state
        As in `boost_path`.

    Attributes
    ----------
    coef_ : (p,), in X's units and on the full link scale (mboost reports half of it)
    coef_names_ : (p,)
    baseline_, times_ : (periods,), the baseline on the link scale at X = 0, and its periods
    causes_ : their labels, or None. With causes, `coef_` and `baseline_` have a row for each.
    frailty_sd_, cluster_effects_ : float and DataFrame, or None without a frailty
    n_estimators_ : int
    learning_rate_ : float
    cv_risk_ : the mean held-out loss at iterations 0, 1, ... as far as the search went, or None
    importances_ : Series, each term's share of the covariates' reduction in loss
    path_ : BoostPath
    """

    n_estimators_ = Recorded[int]("details.n_estimators")
    learning_rate_ = Recorded[float]("details.path.learning_rate")
    cv_risk_ = Recorded[Floats | None]("details.path.cv_risk")
    path_ = Recorded[BoostPath]("details.path")

    def __init__(
        self,
        *,
        formula: str | None = None,
        cluster: Any = None,
        frailty: Any = None,
        frailty_sd: float | None = None,
        frailty_at: str = "auto",
        across_causes: bool = False,
        n_estimators: int | str = "cv",
        learning_rate: float | None = None,
        link: str = "logit",
        baseline: Baseline | None = None,
        groups: Any = None,
        cv: Any = DEFAULT_RESAMPLES,
        max_estimators: int = DEFAULT_MAX_ESTIMATORS,
        deselect: float = 0.0,
        refit: bool = False,
        prior_scale: float = DEFAULT_PRIOR_SCALE,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.formula = formula
        self.cluster = cluster
        self.frailty = frailty
        self.frailty_sd = frailty_sd
        self.frailty_at = frailty_at
        self.across_causes = across_causes
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.link = link
        self.baseline = baseline
        self.groups = groups
        self.cv = cv
        self.max_estimators = max_estimators
        self.deselect = deselect
        self.refit = refit
        self.prior_scale = prior_scale
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` from `make_target`. `weight_type` says how the weights are read."""
        prior_scale = self._refit_scale()
        is_plain = prior_scale is None and self.frailty is None
        is_scale_free = is_plain and ignores_weight_scale(self.baseline, self.n_estimators, None)
        data = read_data(self, X, y, sample_weight, is_scale_free=is_scale_free)
        problem = self._problem(data, self.groups)
        path = boost(problem, self._settings(self.n_jobs))
        details = Boosting(path, path.n_estimators, group_names(data, problem))
        estimate = final_estimate(problem, path, prior_scale)
        self.fit_ = record(data, problem, self.frailty, estimate, details)
        return self

    @property
    def importances_(self) -> pd.Series:
        path, count, names = self.fit_.details  # after `at`, the path goes further
        gains = replace(
            path, learners=path.learners[:count], train_risk=path.train_risk[: count + 1]
        ).gains
        return pd.Series(gains / (gains.sum() or 1.0), names, name="importance")

    def at(self, iteration: int) -> Self:
        """A copy of the fitted model as it stood after `iteration` iterations, with no refit.

        The clusters' effects are not kept along the path, so with a frailty it is `marginal`.
        """
        earlier = self.marginal()
        coef, baseline = self.path_.at(iteration)
        sds = self.path_.frailty_sds
        frailty, details = earlier.fit_.frailty, self.fit_.details._replace(n_estimators=iteration)
        if frailty is not None and sds is not None:
            frailty = frailty._replace(sd=float(sds[iteration]))
        earlier.fit_ = replace(
            self.fit_, coef=coef, baseline=baseline, frailty=frailty, details=details
        )
        earlier.n_estimators, earlier.refit = iteration, False
        return earlier

    def _settings(self, n_jobs: int | None) -> Settings:
        cv = self.cv if isinstance(self.n_estimators, str) else None
        return Settings(
            self.n_estimators,
            self.learning_rate,
            cv,
            self.max_estimators,
            self.deselect,
            n_jobs,
            self.random_state,
        )

    def _support(self, data: Data, problem: Problem) -> Flags:
        return boost(problem, self._settings(None)).gains > 0

    def _first_groups(self, data: Data, problem: Problem, count: int) -> Indices:
        return first_groups(problem, self._settings(None), count)
