"""Componentwise boosting as an estimator."""

from copy import copy
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from dsurv.data.checks import Seed, check_flag
from dsurv.models.hazard import HazardModel
from dsurv.solvers.baseline import Baseline
from dsurv.solvers.boosting import DEFAULT_MAX_ESTIMATORS, DEFAULT_RESAMPLES, boost
from dsurv.solvers.likelihood import DEFAULT_PRIOR_SCALE, Likelihood


class HazardBoosting(HazardModel):
    """Componentwise boosting for a discrete-time hazard, which chooses its own stopping point.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    cluster : column name, optional
        The column of X that names clusters, which resampling keeps whole. It is not a covariate.
    n_estimators : int or "cv"
        The number of iterations. "cv" stops where the loss on resampled subjects is least.
    cv : int, splitter or (train, test) pairs
        For `n_estimators="cv"`: the number of bootstrap resamples of subjects.
    refit, prior_scale : bool, float
        Fit the selected columns again without shrinkage, as `HazardLasso` does.
    groups : sequence or dict, optional
        As in `boost_path`, but for each term (a factor being one), in order or by name.
    link, baseline, learning_rate, max_estimators, n_jobs, random_state
        As in `boost_path`.

    Attributes
    ----------
    coef_ : (p,), in X's units and on the full link scale (mboost reports half of it)
    coef_names_ : (p,)
    baseline_, times_ : (periods,), the baseline on the link scale at X = 0, and its periods
    n_estimators_ : int
    learning_rate_ : float
    cv_risk_ : the mean held-out loss at iterations 0, 1, ... as far as the search went, or None
    path_ : BoostPath
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        cluster: Any = None,
        n_estimators: int | str = "cv",
        learning_rate: float | None = None,
        link: str = "logit",
        baseline: Baseline | None = None,
        groups: Any = None,
        cv: Any = DEFAULT_RESAMPLES,
        max_estimators: int = DEFAULT_MAX_ESTIMATORS,
        refit: bool = False,
        prior_scale: float = DEFAULT_PRIOR_SCALE,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.formula = formula
        self.cluster = cluster
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.link = link
        self.baseline = baseline
        self.groups = groups
        self.cv = cv
        self.max_estimators = max_estimators
        self.refit = refit
        self.prior_scale = prior_scale
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` from `make_target`. Weights are frequencies: weight 2 is the row twice."""
        refit = check_flag("refit", self.refit)
        data = self._read(X, y, sample_weight)
        problem = self._problem(data, self.groups)
        path = boost(
            problem,
            self.n_estimators,
            self.learning_rate,
            self.cv if isinstance(self.n_estimators, str) else None,
            self.max_estimators,
            self.n_jobs,
            self.random_state,
        )
        coef, baseline = path.at(path.n_estimators)
        if refit:
            support = problem.groups.any(coef[None])
            fits = Likelihood(problem, problem.design()).refit(support, self.prior_scale)
            coef, baseline = fits.coefs[0], fits.baselines[0]
        self._store(data, problem, coef, baseline)
        self.path_, self.cv_risk_ = path, path.cv_risk
        self.n_estimators_, self.learning_rate_ = path.n_estimators, path.learning_rate
        return self

    def at(self, iteration: int) -> Self:
        """A copy of the fitted model as it stood after `iteration` iterations, with no refit."""
        check_is_fitted(self)
        earlier = copy(self)
        earlier.coef_, earlier.baseline_ = self.path_.at(iteration)
        earlier.n_estimators = earlier.n_estimators_ = iteration
        earlier.refit = False
        return earlier
