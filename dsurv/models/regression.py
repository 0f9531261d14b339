"""Regression without selection, as an estimator."""

from math import ceil, log
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, stdtr, stdtrit
from sklearn.utils.validation import check_is_fitted

from dsurv._core.arrays import Floats, Indices, Matrix
from dsurv.data.checks import check_output_size
from dsurv.data.covariates import dense
from dsurv.data.links import get_link
from dsurv.data.summaries import check_level, critical_value
from dsurv.models import multinomial
from dsurv.models.base import for_each_cause
from dsurv.models.hazard import HazardModel
from dsurv.solvers.baseline import Baseline, PerPeriod
from dsurv.solvers.leverage import wald_p_value
from dsurv.solvers.regression import MAX_COLUMNS, fit_regression
from dsurv.solvers.sandwich import Freedom

_RATIOS = {"logit": "odds_ratio", "cloglog": "hazard_ratio"}


class ChiSquareTest(NamedTuple):
    statistic: float
    df: float
    p_value: float


class HazardRegression(HazardModel):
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

    _most_columns = MAX_COLUMNS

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
        data = self._read(X, y, sample_weight)
        problem, clusters = self._problem(data), data.robust_clusters(self.robust)
        sizes = [len(term.column_names) for term in data.encoder.terms]
        fit = fit_regression(
            problem, self.prior_scale, clusters, sizes, allows_for_few=self.robust is None
        )
        self._store(data, problem, fit.coef, fit.baseline, fit.frailty_sd)
        self.frailty_sd_error_ = None if self.frailty_sd_ is None else fit.frailty_sd_error
        self._fit, self._is_robust = fit, clusters is not None
        self._baseline = problem.baseline
        self._frailty = None if self.frailty is None else (self.frailty, self.frailty_sd)
        self._outcome_digest = digest(problem.spells.at_risk(), problem.spells.events())
        p = len(fit.coef)
        self.covariance_, self.baseline_penalty_ = fit.covariance[:p, :p], fit.baseline_penalty
        self.deviance_, self.log_likelihood_ = fit.deviance, -fit.deviance / 2
        self.df_ = fit.total_df
        self.aic_ = fit.deviance + 2 * fit.aic_df
        self.bic_ = fit.deviance + log(problem.spells.n_cells) * fit.aic_df
        return self

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per coefficient, with its Wald test, interval, and odds or hazard ratio.

        Where the variance rests on clusters, `z` is referred to t with the last column's `df`.
        """
        index, coef, variance = (
            self._index(),
            self.coef_.flatten(),
            np.diag(self.covariance_).copy(),
        )
        for own, weights in self._cause_averages():
            coef[own[0]] = weights @ coef[own]
            variance[own[0]] = weights @ self.covariance_[np.ix_(own, own)] @ weights
        variance, df = np.where(variance > 0, variance, np.nan), self._freedom.coef
        limits = _limits(coef, variance, _reach(level, df))
        estimate, error, lower, upper = limits.values()
        z = estimate / error
        columns = {
            "estimate": estimate,
            "std_error": error,
            "z": z,
            "p_value": 2 * stdtr(df, -abs(z)),
        } | limits
        if ratio := _RATIOS.get(self._link):
            with np.errstate(over="ignore"):
                columns[ratio], columns[f"{ratio}_lower"], columns[f"{ratio}_upper"] = np.exp(
                    [estimate, lower, upper]
                )
        if self._fit.freedom is not None:
            columns["df"] = df
        return _table(columns, index)

    def wald_tests(self) -> pd.DataFrame:
        """A row per term, testing all its coefficients at once.

        "s(x)" tests for a bend and "tv(x)" for any change with time. Theirs are approximate: they
        use only as many directions as the smoothing leaves, `edf`, rounded up.
        """
        self._check_fitted()
        (coef, covariance), terms, rows, end = self._fit.standardised, self._encoder.terms, [], 0
        for term, df in zip(terms * self._effects.n_causes, self._freedom.terms, strict=True):
            own = slice(end, end := end + len(term.column_names))
            edf = self._fit.df[own].sum()
            values, vectors = np.linalg.eigh(covariance[own, own])
            rank = min(
                max(ceil(edf - 0.05), 1), int(np.sum(values > 1e-13 * values.max(initial=0)))
            )
            top = slice(len(values) - rank, None)
            statistic = np.sum((coef[own] @ vectors[:, top]) ** 2 / values[top])
            rows.append(
                (
                    edf,
                    statistic,
                    rank,
                    wald_p_value(statistic, rank, df, is_pooled=not self._is_robust),
                )
            )
        index = pd.Index([term.name for term in terms], tupleize_cols=False)
        return pd.DataFrame(
            rows, for_each_cause(index, self.causes_), ["edf", *ChiSquareTest._fields]
        )

    def likelihood_ratio_test(self, other: HazardRegression) -> ChiSquareTest:
        """Compare with a nested model, fitted to the same data.

        Where the smoothness was chosen from the data, df is fractional and the test approximate.
        A frailty's variance cannot be negative, and the p-value of its test allows for that.
        """
        if not isinstance(other, HazardRegression):
            raise TypeError(f"other must be a fitted HazardRegression, not {other!r}.")
        for model in (self, other):
            check_is_fitted(model)
        if self._is_robust or other._is_robust:
            raise ValueError(
                "A likelihood-ratio test assumes independence, which robust errors do not. "
                "Use wald_tests(). To test a frailty, fit both models with robust=False."
            )
        is_same = np.allclose(self._outcome_digest, other._outcome_digest, 1e-10, 0)
        if self._link != other._link or not is_same:
            raise ValueError("The models must have one link, and the same outcome and weights.")
        small, large = sorted(
            (self, other), key=lambda model: (model.coef_.size, model._estimates_frailty, model.df_)
        )
        has_more = set(small.coef_names_) < set(large.coef_names_)
        adds_frailty = large._estimates_frailty and not (small._estimates_frailty or small._sd)
        frailties = [(model._frailty, model._frailty_at) for model in (small, large)]
        if not adds_frailty and frailties[0] != frailties[1]:
            raise ValueError("The models must have one frailty, unless the smaller has none.")
        if small._baseline == large._baseline:
            is_nested = has_more or (adds_frailty and small.coef_names_ == large.coef_names_)
        elif small.coef_names_ == large.coef_names_:
            is_nested = large._baseline == PerPeriod() or large.df_ > small.df_
        else:
            is_nested = has_more and large._baseline == PerPeriod()
        if not is_nested:
            raise ValueError(
                "One model must hold every column of the other, with the same baseline or else "
                "PerPeriod(). Compare others by aic_."
            )
        # Smoothing may take df from the baseline as a column comes in, but the column counts.
        before, after = (model._fit.test_df[: model.coef_.size].sum() for model in (small, large))
        totals = [
            model.df_ + np.sum(model._fit.test_df - model._fit.df) for model in (small, large)
        ]
        if small._baseline is large._baseline is None:  # the same outcome gave both the same one
            totals[1] = totals[0]
        df = max(totals[1] - totals[0], after - before + adds_frailty, 1.0)
        df = round(df) if abs(df - round(df)) < 1e-4 else df
        statistic = max(small.deviance_ - large.deviance_, 0.0)
        p_value = chdtrc(df, statistic)
        if adds_frailty:  # under the smaller model, half of all samples estimate it as zero
            p_value = (p_value + (chdtrc(df - 1, statistic) if df > 1 else not large._sd)) / 2
        return ChiSquareTest(statistic, float(df), float(p_value))

    @property
    def _freedom(self) -> Freedom:
        n_causes = self._effects.n_causes
        sizes = self.coef_.size, len(self._encoder.terms) * n_causes, n_causes
        return self._fit.freedom or Freedom(*(np.full(size, np.inf) for size in sizes))

    def _predictor_reach(self, level: float, rows: Matrix, periods: Indices) -> Floats | float:
        """(rows, causes, periods): the critical values of a predictor's parts, averaged by their
        variances as in Cochran and Cox's test.
        """
        fit, p, n_causes = self._fit, self.coef_.size, self._effects.n_causes
        if fit.freedom is None:
            return critical_value(level)
        basis = fit.basis.reshape(n_causes, len(self.times_), -1)[:, periods]
        own = np.sum(basis @ fit.covariance[p:, p:] * basis, axis=2)
        parts = (np.tile(rows, n_causes) - fit.centre) ** 2 * self.covariance_.diagonal()
        weighted, total = (
            np.sum((parts * factor).reshape(len(rows), n_causes, -1), axis=2)[..., None]
            for factor in (_reach(level, fit.freedom.coef), 1.0)
        )
        weighted = weighted + own * _reach(level, fit.freedom.levels)[:, None]
        return weighted / np.maximum(total + own, 1e-300)

    @property
    def _estimates_frailty(self) -> bool:
        return self._frailty is not None and self._frailty[1] is None

    def baseline_band(self, level: float = 0.95) -> pd.DataFrame:
        """`baseline_` with its pointwise interval, on the link scale at X = 0."""
        slots = np.arange(len(self._periods(None)) * self._effects.n_causes)
        origin = np.zeros((1, len(self.coef_names_)))
        variance = self._covariance(origin, slots, slots)[0]
        reach = np.ravel(self._predictor_reach(level, origin, self._periods(None)))
        baseline, periods = self.baseline_.ravel(), pd.Index(self.times_, name="period")
        variance[~np.isfinite(baseline)] = np.nan
        return _table(_limits(baseline, variance, reach), for_each_cause(periods, self.causes_))

    def predict_hazard_interval(
        self, X: Any, times: Any = None, *, level: float = 0.95, cause: Any = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper pointwise limits for `predict_hazard`; NaN where it is 0 or 1."""
        rows, periods = dense(self._new_rows(X)), self._periods(times)
        if self._sd:
            raise ValueError(
                "predict_hazard_interval is not available with a frailty. For a cluster whose "
                "effect is zero, see baseline_band() and summary()."
            )
        predictor = self._predictor(self._linear(X), periods)
        if self._competes:
            pairs = self._effects.n_causes**2 * len(periods)
            check_output_size("The intervals", len(rows), pairs, "Predict in batches.")
            slots = periods + len(self.times_) * np.arange(self._effects.n_causes)[:, None]
            predictor, variance = multinomial.own_log_odds(
                predictor, lambda k, other: self._covariance(rows, slots[k], slots[other])
            )
        else:
            variance = self._covariance(rows, periods, periods)
        variance[~np.isfinite(predictor)] = np.nan
        margin = np.sqrt(np.maximum(variance, 0.0, out=variance), out=variance)
        reach = self._predictor_reach(level, rows, periods)
        margin *= np.reshape(reach, margin.shape) if np.ndim(reach) else reach
        hazard = get_link(self._link).hazard
        return (
            self._of_cause(hazard(predictor - margin), cause),
            self._of_cause(hazard(predictor + margin), cause),
        )

    def effect(
        self, term: str, at: Any = None, *, level: float = 0.95, cause: Any = None
    ) -> pd.DataFrame:
        """The effect of "s(x)" along x, or of "tv(x)" along time, with its pointwise interval."""
        curve, points = self._curve(term, at)
        design, columns = curve.design(points), self._columns(curve, cause)
        estimate = super().effect(term, at, cause=cause)["estimate"]
        variance = np.sum(design @ self.covariance_[np.ix_(columns, columns)] * design, axis=1)
        parts = design**2 * self.covariance_.diagonal()[columns] + 1e-300
        reach = parts @ _reach(level, self._freedom.coef[columns]) / parts.sum(axis=1)
        return _table(_limits(estimate.to_numpy(), variance, reach), estimate.index)

    def _covariance(self, rows: Matrix, one: Indices, other: Indices) -> Floats:
        """Of each row's predictor in the slots `one` with that in `other`.

        Slots run through the periods of one cause after another.
        """
        fit, effects, p = self._fit, self._effects, self.coef_.size
        loadings, mixed = effects.loadings(len(self.times_)), fit.covariance[:p, p:]
        own = np.sum(fit.basis[one] @ fit.covariance[p:, p:] * fit.basis[other], axis=1)
        if fit.unresolved is not None:
            own += fit.unresolved[one] * (one == other)
        left, right = [np.ones((len(rows), 1))], [own]  # of one product, as the result is large
        centred = np.tile(rows, effects.n_causes) - fit.centre
        membership = effects.by_layer(np.ones(p))
        for layer in np.flatnonzero(loadings[:, np.append(one, other)].any(axis=1)):
            members = membership[:, layer] == 1
            x, mine, theirs = centred[:, members], loadings[layer, one], loadings[layer, other]
            with_basis = mixed[members] @ (fit.basis[other].T * mine + fit.basis[one].T * theirs)
            with_layers = (x @ self.covariance_[members] * centred) @ membership
            left += [x, with_layers]
            right += [with_basis, loadings[:, other] * mine]
        return np.hstack(left) @ np.vstack(right)


def digest(at_risk: Floats, events: Floats) -> Floats:
    """Sums that tell one life table from another. Its counts would give away each event's time."""
    return np.array([own @ (2 + np.sin(np.arange(len(own)))) for own in (at_risk, events)])


def _reach(level: float, df: Floats) -> Floats:
    """How many standard errors an interval reaches."""
    return stdtrit(df, (1 + check_level(level)) / 2)


def _limits(estimate: Floats, variance: Floats, reach: Floats) -> dict[str, Floats]:
    error = np.sqrt(np.maximum(variance, 0.0))
    margin = reach * error
    return {
        "estimate": estimate,
        "std_error": error,
        "lower": estimate - margin,
        "upper": estimate + margin,
    }


def _table(columns: dict[str, Floats], index: pd.Index) -> pd.DataFrame:
    # From one array, as pandas takes longer over separate columns than a small fit does.
    return pd.DataFrame(np.transpose(list(columns.values())), index, list(columns), copy=False)
