"""Wald's intervals and tests for a regression."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from dsurv._core.common.arrays import Floats, Indices, Matrix
from dsurv.data.checks import check_output_size
from dsurv.data.covariates import dense
from dsurv.data.summaries import check_level, critical_value
from dsurv.inference import estimates
from dsurv.prediction import multinomial
from dsurv.prediction.hazard import HazardPredictor
from dsurv.records import HazardFit, for_each_cause
from dsurv.solvers.likelihood.leverage import wald_p_value
from dsurv.solvers.regression.fit import Regression
from dsurv.solvers.regression.sandwich import Freedom


class Wald:
    def __init__(self, fit: HazardFit[Regression]) -> None:
        p, n_causes = fit.coef.size, fit.n_causes
        self.fit, self.details, self.predictor = fit, fit.details, HazardPredictor(fit)
        self.covariance = fit.details.covariance[:p, :p]
        sizes = p, len(fit.encoder.terms) * n_causes, n_causes
        self.df = fit.details.error_df or Freedom(*(np.full(size, np.inf) for size in sizes))

    def summary(self, level: float) -> pd.DataFrame:
        variance, df = np.diag(self.covariance).copy(), self.df.coef
        for at, weights in estimates.cause_averages(self.fit):
            variance[at[0]] = weights @ self.covariance[np.ix_(at, at)] @ weights
        variance[~(variance > 0)] = np.nan
        limits = _limits(estimates.reported_coef(self.fit), variance, _reach(level, df))
        estimate, error, lower, upper = limits.values()
        z = estimate / error
        test = {"estimate": estimate, "std_error": error, "z": z, "p_value": 2 * stdtr(df, -abs(z))}
        columns = test | limits
        if ratio := self.predictor.link.ratio:
            with np.errstate(over="ignore"):
                names = ratio, f"{ratio}_lower", f"{ratio}_upper"
                columns |= zip(names, np.exp([estimate, lower, upper]), strict=True)
        if self.details.error_df is not None:
            columns["df"] = df
        return pd.DataFrame(columns, self.fit.index())

    def tests(self) -> pd.DataFrame:
        """A smooth term's is on a reduced rank, after Wood (2013)."""
        details, terms, rows, end = self.details, self.fit.encoder.terms, [], 0
        for term, df in zip(terms * self.fit.n_causes, self.df.terms, strict=True):
            at = slice(end, end := end + len(term.column_names))
            edf = details.coef_df[at].sum()
            values, vectors = np.linalg.eigh(details.standardized_covariance[at, at])
            usable = int(np.sum(values > 1e-13 * values.max(initial=0)))
            rank = min(max(ceil(edf - 0.05), 1), usable)
            top = slice(len(values) - rank, None)
            statistic = np.sum((details.standardized_coef[at] @ vectors[:, top]) ** 2 / values[top])
            p_value = wald_p_value(statistic, rank, df, is_pooled=not details.robust)
            rows.append((edf, statistic, rank, p_value))
        index = pd.Index([term.name for term in terms], tupleize_cols=False)
        columns = ["edf", "statistic", "df", "p_value"]
        return pd.DataFrame(rows, for_each_cause(index, self.fit.causes), columns)

    def effect(self, term: str, at: Any, level: float, cause: Any) -> pd.DataFrame:
        estimate, design, columns = estimates.effect(self.fit, term, at, cause)
        variance = np.sum(design @ self.covariance[np.ix_(columns, columns)] * design, axis=1)
        parts = design**2 * self.covariance.diagonal()[columns] + 1e-300
        reach = parts @ _reach(level, self.df.coef[columns]) / parts.sum(axis=1)
        return pd.DataFrame(_limits(estimate.to_numpy(), variance, reach), estimate.index)

    def baseline_band(self, level: float) -> pd.DataFrame:
        fit, baseline = self.fit, self.fit.baseline.ravel()
        slots, origin = np.arange(len(baseline)), np.zeros((1, len(fit.encoder.names)))
        variance = self._eta_covariance(origin, slots, slots)[0]
        variance[~np.isfinite(baseline)] = np.nan
        reach = np.ravel(self._eta_reach(level, origin, np.arange(len(fit.times))))
        index = for_each_cause(pd.Index(fit.times, name="period"), fit.causes)
        return pd.DataFrame(_limits(baseline, variance, reach), index)

    def hazard_interval(
        self, X: Any, times: Any, level: float, cause: Any
    ) -> tuple[Floats, Floats]:
        fit, predictor = self.fit, self.predictor
        rows, periods = dense(fit.encoder.transform(X)), predictor.periods(times)
        if fit.sd:
            raise ValueError(
                "predict_hazard_interval is not available with a frailty. For a cluster whose "
                "effect is zero, see baseline_band() and summary()."
            )
        eta = predictor.eta(predictor.linear(X), periods)
        if predictor.competes:
            pairs = fit.n_causes**2 * len(periods)
            check_output_size("The intervals", len(rows), pairs, "Predict in batches.")
            slots = periods + len(fit.times) * np.arange(fit.n_causes)[:, None]
            eta, variance = multinomial.cause_log_odds(
                eta, lambda k, other: self._eta_covariance(rows, slots[k], slots[other])
            )
        else:
            variance = self._eta_covariance(rows, periods, periods)
        variance[~np.isfinite(eta)] = np.nan
        margin = np.sqrt(np.maximum(variance, 0.0, out=variance), out=variance)
        reach = self._eta_reach(level, rows, periods)
        margin *= np.reshape(reach, margin.shape) if np.ndim(reach) else reach
        lower, upper = predictor.link.hazard(eta - margin), predictor.link.hazard(eta + margin)
        return predictor.of_cause(lower, cause), predictor.of_cause(upper, cause)

    def _eta_reach(self, level: float, rows: Matrix, periods: Indices) -> Floats | float:
        """(rows, causes, periods): the critical values of a predictor's parts, averaged by their
        variances as in Cochran and Cox's test.
        """
        details, p, n_causes = self.details, len(self.covariance), self.fit.n_causes
        if details.error_df is None:
            return critical_value(level)
        basis = details.baseline_basis.reshape(n_causes, len(self.fit.times), -1)[:, periods]
        of_baseline = np.sum(basis @ details.covariance[p:, p:] * basis, axis=2)
        parts = (np.tile(rows, n_causes) - details.means) ** 2 * self.covariance.diagonal()
        weighted, total = (
            np.sum((parts * factor).reshape(len(rows), n_causes, -1), axis=2)[..., None]
            for factor in (_reach(level, self.df.coef), 1.0)
        )
        weighted = weighted + of_baseline * _reach(level, self.df.levels)[:, None]
        return weighted / np.maximum(total + of_baseline, 1e-300)

    def _eta_covariance(self, rows: Matrix, one: Indices, other: Indices) -> Floats:
        """Of each row's predictor in the slots `one` with that in `other`.

        Slots run through the periods of one cause after another.
        """
        details, effects, p = self.details, self.fit.effects, len(self.covariance)
        basis, mixed = details.baseline_basis, details.covariance[:p, p:]
        of_baseline = np.sum(basis[one] @ details.covariance[p:, p:] * basis[other], axis=1)
        if details.baseline_noise is not None:
            of_baseline += details.baseline_noise[one] * (one == other)
        left: list[Matrix] = [np.ones((len(rows), 1))]  # of one product, as the result is large
        right = [of_baseline]
        centred = np.tile(rows, effects.n_causes) - details.means
        loadings, membership = effects.loadings(len(self.fit.times)), effects.by_layer(np.ones(p))
        for layer in np.flatnonzero(loadings[:, np.append(one, other)].any(axis=1)):
            members = membership[:, layer] == 1
            x, mine, theirs = centred[:, members], loadings[layer, one], loadings[layer, other]
            with_basis = mixed[members] @ (basis[other].T * mine + basis[one].T * theirs)
            with_layers = (x @ self.covariance[members] * centred) @ membership
            left += [x, with_layers]
            right += [with_basis, loadings[:, other] * mine]
        return np.hstack(left) @ np.vstack(right)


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
