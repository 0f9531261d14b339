"""Aalen's additive model as an estimator."""

from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import Seed
from dsurv.inference import aalen as tables
from dsurv.models.base import Recorded
from dsurv.models.curves import CurveModel
from dsurv.models.inputs import read_data
from dsurv.prediction.aalen import AalenPredictor
from dsurv.records import AalenFit, TrainingRows
from dsurv.saving.coarsening import coarsen
from dsurv.solvers.aalen.path import AalenPath, fit_path, with_sandwich
from dsurv.solvers.aalen.problem import MAX_COLUMNS, AalenProblem
from dsurv.solvers.aalen.terms import Span
from dsurv.solvers.aalen.tuning import DEFAULT_FOLDS
from dsurv.terms.encoder import Encoder


class AalenRidge(CurveModel[AalenFit]):
    """Aalen's additive hazard, a0(t) + x'a(t), with a ridge that it chooses itself.

    Parameters
    ----------
    formula : str, optional
        Terms from the columns of a DataFrame X, as in "age + C(region)".
    cluster : column name, optional
        The column of X that names independent clusters. It is not a covariate.
    robust : bool, optional
        Whether variances are robust, by cluster or else by subject. By default they are where
        there is a `cluster`, a subject with several events, sampling weights or heavy ties.
    weight_type : {"auto", "frequency", "sampling"}
        A frequency repeats its row. Sampling weights, such as a survey's, have no scale. "auto"
        reads fractions as sampling weights and small whole numbers as frequencies, or else asks.
    random_state : int, Generator or None
        Seeds the folds, and the simulations behind bands and tests.
    alpha, standardize, cv, n_jobs
        As in `aalen_path`.

    Attributes
    ----------
    times_ : (K,), the distinct event times, or the grid of a copy from `coarsen`
    cumulative_coef_ : (K, p + 1), the intercept first
    intercept_, coef_ : float and (p,), the effects averaged over the time at risk
    coef_names_ : (p,)
    alpha_ : (K,), the ridge at each time for "lcurve" and "gcv"; otherwise the one ridge
    path_ : AalenPath
    """

    cumulative_coef_ = Recorded[Floats]("cumulative_coef")
    intercept_ = Recorded[float]("intercept")
    alpha_ = Recorded[Floats | float]("alpha")
    path_ = Recorded[AalenPath]("path")

    def __init__(
        self,
        *,
        formula: str | None = None,
        alpha: float | str = "cv",
        standardize: bool = True,
        cluster: Any = None,
        robust: bool | None = None,
        cv: Any = DEFAULT_FOLDS,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.formula = formula
        self.alpha = alpha
        self.standardize = standardize
        self.cluster = cluster
        self.robust = robust
        self.cv = cv
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` from `make_target`. `weight_type` says how the weights are read."""
        data = read_data(self, X, y, sample_weight, allows_curves=False, most_columns=MAX_COLUMNS)
        sample, clusters = data.sample, data.robust_clusters(self.robust)
        problem = AalenProblem(sample, self.standardize, data.cluster, _spans(data.encoder))
        if clusters is None and self.robust is None and problem.has_heavy_ties:
            clusters = data.robust_clusters(True)
        path = fit_path(problem, self.alpha, self.cv, self.n_jobs, self.random_state)
        rows = TrainingRows(sample.copy(), clusters, problem.basis)  # X itself may change later
        if sample.is_sampling and clusters is not None:
            path = with_sandwich(path, rows.sample, self.standardize, problem.basis, clusters)
        shares, has_weight = problem.spells.at_risk() / problem.person_time, sample.weight > 0
        averages = shares @ path.increments
        self.fit_ = AalenFit(
            encoder=data.encoder,
            weight_type=data.weight_type,
            rows_and_subjects=data.rows_and_subjects,
            coef=averages[1:],
            times=path.times,
            intercept=float(averages[0]),
            path=path,
            alpha_by_time=self.alpha in ("lcurve", "gcv"),
            standardize=bool(self.standardize),
            first_entry=float(sample.outcome.entry[has_weight].min()),
            last_time=float(sample.outcome.time[has_weight].max()),
            time_shares=shares,
            are_chances=np.ones(len(path.times), bool) if problem.has_heavy_ties else None,
            rows=rows,
        )
        return self

    def predict(self, X: Any) -> Floats:
        """The risk score x'coef_, a mean excess hazard; higher means earlier."""
        return np.asarray(self.fit_.encoder.transform(X) @ self.coef_)

    def predict_cumulative_hazard(
        self, X: Any, times: Any = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """The running maximum of A0(t) + x'A(t), from 0; see `predict_survival`."""
        return self._predictor.cumulative_hazard(X, times, given, spells)

    def predict_hazard(self, X: Any, times: Any = None) -> Floats:
        """P(T = t | T >= t) on the predicted curve, which steps only at `times_`."""
        return self._predictor.hazard(X, times)

    def summary(self) -> pd.DataFrame:
        """The intercept and each effect, averaged over the time at risk.

        Only least squares has a `std_error`, as it would leave out a ridge's bias.
        """
        return tables.summary(self.fit_)

    def intervals(
        self,
        times: Any = None,
        *,
        level: float = 0.95,
        min_time: float | None = None,
        max_time: float | None = None,
    ) -> pd.DataFrame:
        """Pointwise intervals and simultaneous bands for the cumulative coefficients.

        Whatever the ridge, they surround the least-squares `estimate`. That adds up a term's steps
        after `min_time` and up to `max_time`, at the event times when the risk set determines
        them. It is NaN before the first of those, after the last, and once too few are at risk.

        Returns
        -------
        A row per term and time, by default for up to 200 event times. The columns are
        `estimate`, `std_error`, `lower`, `upper`, `band_lower` and `band_upper`.
        """
        return tables.intervals(self.fit_, times, level, (min_time, max_time), self.random_state)

    def tests(
        self, *, min_time: float | None = None, max_time: float | None = None
    ) -> pd.DataFrame:
        """Tests of no effect and of a constant effect, from least squares whatever the ridge.

        Returns
        -------
        A row per term, with the number of `events` at which it could be estimated. `z` and
        `p_value` are aareg's test of no effect; `sup` is timereg's.
        `constant_sup` and `constant_square` are its Kolmogorov-Smirnov and Cramer-von Mises
        statistics for a constant effect. `attrs` holds aareg's `chi_square` for all the
        covariates together, with its `df` and `p_value`. Under a robust variance, `p_value` comes
        from its bias-reduced form, and from t with the last column's `df`.
        """
        return tables.tests(self.fit_, (min_time, max_time), self.random_state)

    def ridge_curves(self, time: float) -> pd.DataFrame:
        """The L-curve and GCV over the search range, at the event time nearest to `time`.

        `attrs["time"]` is that event time.
        """
        return tables.ridge_curves(self.fit_, time)

    def coarsen(self, times: Any = None) -> Self:
        """A copy that steps only at `times`, and holds no training rows.

        By default these are round times, between which at least ten people had an event, so that
        the copy can be saved. It ends at the last of them. At each, its cumulative coefficients
        are the original's. So are its predictions, except for a row whose cumulative hazard had
        been higher in between, or where it pools heavily tied times. `predict` and `summary` do
        not change.
        """
        coarse = copy(self)
        coarse.fit_ = coarsen(self.fit_, times)
        return coarse

    @property
    def _predictor(self) -> AalenPredictor:
        return AalenPredictor(self.fit_)


def _spans(encoder: Encoder) -> list[Span] | None:
    """None where each column stands alone."""
    terms, formula = encoder.terms, encoder.formula
    factors = formula.products if formula else [[place] for place in range(len(terms))]
    spans = [
        Span(len(term.column_names), frozenset(product))
        for term, product in zip(terms, factors, strict=True)
    ]
    return spans if any(span.width > 1 or len(span.factors) > 1 for span in spans) else None
