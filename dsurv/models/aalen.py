"""Aalen's additive model as an estimator."""

import warnings
from contextlib import suppress
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from dsurv._core.arrays import Flags, Floats, Indices
from dsurv._core.curves import running_survival
from dsurv.data.checks import (
    Seed,
    check_number,
    make_generator,
)
from dsurv.data.event_times import ROUNDING, times_reached
from dsurv.data.sample import Sample
from dsurv.models.curves import CurveModel
from dsurv.models.linear import Linear
from dsurv.solvers.aalen import anonymity
from dsurv.solvers.aalen.inference import Inference
from dsurv.solvers.aalen.influence import LeastSquares
from dsurv.solvers.aalen.path import AalenPath, fit_path, ridge_curves, with_sandwich
from dsurv.solvers.aalen.problem import MAX_COLUMNS, AalenProblem
from dsurv.solvers.aalen.terms import Span
from dsurv.solvers.aalen.tuning import DEFAULT_FOLDS
from dsurv.solvers.leverage import wald_p_value
from dsurv.terms.encoder import Encoder


class AalenRidge(CurveModel):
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

    _is_additive = True
    _most_columns = MAX_COLUMNS
    _sample: Sample | None  # None once coarsened, or saved without its data
    _saved_errors: Floats | None = None  # which then stand in for it in `summary`
    _are_chances: Flags | None  # under heavy ties: the steps that are each the chance of one time
    _was_anonymous = False  # and for it in `_is_anonymous`
    _has_plain_sandwich = False  # as a file of format 1 has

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
        data = self._read(X, y, sample_weight, allows_curves=False)
        sample, clusters = data.sample, data.robust_clusters(self.robust)
        problem = AalenProblem(sample, self.standardize, data.cluster, _spans(data.encoder))
        if clusters is None and self.robust is None and problem.has_heavy_ties:
            clusters = data.robust_clusters(True)
        path = fit_path(problem, self.alpha, self.cv, self.n_jobs, self.random_state)
        self._remember_fit(data)
        self._are_chances = np.ones(len(path.times), bool) if problem.has_heavy_ties else None
        # Inference is done when it is asked for, by which time the caller's arrays may differ.
        self._sample, self._clusters, self._saved_errors = sample.copy(), clusters, None
        self._standardize, self._basis = self.standardize, problem.basis
        self._shares = problem.spells.at_risk() / problem.person_time
        self._origin, self._first_entry = 0.0, float(sample.outcome.entry[sample.weight > 0].min())
        self._end = float(sample.outcome.time[sample.weight > 0].max())
        if sample.is_sampling and clusters is not None:
            path = with_sandwich(path, self._sample, self.standardize, problem.basis, clusters)
        self._store(path, alpha_by_time=self.alpha in ("lcurve", "gcv"))
        self._was_anonymous = self._has_plain_sandwich = False
        averages = self._shares @ path.increments
        self.intercept_, self.coef_ = float(averages[0]), averages[1:]
        return self

    def predict(self, X: Any) -> Floats:
        """The risk score x'coef_, a mean excess hazard; higher means earlier."""
        return np.asarray(self._new_rows(X) @ self.coef_)

    def predict_cumulative_hazard(
        self, X: Any, times: Any = None, *, given: Any = None, spells: Any = None
    ) -> Floats:
        """The running maximum of A0(t) + x'A(t), from 0; see `predict_survival`."""
        return self._predict(X, self._counts(times), given, spells, curve=_cumulative_hazard)

    def predict_hazard(self, X: Any, times: Any = None) -> Floats:
        """P(T = t | T >= t) on the predicted curve, which steps only at `times_`."""
        before, after = self._counts_around(times)

        def steps(hazard: Floats) -> Floats:
            rises = hazard[:, len(after) :] - hazard[:, : len(after)]
            return self._chances(rises, np.maximum(after - 1, 0))

        return self._predict(
            X, np.append(before, after), reduce=steps, width=len(after), curve=_cumulative_hazard
        )

    def summary(self) -> pd.DataFrame:
        """The intercept and each effect, averaged over the time at risk.

        Only least squares has a `std_error`, as it would leave out a ridge's bias.
        """
        self._check_fitted()
        table = pd.DataFrame(
            {"estimate": np.append(self.intercept_, self.coef_)}, self._index("Intercept")
        )
        if not self.path_.alphas.any():
            table["std_error"] = (
                self._std_errors() if self._saved_errors is None else self._saved_errors
            )
        return table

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
        check_number("level", level, 0.5, 0.999)
        fit, terms = self._least_squares(min_time, max_time)
        inference = self._inference(fit)
        counts = inference.grid if times is None else self._counts(times)
        moments = self.times_[counts - 1] if times is None else np.atleast_1d(times)
        bands = inference.bands(counts, level, make_generator(self.random_state))
        values = np.full((len(self.coef_) + 1, len(counts), len(bands)), np.nan)
        values[terms] = np.transpose(bands)
        index = pd.MultiIndex.from_product(
            [self._index("Intercept"), moments], names=["term", "time"]
        )
        return pd.DataFrame(values.reshape(-1, len(bands)), index, bands._fields)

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
        fit, terms = self._least_squares(min_time, max_time)
        origin, generator = max(self._first_entry, min_time or 0), make_generator(self.random_state)
        tests, overall = self._inference(fit).tests(origin, generator)
        values = np.full((len(self.coef_) + 1, len(tests)), np.nan)
        values[terms] = np.transpose(tests)
        table = pd.DataFrame(values, self._index("Intercept"), tests._fields)
        if self._clusters is None or self._has_plain_sandwich:
            del table["df"]
        p_value = wald_p_value(overall.statistic, overall.rank, overall.df)
        table.attrs = {"chi_square": overall.reported, "df": overall.rank, "p_value": p_value}
        return table

    def ridge_curves(self, time: float) -> pd.DataFrame:
        """The L-curve and GCV over the search range, at the event time nearest to `time`.

        `attrs["time"]` is that event time.
        """
        self._check_fitted()
        number = int(np.argmin(np.abs(self.times_ - check_number("time", time))))
        problem = AalenProblem(self._training_sample(), self._standardize, terms=self._basis)
        curves = ridge_curves(problem, number)
        table = pd.DataFrame(curves._asdict())
        table.attrs["time"] = float(self.times_[number])
        return table

    def coarsen(self, times: Any = None) -> Self:
        """A copy that steps only at `times`, and holds no training rows.

        By default these are round times, between which at least ten people had an event, so that
        the copy can be saved. It ends at the last of them. At each, its cumulative coefficients
        are the original's. So are its predictions, except for a row whose cumulative hazard had
        been higher in between, or where it pools heavily tied times. `predict` and `summary` do
        not change.
        """
        self._check_fitted()
        events = anonymity.read_events(self.path_, self._sample)
        if times is None and self._was_anonymous:
            grid = self.times_
        elif times is None:
            grid = anonymity.hiding_grid(events, self._first_entry, self._end)
            self._warn_of_lost_events(events, grid[-1])
        else:
            grid = np.unique(self._moments("times", times))
            if not len(grid) or grid[0] <= 0:
                raise ValueError("times must hold at least one time, and only times after 0.")
        coarse = copy(self)
        coarse._store(anonymity.pool_steps(self.path_, grid), np.ndim(self.alpha_) > 0)
        counts = times_reached(self.times_, grid)
        coarse._shares = anonymity.pool(self._shares, counts)
        if self._are_chances is not None:
            coarse._are_chances = (np.diff(counts, prepend=0) == 1) & self._are_chances[counts - 1]
        start = min(self._hidden_limits()[0], grid[0])
        coarse._first_entry, coarse._end = float(start), float(grid[-1])
        coarse._saved_errors = self._errors_to_keep()
        coarse._was_anonymous = self._was_anonymous or events.are_hidden(grid)
        coarse._sample, coarse._clusters, coarse._basis = None, None, None
        return coarse

    def _warn_of_lost_events(self, events: anonymity.Events, end: float) -> None:
        """Unless they are too few for a step of their own."""
        kept = int(times_reached(self.times_, np.array([end]))[0])
        if (lost := events.starts[-1] - events.starts[kept]) >= anonymity.LEAST_PEOPLE:
            reach = anonymity.squared_reach(self.path_)[kept:].max(axis=0)
            term = self._index("Intercept")[reach.argmax()]
            warnings.warn(
                f"The copy ends at {end:g}, before the last {lost:,} of {events.starts[-1]:,} "
                f"events. A few people outweigh the rest of those, most of all in {term!r}. To "
                "keep more follow-up, merge rare levels or drop rare columns.",
                UserWarning,
                stacklevel=3,
            )

    def _is_anonymous(self) -> bool:
        """Whether no step rests on a few people, and no time is one person's own."""
        if self._sample is None:
            return self._was_anonymous
        if not anonymity.read_events(self.path_, self._sample).are_hidden(self.times_):
            return False
        return np.allclose(self._hidden_limits(), [self._first_entry, self._end], ROUNDING, 0)

    def _hidden_limits(self) -> Floats:
        return anonymity.hide_limits(self._first_entry, self._end, self.times_[-1], self._sample)

    def _store(self, path: AalenPath, alpha_by_time: bool) -> None:
        self.path_, self.times_, self.cumulative_coef_ = path, path.times, path.cumulative_coefs
        self.alpha_ = path.alphas if alpha_by_time else float(path.alphas[0])

    def _errors_to_keep(self) -> Floats | None:
        """What `summary` needs once the rows are gone."""
        if self._saved_errors is None and not self.path_.alphas.any():
            with suppress(ValueError):  # too large for robust inference, which need not stop a save
                return self._std_errors()
        return self._saved_errors

    def _std_errors(self) -> Floats:
        self._training_sample()  # without it, nothing says whether they should be robust
        parts = self._shares[:, None] ** 2 * self.path_.increment_variances
        variance = parts.sum(axis=0)
        if self._clusters is not None:
            fit, terms = self._least_squares(None, None)
            if fit.usable.any():  # at the other times the model's variance stays
                weights = self._shares[:, None] * fit.usable
                robust = self._inference(fit).sum_variances(weights)
                variance[terms] = robust + np.sum(parts[:, terms] * ~fit.usable, axis=0)
        return np.where(variance > 0, np.sqrt(variance), np.nan)

    def _training_sample(self) -> Sample:
        if self._sample is None:
            raise ValueError(
                "This needs the training rows, which the model was saved without, or left behind "
                "in coarsen(). Use the original, saved with include_data=True, or fit it again. "
                "plot.cumulative_coef(..., level=None) draws "
                "the fit without intervals."
            )
        return self._sample

    def _inference(self, fit: LeastSquares) -> Inference:
        return Inference(fit, self._clusters, self._has_plain_sandwich)

    def _least_squares(
        self, min_time: float | None, max_time: float | None
    ) -> tuple[LeastSquares, Indices]:
        """The fit, and where its coefficients belong among the terms."""
        self._check_fitted()
        start = 0.0 if min_time is None else check_number("min_time", min_time)
        end = np.inf if max_time is None else check_number("max_time", max_time, start)
        problem = AalenProblem(self._training_sample(), True)
        return LeastSquares(problem, (start * (1 + ROUNDING), end * (1 + ROUNDING))), problem.terms

    def _linear(self, X: Any) -> Linear:
        rows = self._new_rows(X)
        return Linear(rows, self.path_.increments[:, 1:].T, self.path_.increments[:, 0])

    def _survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        if self._are_chances is None:
            return np.exp(-_cumulative_hazard(values, start, counts))
        rises = np.diff(np.maximum.accumulate(values, axis=1), prepend=0.0)
        escapes = 1 - self._chances(rises, np.arange(values.shape[1]) - 1)
        return running_survival(escapes, start)[:, counts]

    def _chances(self, rises: Floats, steps: Indices) -> Floats:
        """Of an event, from the cumulative hazard's rise at these steps.

        Where many fail together, a step is that chance itself, as in Kaplan and Meier's estimate.
        """
        chances = 0.0 - np.expm1(-rises)
        if self._are_chances is None:
            return chances
        return np.where(self._are_chances[steps], np.minimum(rises, 1.0), chances)


def _spans(encoder: Encoder) -> list[Span] | None:
    """None where each column stands alone."""
    terms, formula = encoder.terms, encoder.formula
    factors = formula.products if formula else [[place] for place in range(len(terms))]
    spans = [
        Span(len(term.column_names), frozenset(own))
        for term, own in zip(terms, factors, strict=True)
    ]
    return spans if any(span.width > 1 or len(span.factors) > 1 for span in spans) else None


def _cumulative_hazard(sums: Floats, start: Indices | None, counts: Indices) -> Floats:
    if start is None and 8 * len(counts) < sums.shape[1]:  # maxima are quicker than running ones
        ends, counts = np.unique(counts, return_inverse=True)
        sums = np.maximum.reduceat(sums, np.append(0, ends[:-1] + 1), axis=1)
    highest = np.maximum.accumulate(sums, axis=1, out=sums)
    hazard = np.take(highest, counts, axis=1)
    if start is not None:
        hazard = np.maximum(hazard - np.take_along_axis(highest, start[:, None], axis=1), 0.0)
    return hazard
