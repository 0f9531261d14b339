"""The lasso as an estimator."""

from typing import Any, Self

import numpy as np

from dsurv.data.checks import Seed, check_choice, check_flag, check_number
from dsurv.models.hazard import HazardModel
from dsurv.solvers.baseline import Baseline
from dsurv.solvers.lasso import DEFAULT_TOL, Lasso, make_penalty
from dsurv.solvers.likelihood import DEFAULT_PRIOR_SCALE
from dsurv.solvers.selection import CRITERIA, Tuning, score_path


class HazardLasso(HazardModel):
    """The lasso for a discrete-time hazard, which chooses its own penalty.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    cluster : column name, optional
        The column of X that names clusters, which resampling keeps whole. It is not a covariate.
    alpha : float, "ebic", "bic", "aic" or "cv"
        The penalty on glmnet's scale, or how to choose it along a path.
    refit : bool
        Fit the selected columns again without the lasso's shrinkage. The penalty is then
        chosen by how the refits do.
    prior_scale : float
        The refit puts a normal prior of this sd on each standardised coefficient, so that it
        stays finite where the events can be separated.
    ebic_gamma : float
        EBIC adds 2 * ebic_gamma * log C(p, k) to BIC, for k selected among p.
    cv : int, splitter or (train, test) pairs
        For `alpha="cv"`: folds of subjects, scored by held-out log-likelihood.
    n_jobs : int, optional
        Threads for the folds. Results do not depend on it.
    random_state : int, Generator or None
        Seeds the folds.
    groups, penalty_factor : sequence or dict, optional
        As in `lasso_path`, but for each term (a factor being one), in order or by name.
    link, baseline, l1_ratio, standardize, n_alphas, alpha_min_ratio, tol
        As in `lasso_path`. The default path goes further down where the data can tell effects
        that small from noise.

    Attributes
    ----------
    coef_, coef_names_ : (p,), in X's units, and their names
    baseline_, times_ : (periods,), the baseline on the link scale at X = 0, and its periods
    alpha_ : float
    deviance_ : float
    path_ : LassoPath, the fits before any refit
    criterion_ : (n_alphas,) along `path_.alphas`, or None for a fixed alpha
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        cluster: Any = None,
        alpha: float | str = "ebic",
        link: str = "logit",
        baseline: Baseline | None = None,
        refit: bool = True,
        prior_scale: float = DEFAULT_PRIOR_SCALE,
        l1_ratio: float = 1.0,
        groups: Any = None,
        penalty_factor: Any = None,
        standardize: bool = True,
        n_alphas: int = 100,
        alpha_min_ratio: float | None = None,
        ebic_gamma: float = 1.0,
        cv: Any = 10,
        tol: float = DEFAULT_TOL,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.formula = formula
        self.cluster = cluster
        self.alpha = alpha
        self.link = link
        self.baseline = baseline
        self.refit = refit
        self.prior_scale = prior_scale
        self.l1_ratio = l1_ratio
        self.groups = groups
        self.penalty_factor = penalty_factor
        self.standardize = standardize
        self.n_alphas = n_alphas
        self.alpha_min_ratio = alpha_min_ratio
        self.ebic_gamma = ebic_gamma
        self.cv = cv
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` from `make_target`. Weights are frequencies: weight 2 is the row twice."""
        refit = check_flag("refit", self.refit)
        data = self._read(X, y, sample_weight)
        problem = self._problem(data, self.groups)
        factors = data.encoder.per_column("penalty_factor", self.penalty_factor, lambda _: 1.0)
        lasso = Lasso(
            problem,
            make_penalty(problem.groups, self.l1_ratio, factors, self.standardize, self.tol),
        )
        if isinstance(self.alpha, str):
            tuning = Tuning(
                self.prior_scale if refit else None,
                check_number("ebic_gamma", self.ebic_gamma),
                self.cv,
                self.random_state,
                self.n_jobs,
            )
            alphas = lasso.grid(self.n_alphas, self.alpha_min_ratio, to_choose=True)
            path, criterion = score_path(
                lasso, alphas, check_choice("alpha", self.alpha, CRITERIA), tuning
            )
            best = int(np.argmin(criterion))
        else:
            alphas = np.array([check_number("alpha", self.alpha)])
            path, criterion, best = lasso.fit(alphas), None, 0
        fits, row = path, best
        if refit:
            support = problem.groups.any(path.coefs[[best]])
            fits, row = lasso.likelihood.refit(support, self.prior_scale), 0
        self._store(data, problem, fits.coefs[row], fits.baselines[row])
        self.alpha_, self.deviance_ = float(alphas[best]), float(fits.deviances[row])
        self.path_, self.criterion_ = lasso.as_path(alphas, path), criterion
        return self
