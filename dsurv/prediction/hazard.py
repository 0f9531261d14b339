"""What a discrete-time fit predicts."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.likelihood.curves import running_survival
from dsurv.data.checks import check_length, check_output_size
from dsurv.data.covariates import column_names, dense
from dsurv.data.frailty import cluster_labels
from dsurv.data.outcome import find_cause
from dsurv.data.periods import read_discrete_outcome, read_moments
from dsurv.data.spells import whole_periods
from dsurv.prediction import multinomial
from dsurv.prediction.curves import Predictor
from dsurv.prediction.linear import Linear
from dsurv.prediction.marginal import History, average_hazard, average_survival
from dsurv.records import HazardFit
from dsurv.spec.links import get_link

_KINDS = dict.fromkeys("biuf", "numbers") | {"M": "dates", "m": "durations"}


class HazardPredictor(Predictor[HazardFit[Any]]):
    """`HazardModel` documents the predictions."""

    def __init__(self, fit: HazardFit[Any]) -> None:
        super().__init__(fit)
        self.link, self.competes = get_link(fit.link), fit.n_causes > 1
        self.normal_at = fit.frailty.normal_at if fit.frailty else "entry"

    def risk_score(self, X: Any) -> Floats:
        fit = self.fit
        if fit.ranks_by_curves:
            return self.curves(X, self.counts(None)[:-1], reduce=_log_odds_lost, width=1)[:, 0]
        constant = slice(None, None, fit.effects.depth)
        scores = dense(self.linear(X).features)[:, constant].astype(np.float64, copy=False)
        if fit.cause_means is None or fit.cause_log_shares is None:
            return scores[:, 0]
        centres = fit.effects.eta(fit.cause_means[None], fit.coef.ravel())
        return logsumexp(scores - centres[:, constant] + fit.cause_log_shares, axis=1)

    def hazard(self, X: Any, times: Any, cause: Any, history: Any) -> Floats:
        linear, periods = self.linear(X), self.periods(times)
        eta = self.eta(linear, periods)
        hazard = multinomial.hazards(eta) if self.competes else self.link.hazard(eta)
        if (is_new := linear.averaged) is not None and len(periods):
            new = linear._replace(features=linear.features[is_new])
            eta, past = self.eta(new, np.arange(periods.max() + 1)), None
            if history is not None:
                outcome = read_discrete_outcome(history)
                check_length("history", outcome.time, "X", len(hazard))
                past = History(outcome, is_new, self.origin, eta.shape[1], self.normal_at)
            hazard[is_new] = average_hazard(self.link, eta, self.fit.sd, past)[:, periods]
        return self.of_cause(hazard, cause)

    def incidence(self, X: Any, times: Any, cause: Any, given: Any, spells: Any) -> Floats:
        counts = self.counts(times)
        if not self.competes:
            return self.of_cause(1 - self.curves(X, counts, given, spells), cause)
        shape = self.fit.n_causes, len(counts)
        flat = self.curves(
            X, counts, given, spells, width=shape[0] * shape[1], curve=multinomial.incidence
        )
        return self.of_cause(flat.reshape(len(flat), *shape), cause)

    def of_cause(self, values: Floats, cause: Any) -> Floats:
        """Give `values` their axis of causes where the outcome named any, or pick one from it."""
        if self.fit.causes is not None and not self.competes:
            values = values[:, None]
        return values if cause is None else values[:, find_cause(self.fit.causes, cause)]

    def linear(self, X: Any) -> Linear:
        fit, q = self.fit, len(self.times)
        features, averaged = fit.effects.eta(fit.encoder.transform(X), fit.coef.ravel()), None
        if fit.frailty is not None:
            effects, is_new = _known_effects(fit.frailty.effects, X)
            features[:, 0] += effects
            averaged = is_new if fit.sd and is_new.any() else None
        shape, loadings = (-1, q) if self.competes else (q,), fit.effects.loadings(q)
        loadings = loadings.reshape(len(loadings), *shape)
        return Linear(features, loadings, fit.baseline.reshape(shape), averaged)

    def eta(self, linear: Linear, periods: Indices) -> Floats:
        """The whole linear predictor, with the baseline."""
        features, intercept = dense(linear.features), linear.intercept[..., periods]
        check_output_size("The prediction", len(features), intercept.size, "Predict in batches.")
        eta = np.tensordot(features, linear.loadings[..., periods], 1)
        eta += intercept
        return eta

    def survival(self, values: Floats, start: Indices | None, counts: Indices) -> Floats:
        escape = multinomial.escape if self.competes else self.link.escape
        return np.take(running_survival(escape(values), start), counts, axis=1)

    def average(
        self, values: Floats, entered: Indices | None, start: Indices | None, counts: Indices
    ) -> Floats:
        normal_at = entered if self.normal_at == "entry" else None
        return average_survival(self.link, values, self.fit.sd, normal_at, start)[:, counts]

    def moments(self, name: str, times: Any) -> Floats:
        return super().moments(name, whole_periods(name, read_moments(name, times)))

    def known(self) -> str:
        return f"the periods {self.times[0]} to {self.times[-1]}"

    def periods(self, times: Any) -> Indices:
        """Places among the fit's times."""
        if not (counts := self.counts(times)).all():
            raise ValueError(
                f"times holds {self.origin:g}, but the model knows only {self.known()}."
            )
        return counts - 1


def _log_odds_lost(survival: Floats) -> Floats:
    lost, lived = (part.sum(axis=1, keepdims=True) + 1e-300 for part in (1 - survival, survival))
    return np.log(lost) - np.log(lived)


def _known_effects(table: pd.DataFrame, X: Any) -> tuple[Floats, Flags]:
    """Each row's cluster effect, and whether its cluster is new, which makes that 0."""
    column, places = table.index.name, np.full(np.shape(X)[0], -1)
    if len(table) and len(places) and column in (column_names(X) or []):
        name = f"The frailty column {column!r}"
        labels = cluster_labels(name, X[column])
        kinds = [_KINDS.get(side.dtype.kind, "text") for side in (table.index, labels)]
        if kinds[0] != kinds[1]:
            raise TypeError(
                f"{name} held {kinds[0]} in the fit, but holds {kinds[1]} now, so no cluster would "
                "be recognised. Convert it; or drop it, to average over the frailty."
            )
        places = table.index.get_indexer(labels)
    return np.append(table["estimate"].to_numpy(), 0.0)[places], places < 0
