"""Regression without selection, as an estimator."""

from typing import Any, Self

import pandas as pd

from dsurv._core.common.arrays import Floats
from dsurv.inference.nested import ChiSquareTest, likelihood_ratio_test
from dsurv.inference.wald import Wald
from dsurv.models.base import Recorded
from dsurv.models.hazard import HazardModel
from dsurv.models.inputs import read_data
from dsurv.models.recording import record
from dsurv.solvers.regression.fit import MAX_COLUMNS, Regression, fit_regression
from dsurv.spec.baselines import Baseline


class HazardRegression(HazardModel[Regression]):
    """Maximum likelihood for a discrete-time hazard, with standard errors and tests.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "s(age) + tv(ui) + C(region)".
    link : {"logit", "cloglog", "probit"}
    baseline : PSpline or PerPeriod, optional
        By default it follows the life table where events are plentiful, and is smooth elsewhere.
    prior_scale : float, optional
        The sd of a normal prior on each standardised coefficient, for columns that separate the
        events or depend on each other. 2.5 is weak.
    cluster : column name, optional
        The column of X that names independent clusters. It is not a covariate.
    frailty : column name, optional
        The column of X whose rows share a normal random intercept. It is not a covariate.
    frailty_sd : float, optional
        That intercept's sd; by default it is estimated.
    frailty_at : {"auto", "origin", "entry"}
        Under late entry: whether the intercept is normal in the first period, so that those who
        enter later are survivors, or among those who enter. "auto" is "origin", or else asks.
    robust : bool, optional
        Whether standard errors are robust, by cluster or else by subject. By default they are
        where there is a `cluster`, sampling weights, or a subject with several events. False gives
        the likelihood's own, with no allowance for a frailty that has few clusters.
    weight_type : {"auto", "frequency", "sampling"}
        A frequency repeats its row. Sampling weights, such as a survey's, have no scale. "auto"
        reads fractions as sampling weights and small whole numbers as frequencies, or else asks.
    n_jobs : int, optional
        Threads, which only a large fit uses. Results do not depend on it.

    Attributes
    ----------
    coef_, coef_names_ : (p,), in X's units, and their names
    covariance_ : (p, p), or over one cause's coefficients after another
    baseline_, times_ : (periods,), the baseline on the link scale at X = 0, and its periods
    causes_ : their labels, or None. With causes, `coef_` and `baseline_` have a row for each.
    frailty_sd_, cluster_effects_ : float and DataFrame, or None without a frailty
    frailty_sd_error_ : float, the sd's standard error; NaN where it is fixed or zero
    baseline_penalty_ : float, as in `PSpline(penalty=)`; NaN for the default baseline
    deviance_, log_likelihood_, aic_, bic_ : float; BIC counts the person-periods
    df_ : float, the effective number of parameters
    """

    covariance_ = Recorded[Floats](
        lambda fit: fit.details.covariance[: fit.coef.size, : fit.coef.size]
    )
    frailty_sd_error_ = Recorded[float | None](
        lambda fit: fit.frailty and fit.details.frailty_sd_error
    )
    baseline_penalty_ = Recorded[float]("details.baseline_penalty")
    deviance_ = Recorded[float]("details.deviance")
    log_likelihood_ = Recorded[float](lambda fit: -fit.details.deviance / 2)
    aic_ = Recorded[float]("details.aic")
    bic_ = Recorded[float]("details.bic")
    df_ = Recorded[float]("details.df")

    def __init__(
        self,
        *,
        formula: str | None = None,
        link: str = "logit",
        baseline: Baseline | None = None,
        prior_scale: float | None = None,
        cluster: Any = None,
        frailty: Any = None,
        frailty_sd: float | None = None,
        frailty_at: str = "auto",
        robust: bool | None = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.formula = formula
        self.link = link
        self.baseline = baseline
        self.prior_scale = prior_scale
        self.cluster = cluster
        self.frailty = frailty
        self.frailty_sd = frailty_sd
        self.frailty_at = frailty_at
        self.robust = robust
        self.weight_type = weight_type
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` from `make_target`. `weight_type` says how the weights are read."""
        data = read_data(self, X, y, sample_weight, most_columns=MAX_COLUMNS)
        problem, clusters = self._problem(data), data.robust_clusters(self.robust)
        sizes = [len(term.column_names) for term in data.encoder.terms]
        found = fit_regression(
            problem, self.prior_scale, clusters, sizes, allows_for_few=self.robust is None
        )
        self.fit_ = record(data, problem, self.frailty, *found)
        return self

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per coefficient, with its Wald test, interval, and odds or hazard ratio.

        Where the variance rests on clusters, `z` is referred to t with the last column's `df`.
        """
        return Wald(self.fit_).summary(level)

    def wald_tests(self) -> pd.DataFrame:
        """A row per term, testing all its coefficients at once.

        "s(x)" tests for a bend and "tv(x)" for any change with time. Theirs are approximate: they
        use only as many directions as the smoothing leaves, `edf`, rounded up.
        """
        return Wald(self.fit_).tests()

    def likelihood_ratio_test(self, other: HazardRegression) -> ChiSquareTest:
        """Compare with a nested model, fitted to the same data.

        Where the smoothness was chosen from the data, df is fractional and the test approximate.
        A frailty's variance cannot be negative, and the p-value of its test allows for that.
        """
        if not isinstance(other, HazardRegression):
            raise TypeError(f"other must be a fitted HazardRegression, not {other!r}.")
        return likelihood_ratio_test(self.fit_, other.fit_)

    def baseline_band(self, level: float = 0.95) -> pd.DataFrame:
        """`baseline_` with its pointwise interval, on the link scale at X = 0."""
        return Wald(self.fit_).baseline_band(level)

    def predict_hazard_interval(
        self, X: Any, times: Any = None, *, level: float = 0.95, cause: Any = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper pointwise limits for `predict_hazard`; NaN where it is 0 or 1."""
        return Wald(self.fit_).hazard_interval(X, times, level, cause)

    def effect(
        self, term: str, at: Any = None, *, level: float = 0.95, cause: Any = None
    ) -> pd.DataFrame:
        """The effect of "s(x)" along x, or of "tv(x)" along time, with its pointwise interval."""
        return Wald(self.fit_).effect(term, at, level, cause)
