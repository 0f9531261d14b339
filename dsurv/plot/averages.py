"""A model's curves, averaged over the subjects of a sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.curves import running_survival
from dsurv.data.checks import check_length
from dsurv.data.covariates import take_rows
from dsurv.data.episodes import first_rows
from dsurv.data.event_times import times_reached
from dsurv.data.outcome import Outcome, read_outcome

_BATCH_NUMBERS = 2**22
_MOST_PERIODS = 20


def period_ends(times: Floats) -> Indices:
    """Places that cut a continuous model's `times` into equal runs, as one step is mostly noise."""
    return np.unique(np.ceil(np.linspace(0, len(times), _MOST_PERIODS + 1)[1:]).astype(np.intp) - 1)


class Cohort:
    """Whom the rows of X stand for: a subject each, unless `spells` says otherwise."""

    def __init__(self, spells: Any, weight: Floats) -> None:
        self.weight = weight
        self.outcome: Outcome | None = None
        self.firsts: Indices = np.flatnonzero(weight)
        if spells is not None:
            self.outcome = read_outcome(spells)
            check_length("spells", self.outcome.time, "X", len(weight))
            self.firsts = first_rows(self.outcome, weight)
        self.subject = None if self.outcome is None else self.outcome.subject

    def average(self, model: Any, X: Any, kind: str, only: int | None = None) -> Floats:
        """(causes, times), or with `only` for the subject of that row.

        Survival has one row, and so has a model without causes.
        """
        weight, firsts = self.weight, self.firsts
        if only is not None:
            firsts = np.array([only])
            if self.subject is not None:
                weight = weight * (self.subject == self.subject[only])
        if self.subject is not None:
            rows, risk = np.flatnonzero(weight), model.predict(X)
            at_start = np.zeros(self.subject.max() + 1)
            at_start[self.subject[firsts]] = risk[firsts]
            moves = np.abs(risk[rows] - at_start[self.subject[rows]])
            if moves.max() > 1e-12 * np.abs(risk).max():
                return _from_hazard(self._among_those_at_risk(model, X, rows), kind)
        total = mass = np.zeros((1, len(model.times_)))
        for batch, part in _batches(model, X, firsts):
            if kind == "hazard":
                values = _by_cause(model.predict_hazard(part))
                shares = weight[batch, None] * _survival_before(values)
                total = total + np.einsum("it,ikt->kt", shares, values)
            else:
                shares = weight[batch]
                total = total + np.tensordot(shares, _by_cause(_curves(model, part, kind)), 1)
            mass = mass + shares.sum(axis=0)
        return _ratio(total, mass)

    def _among_those_at_risk(self, model: Any, X: Any, rows: Indices) -> Floats:
        """For covariates that change, which are known only while a subject is followed."""
        assert self.outcome is not None
        places = np.arange(len(model.times_))
        total = mass = np.zeros((1, len(places)))
        for batch, part in _batches(model, X, rows):
            first, stop = (
                times_reached(model.times_, ends[batch])[:, None]
                for ends in (self.outcome.entry, self.outcome.time)
            )
            shares = self.weight[batch, None] * ((first <= places) & (places < stop))
            total = total + np.einsum("it,ikt->kt", shares, _by_cause(model.predict_hazard(part)))
            mass = mass + shares.sum(axis=0)
        return _ratio(total, mass)


def _batches(model: Any, X: Any, rows: Indices) -> Iterator[tuple[Indices, Any]]:
    causes = getattr(model, "causes_", None)
    step = max(_BATCH_NUMBERS // len(model.times_) // (1 if causes is None else len(causes)), 1)
    for low in range(0, len(rows), step):
        yield rows[low : low + step], take_rows(X, rows[low : low + step])


def _curves(model: Any, X: Any, kind: str) -> Floats:
    if kind == "survival":
        return model.predict_survival(X)
    if getattr(model, "causes_", None) is None:
        return 1 - model.predict_survival(X)
    return model.predict_cumulative_incidence(X)


def _by_cause(values: Floats) -> Floats:
    return values.reshape(len(values), -1, values.shape[-1])


def _survival_before(hazard: Floats) -> Floats:
    """Up to each period, from hazards by row, cause and period."""
    escapes = np.ones((len(hazard), hazard.shape[2]))
    for layer in hazard.swapaxes(0, 1):
        escapes[:, 1:] -= layer[:, :-1]
    return running_survival(np.maximum(escapes, 0, out=escapes), None)


def _from_hazard(hazard: Floats, kind: str) -> Floats:
    """The product-limit curves (Aalen and Johansen, 1978), which end with follow-up.

    As in a life table, a curve stays level while nobody is at risk.
    """
    if kind == "hazard":
        return hazard
    known = np.nan_to_num(hazard)
    incidence = (known * _survival_before(known[None])).cumsum(axis=1)
    incidence[:, ~np.logical_or.accumulate(~np.isnan(hazard[0, ::-1]))[::-1]] = np.nan
    return incidence if kind == "incidence" else 1 - incidence.sum(axis=0, keepdims=True)


def _ratio(total: Floats, mass: Floats) -> Floats:
    return total / np.where(mass > 0, mass, np.nan)
