"""How well a risk score orders the events."""

from typing import Any

import numpy as np

from dsurv._core.common.arrays import Flags, Floats
from dsurv._core.metrics.concordance import count_pairs
from dsurv.data.censoring import Censoring
from dsurv.data.checks import (
    as_finite,
    check_choice,
    check_length,
    check_number,
    check_same_index,
    plain,
)
from dsurv.data.episodes import Chains, censored_rows, rows_by_subject
from dsurv.data.event_times import ROUNDING
from dsurv.data.outcome import Outcome, read_outcome
from dsurv.data.periods import read_discrete_outcome, read_periods
from dsurv.data.spells import Spells, make_spells
from dsurv.data.summaries import relative_weights
from dsurv.metrics.causes import events_of

METHODS = ("harrell", "uno", "discrete")

_RISK_ROUNDING = 1e-14  # risks within this share of the largest are tied
_LEAST_LOG_CHANCE = -250.0  # a weight over the square of such a chance is still finite


def concordance_index(
    y: Any,
    risk: Any,
    *,
    method: str = "harrell",
    cause: Any = None,
    max_time: float | None = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> float:
    """How often an event has a higher risk than a row that outlasted it. Ties count half.

    Parameters
    ----------
    y : structured array
        An event is compared with the rows at risk at its time, so never with later entrants.
    risk : array-like
        A score for each row of `y`; higher means earlier.
    method : {"harrell", "uno", "discrete"}
        Harrell's C (1982) counts every pair once; those censored at the event's time outlasted it.
        Uno's (2011) divides each pair by its chance of escaping censoring. The discrete index is
        the mean of `auc` over the periods, weighted by P(T = t) P(T > t) (Schmid et al. 2018).
    cause : label, optional
        Wolbers' C (2014) for this cause, by "harrell" or "uno": its events are the cases, and those
        with another cause, at that time or before, are controls too. By default any event counts.
    max_time : float, optional
        Only events up to and including this time are cases.
    sample_weight : array-like, optional
    weight_type : {"auto", "frequency", "sampling"}
        Both kinds give the same result.
    """
    check_method(method, cause)
    end = np.inf if max_time is None else check_number("max_time", max_time) * (1 + ROUNDING)
    outcome = read_discrete_outcome(y) if method == "discrete" else read_outcome(y)
    scores, weight = _read_risk(outcome, risk, sample_weight, weight_type)
    if method == "discrete":
        spells = _spells_of_any_event(outcome, weight)
        concordant, comparable = _pairs_by_period(outcome, scores, weight, spells)
        counted = (comparable > 0) & (spells.times <= end)
        shares = _period_weights(spells, counted)
        concordant, comparable = shares @ (concordant[counted] / comparable[counted]), shares.sum()
    else:
        of_cause = outcome._replace(event=events_of(outcome, cause))
        entered, inflation = weight, np.ones(len(weight))
        if method == "uno":
            entered, inflation = _uno_weights(outcome, weight)
        case_weight = entered * inflation * (outcome.time <= end)
        totals = _count_pairs(of_cause, scores, entered, ~of_cause.event) @ (
            case_weight * inflation
        )
        if (
            cause is not None
            and (competing := outcome.event & ~of_cause.event & (weight > 0)).any()
        ):
            stays = _after_competing_events(of_cause, competing, weight)
            counts = _count_pairs(
                stays, scores, entered * np.where(competing, inflation, of_cause.event), competing
            )
            totals += counts @ case_weight
        concordant, comparable = totals
    if not comparable > 0:
        until = "" if max_time is None else f" up to max_time={max_time:g}"
        which = "" if cause is None else f" of cause {plain(cause)!r}"
        raise ValueError(
            f"y has no event{which}{until} that another row outlasts, so there is no pair to order."
        )
    return min(max(float(concordant / comparable), 0.0), 1.0)


def auc(
    y: Any,
    risk: Any,
    times: Any = None,
    *,
    cause: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> Floats:
    """The incident/dynamic AUC in each of `times`, by default from y's first period to its last.

    The cases have their event in the period. The controls are at risk in it and are still
    followed after it (Heagerty and Zheng 2005). The AUC is NaN in a period that lacks either.

    With `cause`, the cases have that one, and those with another in the period are controls.
    """
    outcome = read_discrete_outcome(y)
    scores, weight = _read_risk(outcome, risk, sample_weight, weight_type)
    spells = _spells_of_any_event(outcome, weight)
    periods = spells.times if times is None else read_periods(times)
    concordant, comparable = _pairs_by_period(outcome, scores, weight, spells, cause)
    areas = np.clip(concordant / np.where(comparable > 0, comparable, np.nan), 0, 1)
    places = np.clip(periods - spells.times[0], -1, len(areas)).astype(np.intp)
    return np.append(areas, np.nan)[places]


def check_method(method: str, cause: Any) -> None:
    if check_choice("method", method, METHODS) == "discrete" and cause is not None:
        raise ValueError(
            'The "discrete" index is not defined for one cause. Use "uno" or "harrell", or auc '
            "with cause= for each period."
        )


def _read_risk(
    outcome: Outcome, risk: Any, sample_weight: Any, weight_type: str
) -> tuple[Floats, Floats]:
    check_same_index(risk=risk, sample_weight=sample_weight)
    scores = as_finite("risk", risk)
    check_length("risk", scores, "y", len(outcome.time))
    return scores, relative_weights(sample_weight, len(scores), weight_type)


def _spells_of_any_event(outcome: Outcome, weight: Floats) -> Spells:
    return make_spells(outcome._replace(cause=None, causes=None), weight, to_sweep=False)


def _uno_weights(outcome: Outcome, weight: Floats) -> tuple[Floats, Floats]:
    """Each row's weight times G(entry), and 1 / G(t-) for the rows with an event."""
    chains = Chains(outcome, weight)
    episodes = chains.episodes
    censoring = Censoring(episodes)
    entered = censoring.log_after(episodes.entry)
    reached = censoring.log_until(episodes.time[episodes.event])
    if min(entered.min(), reached.min(initial=0)) < _LEAST_LOG_CHANCE:
        raise ValueError(
            "y's spells are too short beside the range of its times for Uno's weights. "
            'Count time from the start of each subject, or use method="harrell".'
        )
    at_entry, inflation = np.zeros(len(weight)), np.zeros(len(weight))
    at_entry[chains.rows] = chains.spread(np.exp(entered))
    inflation[chains.last_rows[episodes.event]] = np.exp(-reached)
    return at_entry * weight, inflation


def _after_competing_events(outcome: Outcome, competing: Flags, weight: Floats) -> Outcome:
    """Spells in which the `competing` rows stay on as controls; those of the cases are empty.

    They last to the end, or until the subject is at risk again and so is a control anyway.
    """
    until = np.full(len(weight), outcome.time.max())
    if outcome.subject is not None:
        rows = rows_by_subject(outcome, weight)
        returns = np.diff(outcome.subject[rows]) == 0
        until[rows[:-1][returns]] = outcome.entry[rows[1:][returns]]
    return outcome._replace(entry=outcome.time, time=np.where(competing, until, outcome.time))


def _pairs_by_period(
    outcome: Outcome, scores: Floats, weight: Floats, spells: Spells, cause: Any = None
) -> Floats:
    of_cause = outcome._replace(event=events_of(outcome, cause))
    goes_on = ~(of_cause.event | censored_rows(outcome, weight))
    cases = np.flatnonzero(of_cause.event & (weight > 0))
    counts = _count_pairs(of_cause, scores, weight, goes_on)[:, cases]
    periods = (outcome.time[cases] - spells.times[0]).astype(np.intp)
    return np.array([np.bincount(periods, n * weight[cases], len(spells.times)) for n in counts])


def _period_weights(spells: Spells, counted: Flags) -> Floats:
    """P(T = t) P(T > t) in the counted periods, up to a factor."""
    at_risk, events = spells.at_risk(), spells.events()
    # A period that nobody survives has no control. Passing over it keeps later entrants in play.
    is_survived = spells.at_risk(weighted=False) > spells.events(weighted=False)
    hazard = np.divide(events, at_risk, np.zeros(len(events)), where=is_survived & (at_risk > 0))
    hazard = np.minimum(hazard, 1 - 1e-16)
    logs = np.log1p(-hazard).cumsum()[counted]
    return (hazard / (1 - hazard))[counted] * np.exp(2 * (logs - logs[:1]))


def _count_pairs(outcome: Outcome, scores: Floats, weight: Floats, outlasts_ties: Flags) -> Floats:
    """For each row with an event, the weight of its lower controls and of them all.

    `outlasts_ties` marks the rows that are still controls for an event at their own time.
    """
    rows = slice(None) if weight.all() else np.flatnonzero(weight)
    time, entry = outcome.time[rows], outcome.entry[rows]
    late = np.flatnonzero(entry > time.min() * (1 - ROUNDING))
    # The copies are contiguous, which the caller's own arrays may not be.
    columns = scores[rows].copy(), weight[rows].copy(), outcome.event[rows].copy()
    moments, outlasts_ties = np.append(time, entry[late]), outlasts_ties[rows]
    counts = count_pairs(moments, late, *columns, outlasts_ties, ROUNDING, _RISK_ROUNDING)
    if isinstance(rows, slice):
        return counts
    every = np.zeros((2, len(weight)))
    every[:, rows] = counts
    return every
