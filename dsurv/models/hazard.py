"""What the discrete-time estimators share."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp

from dsurv._core.arrays import Floats, Indices
from dsurv._core.curves import running_survival
from dsurv.data.checks import check_length, check_output_size, listed
from dsurv.data.covariates import dense
from dsurv.data.effects import by_cause
from dsurv.data.links import get_link
from dsurv.data.outcome import find_cause
from dsurv.data.periods import read_discrete_outcome, read_moments
from dsurv.data.spells import whole_periods
from dsurv.models import multinomial
from dsurv.models.base import Data, for_each_cause
from dsurv.models.curves import CurveModel
from dsurv.models.frailty import effect_table, known_effects
from dsurv.models.linear import Linear
from dsurv.models.marginal import History, average_hazard, average_survival
from dsurv.solvers.baseline import Baseline
from dsurv.solvers.problem import Problem, make_problem
from dsurv.terms.curves import Curve


class HazardModel(CurveModel):
    """The hazard in period t is F(baseline_[t] + x'coef_), where tv() columns vary with t.

    With a frailty, a row of a fitted cluster gets that cluster's effect. Any other row is averaged
    over the frailty, and so is every row of an X without the frailty's column.
    """

    link: str
    baseline: Baseline | None
    across_causes: bool = False
    _frailty_at: str
    _ranks_by_curves: bool
    _event_shares: Floats | None  # (causes, periods), where there are several causes and a tv()
    n_jobs: int | None
    coef_: Floats
    baseline_: Floats
    causes_: NDArray[Any] | None
    frailty_sd_: float | None
    cluster_effects_: pd.DataFrame | None

    def predict(self, X: Any, *, cause: Any = None) -> Floats:
        """The risk score x'coef_; higher means earlier.

        With competing risks it is the log of the causes' odds together, beside an average row's.
        With tv() it is log(time lost / time lived), which falls as the restricted mean rises.
        For one `cause`, it is that cause's cumulative incidence by the last period.
        """
        self._check_fitted()
        if cause is not None:
            return self.predict_cumulative_incidence(X, self.times_[-1:], cause=cause)[:, 0]
        if self._ranks_by_curves:
            return self._predict(X, self._counts(None)[:-1], reduce=_log_odds_lost, width=1)[:, 0]
        constant = slice(None, None, self._effects.depth)
        scores = dense(self._linear(X).features)[:, constant].astype(np.float64, copy=False)
        if not self._competes:
            return scores[:, 0]
        centres = self._effects.offsets(self._means[None], self.coef_.ravel())
        return logsumexp(scores - centres[:, constant] + self._log_shares, axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C of `predict(X)`, without the clusters' effects, which may have seen y."""
        return super(HazardModel, self.marginal()).score(X, y, sample_weight)

    def predict_hazard(
        self, X: Any, times: Any = None, *, cause: Any = None, history: Any = None
    ) -> Floats:
        """P(T = t | T >= t), with a column for each of `times`, by default `times_`.

        With competing risks it is (n, causes, times), unless one `cause` is asked for.

        An average over a frailty is among those who had no event since the first period. With
        `history`, a y for the rows of X, it is among those who entered when the row's subject did,
        and went through the same earlier spells. Held-out hazards are scored that way.
        """
        linear, periods, link = self._linear(X), self._periods(times), get_link(self._link)
        predictor = self._predictor(linear, periods)
        hazard = multinomial.hazards(predictor) if self._competes else link.hazard(predictor)
        if linear.averaged is not None and len(periods):
            new = linear._replace(features=linear.features[linear.averaged])
            predictor, past = self._predictor(new, np.arange(periods.max() + 1)), None
            if history is not None:
                outcome = read_discrete_outcome(history)
                check_length("history", outcome.time, "X", len(hazard))
                past = History(
                    outcome, linear.averaged, self._origin, predictor.shape[1], self._frailty_at
                )
            hazard[linear.averaged] = average_hazard(link, predictor, self._sd, past)[:, periods]
        return self._of_cause(hazard, cause)

    def predict_cumulative_incidence(
        self, X: Any, times: Any = None, *, cause: Any = None, given: Any = None, spells: Any = None
    ) -> Floats:
        """P(T <= t, from each cause), shaped as `predict_hazard`.

        The other arguments are those of `predict_survival`, with which it sums to one.
        """
        counts = self._counts(times)
        if not self._competes:
            return self._of_cause(1 - self._predict(X, counts, given, spells), cause)
        shape = self._effects.n_causes, len(counts)
        flat = self._predict(
            X, counts, given, spells, width=shape[0] * shape[1], curve=multinomial.incidence
        )
        return self._of_cause(flat.reshape(len(flat), *shape), cause)

    def marginal(self) -> Self:
        """A copy that knows no cluster, so that every prediction is averaged over the frailty."""
        self._check_fitted()
        model = copy(self)
        if self.cluster_effects_ is not None:
            model.cluster_effects_ = self.cluster_effects_[:0]
        return model

    def summary(self) -> pd.DataFrame:
        """A row per coefficient. Standard errors that ignored the selection would mislead."""
        index, coef = self._index(), self.coef_.flatten()
        for columns, weights in self._cause_averages():
            coef[columns[0]] = weights @ coef[columns]
        return pd.DataFrame({"estimate": coef, "selected": coef != 0}, index)

    def effect(self, term: str, at: Any = None, *, cause: Any = None) -> pd.DataFrame:
        """The effect of "s(x)" along x, centred, or the coefficient of "tv(x)" along time.

        `at` holds the values of x, or the periods; by default they span the data.
        """
        curve, points = self._curve(term, at)
        estimate = curve.design(points) @ self.coef_.ravel()[self._columns(curve, cause)]
        return pd.DataFrame({"estimate": estimate}, pd.Index(points, name=curve.variable))

    @property
    def _competes(self) -> bool:
        return self._effects.n_causes > 1

    @property
    def _sd(self) -> float:
        return self.frailty_sd_ or 0.0

    def _of_cause(self, values: Floats, cause: Any) -> Floats:
        """Give `values` their axis of causes where the outcome named any, or pick one from it."""
        if self.causes_ is not None and not self._competes:
            values = values[:, None]
        return values if cause is None else values[:, find_cause(self.causes_, cause)]

    def _columns(self, curve: Curve, cause: Any) -> Indices:
        is_plain = cause is None and not self._competes
        place = 0 if is_plain else find_cause(self.causes_, cause)
        return curve.columns + place * len(self.coef_names_)

    def _cause_averages(self) -> Iterator[tuple[Indices, Floats]]:
        """The causes share tv()'s functions of time, but each is summarised over its own events.

        Yields a curve's columns, the first of which reports the average, and its weights on them.
        """
        if self._event_shares is None or self._encoder.curves is None:
            return
        for curve in self._encoder.curves.by_name.values():
            if curve.sd is not None:
                for cause, weights in enumerate(self._event_shares @ curve.design(curve.points)):
                    yield curve.columns + cause * len(self.coef_names_), weights

    def _index(self, *first: str) -> pd.Index:
        names = super()._index(*first)
        return for_each_cause(names, self.causes_)

    def _curve(self, term: str, at: Any) -> tuple[Curve, Floats]:
        self._check_fitted()
        curves = self._encoder.curves.by_name if self._encoder.curves else {}
        found = [name for name in (term, f"s({term})", f"tv({term})") if name in curves]
        if len(found) != 1:
            choices = f"one of {listed(curves, 10)}" if curves else "an s() or tv() in formula"
            raise ValueError(f"term must be {choices}, not {term!r}.")
        curve = curves[found[0]]
        if at is None:
            return curve, curve.points
        if curve.sd is None:
            return curve, read_moments("at", at)
        return curve, self.times_[self._periods(at)]

    def _problem(self, data: Data, groups: Any = None) -> Problem:
        return make_problem(
            data.sample,
            self.link,
            self.baseline,
            data.encoder.groups(groups),
            data.encoder.effects,
            data.cluster,
            data.intercepts,
            self.across_causes,
            self.n_jobs,
        )

    def _store(
        self, data: Data, problem: Problem, coef: Floats, baseline: Floats, frailty_sd: float
    ) -> None:
        coef, baseline = coef.flatten(), baseline.flatten()
        sd, effects, self._frailty_at = None, None, "entry"
        if problem.intercepts is not None:
            sd, self._frailty_at = frailty_sd, problem.intercepts.normal_at
            effects = effect_table(problem, coef, baseline, sd, self.frailty)
        self._remember_fit(data)
        self._link, self._effects = problem.link.name, problem.effects
        self.causes_, self.times_ = problem.outcome.causes, problem.spells.times
        self.frailty_sd_, self.cluster_effects_ = sd, effects
        self.coef_, self.baseline_ = by_cause(coef, self.causes_), by_cause(baseline, self.causes_)
        self._origin, self._end = float(self.times_[0] - 1), float(self.times_[-1])
        self._event_shares, self._ranks_by_curves = None, self._effects.profiles is not None
        if self._competes and self._ranks_by_curves:
            events = problem.spells.events().reshape(self.baseline_.shape)
            self._event_shares = events / events.sum(axis=1, keepdims=True)
        if self._competes:
            spells, X = problem.spells, problem.covariates.values
            self._log_shares = np.log(np.divide(spells.hazards, sum(spells.hazards)))
            shares = np.bincount(spells.rows, spells.cell_weight / spells.n_cells, X.shape[0])
            self._means = shares @ X

    def _linear(self, X: Any) -> Linear:
        rows, q = self._new_rows(X), len(self.times_)
        features, averaged = self._effects.offsets(rows, self.coef_.ravel()), None
        if self.cluster_effects_ is not None:
            effects, is_new = known_effects(self.cluster_effects_, X)
            features[:, 0] += effects
            averaged = is_new if self._sd and is_new.any() else None
        shape = (-1, q) if self._competes else (q,)
        loadings = self._effects.loadings(q)
        return Linear(
            features,
            loadings.reshape(len(loadings), *shape),
            self.baseline_.reshape(shape),
            averaged,
        )

    def _predictor(self, linear: Linear, periods: Indices) -> Floats:
        features, loadings, intercept = dense(linear.features), linear.loadings, linear.intercept
        width = intercept[..., periods].size
        check_output_size("The prediction", len(features), width, "Predict in batches.")
        predictor = np.tensordot(features, loadings[..., periods], 1)
        predictor += intercept[..., periods]
        return predictor

    def _survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        escape = multinomial.escape if self._competes else get_link(self._link).escape
        return np.take(running_survival(escape(values), start), counts, axis=1)

    def _average(
        self, values: Floats, entered: Indices | None, start: Indices | None, counts: Indices
    ) -> Floats:
        normal_at = entered if self._frailty_at == "entry" else None
        return average_survival(get_link(self._link), values, self._sd, normal_at, start)[:, counts]

    def _moments(self, name: str, times: Any) -> Floats:
        return super()._moments(name, whole_periods(name, read_moments(name, times)))

    def _range(self) -> str:
        return f"the periods {self.times_[0]} to {self.times_[-1]}"

    def _periods(self, times: Any) -> Indices:
        """Places in `times_`."""
        counts = self._counts(times)
        if not counts.all():
            raise ValueError(
                f"times holds {self._origin:g}, but the model knows only {self._range()}."
            )
        return counts - 1


def _log_odds_lost(survival: Floats) -> Floats:
    lost, lived = (own.sum(axis=1, keepdims=True) + 1e-300 for own in (1 - survival, survival))
    return np.log(lost) - np.log(lived)
