"""Componentwise boosting as an estimator."""

from dataclasses import replace
from math import sqrt
from typing import Any, Self

import pandas as pd

from dsurv._core.arrays import Flags, Indices
from dsurv.data.checks import Seed, check_flag
from dsurv.models.base import Data
from dsurv.models.selecting import SelectingModel, group_names
from dsurv.solvers.baseline import Baseline
from dsurv.solvers.boosting import (
    DEFAULT_MAX_ESTIMATORS,
    DEFAULT_RESAMPLES,
    Settings,
    boost,
    first_groups,
    ignores_weight_scale,
)
from dsurv.solvers.likelihood import DEFAULT_PRIOR_SCALE, Likelihood
from dsurv.solvers.problem import Problem


class HazardBoosting(SelectingModel):
    """Componentwise boosting for a discrete-time hazard, which chooses its own stopping point.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    cluster : column name, optional
        The column of X that names clusters, which resampling keeps whole. It is not a covariate.
    frailty : column name, optional
        The column of X whose rows share a normal random intercept. It is not a covariate.
    frailty_sd : float, optional
        That intercept's sd; by default it is estimated.
    frailty_at : {"auto", "origin", "entry"}
        Under late entry: whether the intercept is normal in the first period, so that those who
        enter later are survivors, or among those who enter. "auto" is "origin", or else asks.
    across_causes : bool
        For competing risks: select a term for all causes at once, not for each by itself.
    n_estimators : int, "cv" or "probe"
        The number of iterations, or how to choose it, as in `boost_path`.
    cv : int, splitter or (train, test) pairs
        For `n_estimators="cv"`: the number of bootstrap resamples of subjects.
    refit, prior_scale : bool, float
        Fit the selected columns again without shrinkage, as `HazardLasso` does.
    weight_type : {"auto", "frequency", "sampling"}
        A frequency repeats its row. Sampling weights, such as a survey's, have no scale. "auto"
        reads fractions as sampling weights and small whole numbers as frequencies, or else asks.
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
        refit = check_flag("refit", self.refit)
        is_plain = not refit and self.frailty is None
        is_scale_free = is_plain and ignores_weight_scale(self.baseline, self.n_estimators, None)
        data = self._read(X, y, sample_weight, is_scale_free=is_scale_free)
        problem = self._problem(data, self.groups)
        path = boost(problem, self._settings(self.n_jobs))
        coef, baseline = path.at(path.n_estimators)
        sd = 0.0 if path.frailty_sds is None else float(path.frailty_sds[-1])
        if refit:
            support = problem.groups.any(coef.reshape(1, -1))
            fits = Likelihood(problem, problem.design()).refit(support, self.prior_scale)
            coef, baseline, sd = fits.coefs[0], fits.baselines[0], sqrt(fits.variances[0])
        self._store(data, problem, coef, baseline, sd)
        self._group_names = group_names(data, problem)
        self.path_, self.cv_risk_ = path, path.cv_risk
        self.n_estimators_, self.learning_rate_ = path.n_estimators, path.learning_rate
        return self

    @property
    def importances_(self) -> pd.Series:
        path, count = self.path_, self.n_estimators_  # after `at`, the path goes further
        so_far = replace(
            path, learners=path.learners[:count], train_risk=path.train_risk[: count + 1]
        )
        gains = so_far.gains
        return pd.Series(gains / (gains.sum() or 1.0), self._group_names, name="importance")

    def at(self, iteration: int) -> Self:
        """A copy of the fitted model as it stood after `iteration` iterations, with no refit.

        The clusters' effects are not kept along the path, so with a frailty it is `marginal`.
        """
        earlier = self.marginal()
        earlier.coef_, earlier.baseline_ = self.path_.at(iteration)
        if self.path_.frailty_sds is not None:
            earlier.frailty_sd_ = float(self.path_.frailty_sds[iteration])
        earlier.n_estimators = earlier.n_estimators_ = iteration
        earlier.refit = False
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
