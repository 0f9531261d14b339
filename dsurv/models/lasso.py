"""The lasso as an estimator."""

from dataclasses import replace
from math import sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv.data.checks import Seed, check_choice, check_flag, check_number
from dsurv.models.base import Data
from dsurv.models.selecting import SelectingModel
from dsurv.solvers.baseline import Baseline
from dsurv.solvers.lasso import (
    DEFAULT_TOL,
    Lasso,
    LassoPath,
    Penalty,
    ignores_weight_scale,
    make_penalty,
)
from dsurv.solvers.likelihood import DEFAULT_PRIOR_SCALE, Fits
from dsurv.solvers.problem import Problem
from dsurv.solvers.search import search
from dsurv.solvers.selection import CRITERIA, Tuning, score_path


class _Solution(NamedTuple):
    path: LassoPath
    fits: Fits
    best: int
    criterion: Floats | None
    refit: Fits | None
    prior_scale: float | None
    spreads: Floats

    @property
    def final(self) -> tuple[Floats, Floats, float, float]:
        """The coefficients, the baseline, the frailty's sd and the deviance."""
        fits, row = (self.fits, self.best) if self.refit is None else (self.refit, 0)
        sd = sqrt(fits.variances[row])
        return fits.coefs[row], fits.baselines[row], sd, float(fits.deviances[row])


class HazardLasso(SelectingModel):
    """The lasso for a discrete-time hazard, which chooses its own penalty.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    cluster : column name, optional
        The column of X that names clusters, which selection allows for. It is not a covariate.
    frailty : column name, optional
        The column of X whose rows share a normal random intercept. It is not a covariate.
    frailty_sd : float, optional
        That intercept's sd; by default it is estimated.
    frailty_at : {"auto", "origin", "entry"}
        Under late entry: whether the intercept is normal in the first period, so that those who
        enter later are survivors, or among those who enter. "auto" is "origin", or else asks.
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
    weight_type : {"auto", "frequency", "sampling"}
        A frequency repeats its row. Sampling weights, such as a survey's, have no scale. "auto"
        reads fractions as sampling weights and small whole numbers as frequencies, or else asks.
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
        data = self._read(X, y, sample_weight, is_scale_free=self._ignores_weight_scale())
        problem = self._problem(data, self.groups)
        solution = self._solve(data, problem, self.n_jobs)
        coef, baseline, sd, self.deviance_ = solution.final
        self._store(data, problem, coef, baseline, sd)
        self.path_, self.alpha_ = solution.path, float(solution.path.alphas[solution.best])
        self.criterion_, self.prior_scale_ = solution.criterion, solution.prior_scale
        scales = np.empty(len(coef))
        scales[problem.groups.order] = solution.spreads.repeat(np.diff(problem.groups.starts))
        self.penalty_scales_: Floats | None = scales.reshape(self.coef_.shape)
        return self

    def _ignores_weight_scale(self) -> bool:
        is_fixed = not (isinstance(self.alpha, str) or self.refit) and self.frailty is None
        return is_fixed and ignores_weight_scale(self.baseline, self.penalty)

    def _penalty(self, data: Data, problem: Problem) -> Penalty:
        factors = data.encoder.per_column("penalty_factor", self.penalty_factor, lambda _: 1.0)
        penalty = make_penalty(
            problem, self.l1_ratio, factors, self.standardize, self.tol, self.penalty
        )
        return replace(penalty, is_balanced=check_flag("balance", self.balance))

    def _solve(self, data: Data, problem: Problem, n_jobs: int | None) -> _Solution:
        prior_scale = self.prior_scale if check_flag("refit", self.refit) else None
        penalty = self._penalty(data, problem)
        lasso, criterion, best = Lasso(problem, penalty), None, 0
        if isinstance(self.alpha, str):
            rule = check_choice("alpha", self.alpha, ["auto", *CRITERIA])
            gamma = check_number("ebic_gamma", self.ebic_gamma)
            alphas = lasso.grid(self.n_alphas, self.alpha_min_ratio, to_choose=True)
            if rule == "auto" and self.refit and self.l1_ratio == 1 and self.standardize:
                if problem.intercepts is not None:  # each fit is dear, and only proposes a start
                    alphas = alphas[::5]
                fits, best, refit, scale = search(lasso, alphas, self.prior_scale, gamma)
                return _Solution(
                    lasso.as_path(alphas[: len(fits.coefs)], fits),
                    fits,
                    best,
                    None,
                    refit,
                    scale,
                    lasso.spreads,
                )
            tuning = Tuning(prior_scale, gamma, self.cv, self.random_state, n_jobs)
            fits, criterion = score_path(lasso, alphas, "ebic" if rule == "auto" else rule, tuning)
            best = int(np.argmin(criterion))
        else:
            alphas = np.array([check_number("alpha", self.alpha)])
            fits = lasso.fit(alphas)
        support = problem.groups.any(fits.coefs[[best]])
        final = None if prior_scale is None else lasso.likelihood.refit(support, prior_scale)
        return _Solution(
            lasso.as_path(alphas, fits), fits, best, criterion, final, prior_scale, lasso.spreads
        )

    def _support(self, data: Data, problem: Problem) -> Flags:
        return problem.groups.any(self._solve(data, problem, None).final[0])

    def _candidates(self, data: Data, problem: Problem) -> Flags:
        factors = self._penalty(data, problem).factors
        return super()._candidates(data, problem) & (factors > 0) & (factors < np.inf)

    def _first_groups(self, data: Data, problem: Problem, count: int) -> Indices:
        lasso = Lasso(problem, self._penalty(data, problem))
        fits = lasso.fit(lasso.grid(self.n_alphas, self.alpha_min_ratio), enough=count)
        lengths = lasso.lengths() * (lasso.factors > 0)
        # Of those that entered together in the last step, the largest came first.
        order = np.lexsort((-lengths, problem.groups.any(fits.coefs).argmax(axis=0)))
        return order[lengths[order] > 0][:count]
