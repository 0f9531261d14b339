"""The lasso as an estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import Seed, check_flag
from dsurv.models.base import Recorded
from dsurv.models.inputs import Data, read_data
from dsurv.models.recording import record
from dsurv.models.selecting import SelectingModel
from dsurv.solvers.lasso.choice import LassoChoice, choose, first_groups
from dsurv.solvers.lasso.criteria import Tuning
from dsurv.solvers.lasso.path import (
    DEFAULT_TOL,
    Lasso,
    LassoPath,
    Penalty,
    ignores_weight_scale,
    make_penalty,
)
from dsurv.solvers.likelihood.penalised import DEFAULT_PRIOR_SCALE
from dsurv.solvers.likelihood.problem import Problem
from dsurv.spec.baselines import Baseline


class HazardLasso(SelectingModel[LassoChoice]):
    """The lasso for a discrete-time hazard, which chooses its own penalty.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    cluster, frailty, frailty_sd, frailty_at, weight_type
        As in `HazardRegression`. Selection allows for the clusters.
    across_causes : bool
        For competing risks: select a term for all causes at once, not for each by itself.
    alpha : float, "auto", "ebic", "bic", "aic" or "cv"
        The penalty on glmnet's scale, or how to choose it along a path. "auto" starts from the
        path's sets of terms, and drops, adds and swaps terms to find the most probable set. That
        needs the default `refit`, `l1_ratio` and `standardize`; otherwise it is "ebic".
    refit : bool
        Fit the selected columns again without the lasso's shrinkage. The penalty is then
        chosen by how the refits do.
    prior_scale : float
        The refit puts a normal prior of this sd on each standardised coefficient, so that it
        stays finite where the events can be separated. "auto" estimates the sd, up to this.
    balance : bool
        Scale a column's penalty down where its score varies less by chance: for a rare cause, and
        where a frailty absorbs it. Without causes or a frailty this changes nothing.
    ebic_gamma : float
        EBIC adds 2 * ebic_gamma * log C(p, k) to BIC, for k selected among p. "auto" pays the same
        price, so a lower value selects more.
    cv : int, splitter or (train, test) pairs
        For `alpha="cv"`: folds of subjects, scored by held-out log-likelihood.
    n_jobs : int, optional
        Threads for the folds, and for a large fit. Results do not depend on it.
    random_state : int, Generator or None
        Seeds the folds.
    groups, penalty_factor : sequence or dict, optional
        As in `lasso_path`, but for each term (a factor being one), in order or by name.
    link, baseline, penalty, l1_ratio, standardize, n_alphas, alpha_min_ratio, tol
        As in `lasso_path`. The default path goes further down where the data can tell effects
        that small from noise.

    Attributes
    ----------
    coef_, coef_names_ : (p,), in X's units, and their names
    baseline_, times_ : (periods,), the baseline on the link scale at X = 0, and its periods
    causes_ : their labels, or None. With causes, `coef_` and `baseline_` have a row for each.
    frailty_sd_, cluster_effects_ : float and DataFrame, or None without a frailty
    alpha_ : float; for "auto", the penalty whose set the best search started from
    penalty_scales_ : shaped as `coef_`, what `balance` multiplied each one's penalty by
    prior_scale_ : float, the refit's, or None
    deviance_ : float
    path_ : LassoPath, the fits before any refit, as far down as they were needed
    criterion_ : (n_alphas,) along `path_.alphas`, or None for a fixed alpha and the search
    """

    alpha_ = Recorded[float]("details.alpha")
    penalty_scales_ = Recorded[Floats | None]("details.penalty_scales")
    prior_scale_ = Recorded[float | None]("details.prior_scale")
    deviance_ = Recorded[float]("details.deviance")
    path_ = Recorded[LassoPath]("details.path")
    criterion_ = Recorded[Floats | None]("details.criterion")

    def __init__(
        self,
        *,
        formula: str | None = None,
        cluster: Any = None,
        frailty: Any = None,
        frailty_sd: float | None = None,
        frailty_at: str = "auto",
        across_causes: bool = False,
        alpha: float | str = "auto",
        link: str = "logit",
        baseline: Baseline | None = None,
        refit: bool = True,
        prior_scale: float = DEFAULT_PRIOR_SCALE,
        penalty: str = "lasso",
        l1_ratio: float = 1.0,
        groups: Any = None,
        penalty_factor: Any = None,
        standardize: bool = True,
        balance: bool = True,
        n_alphas: int = 100,
        alpha_min_ratio: float | None = None,
        ebic_gamma: float = 1.0,
        cv: Any = 10,
        tol: float = DEFAULT_TOL,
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
        self.alpha = alpha
        self.link = link
        self.baseline = baseline
        self.refit = refit
        self.prior_scale = prior_scale
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.groups = groups
        self.penalty_factor = penalty_factor
        self.standardize = standardize
        self.balance = balance
        self.n_alphas = n_alphas
        self.alpha_min_ratio = alpha_min_ratio
        self.ebic_gamma = ebic_gamma
        self.cv = cv
        self.tol = tol
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` from `make_target`. `weight_type` says how the weights are read."""
        is_fixed = not (isinstance(self.alpha, str) or self.refit) and self.frailty is None
        is_scale_free = is_fixed and ignores_weight_scale(self.baseline, self.penalty)
        data = read_data(self, X, y, sample_weight, is_scale_free=is_scale_free)
        problem, tuning = self._problem(data, self.groups), self._tuning(self.n_jobs)
        found = choose(Lasso(problem, self._penalty(data, problem)), tuning)
        self.fit_ = record(data, problem, self.frailty, *found)
        return self

    def _penalty(self, data: Data, problem: Problem) -> Penalty:
        factors = data.encoder.per_column("penalty_factor", self.penalty_factor, lambda _: 1.0)
        penalty = make_penalty(
            problem, self.l1_ratio, factors, self.standardize, self.tol, self.penalty
        )
        return replace(penalty, is_balanced=check_flag("balance", self.balance))

    def _tuning(self, n_jobs: int | None) -> Tuning:
        grid = self.alpha, self.n_alphas, self.alpha_min_ratio
        return Tuning(
            *grid, self._refit_scale(), self.ebic_gamma, self.cv, self.random_state, n_jobs
        )

    def _support(self, data: Data, problem: Problem) -> Flags:
        estimate, _ = choose(Lasso(problem, self._penalty(data, problem)), self._tuning(None))
        return problem.groups.any(estimate.coef)

    def _candidates(self, data: Data, problem: Problem) -> Flags:
        factors = self._penalty(data, problem).factors
        return super()._candidates(data, problem) & (factors > 0) & (factors < np.inf)

    def _first_groups(self, data: Data, problem: Problem, count: int) -> Indices:
        return first_groups(Lasso(problem, self._penalty(data, problem)), self._tuning(None), count)
