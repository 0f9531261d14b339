"""How far predicted probabilities lie from what happened."""

from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.censoring import Censoring
from dsurv.data.checks import check_length, check_same_index, first_row, plain
from dsurv.data.episodes import Chains, Episodes, starts_of_runs
from dsurv.data.event_times import ROUNDING
from dsurv.data.outcome import Outcome, read_outcome
from dsurv.data.periods import read_times
from dsurv.data.summaries import relative_weights
from dsurv.metrics.causes import events_of, layers_of
from dsurv.metrics.predictions import check_columns, log_chance, read_cells, read_probabilities

_CURVE_ROUNDING = 1e-9  # a curve that moves by less is flat


def brier_score(
    y: Any,
    survival: Any,
    times: Any,
    *,
    cause: Any = None,
    causes: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> Floats:
    """The mean squared error of predicted survival at each of `times`, weighted for censoring.

    The weights are inverse chances of being followed (Graf et al. 1999).

    Parameters
    ----------
    y : structured array
        A subject is scored from its first entry to its first event, or else to the first break
        in its follow-up. Someone censored at t is known to have survived t.
    survival : array-like of shape (subjects, times)
        P(T > t) given survival to the subject's first entry. Where `y` has no `subject`, there
        is a row for each of its rows; otherwise for each subject, in order of first appearance.
        Predict from the first spell alone: later ones reveal how long the subject lasted.
        With `cause`, give that cause's cumulative incidence in its place.
    times : array-like
        Whole or real times within the follow-up of `y`.
    cause : label, optional
        Score whether this cause had happened by each time. By default, any event counts.
    causes : array-like, optional
        The model's `causes_`, which allow a `y` that has no event of `cause`.
    sample_weight : array-like, optional
        For each row of `y`.
    weight_type : {"auto", "frequency", "sampling"}
        Both kinds give the same result.
    """
    outcome, moments = read_outcome(y), read_times(times)
    is_case = events_of(outcome, cause, causes)
    name = "survival" if cause is None else "cumulative_incidence"
    predicted = read_probabilities(name, survival)
    check_columns(name, predicted, moments)
    if outcome.causes is not None:
        _check_direction(predicted, moments, cause)
    if outcome.subject is None:
        check_same_index(survival=survival, sample_weight=sample_weight)
        check_length(name, predicted, "y", len(outcome.time))
    elif len(predicted) != (n_subjects := outcome.subject.max() + 1):
        raise ValueError(
            f"{name} has {len(predicted):,} rows, but y has {n_subjects:,} subjects. Give a row "
            "per subject, predicted from its earliest spell alone. With those rows as first, that "
            f"is predict_{name}(X[first], times, spells=y[first]). metrics.scorer does this."
        )
    weight = relative_weights(sample_weight, len(outcome.time), weight_type)
    subjects, last_rows, episodes = first_episodes(outcome, weight)
    if len(subjects) < len(predicted):
        predicted = predicted[subjects]
    errors, weights = Censoring(episodes).squared_errors(
        episodes, moments, predicted, None if cause is None else is_case[last_rows]
    )
    _check_followed(episodes, moments, weights)
    return errors / weights


def integrated_brier_score(
    y: Any,
    survival: Any,
    times: Any,
    *,
    cause: Any = None,
    causes: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> float:
    """The mean of `brier_score` from the first of `times` to the last, by the trapezoid rule."""
    scores = brier_score(
        y,
        survival,
        times,
        cause=cause,
        causes=causes,
        sample_weight=sample_weight,
        weight_type=weight_type,
    )
    moments = read_times(times)
    order, span = np.argsort(moments), np.ptp(moments)
    return float(np.trapezoid(scores[order], moments[order]) / span if span else scores.mean())


def predictive_deviance(
    y: Any,
    hazard: Any,
    times: Any = None,
    *,
    cause: Any = None,
    causes: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
) -> float:
    """Minus twice the log-likelihood of `y` under the predicted hazards.

    Parameters
    ----------
    y : structured array
    hazard : array-like of shape (rows of y, periods) or (rows of y, causes, periods)
        As from `predict_hazard(X)`. An outcome that a hazard of 0 or 1 ruled out is scored as
        if its chance had been 1e-15. Hazards for several causes give the multinomial deviance.
    times : array-like, optional
        The periods of hazard's columns; only they are scored. By default the columns start at
        y's first period at risk, and must reach its last.
    cause : label, optional
        Score this cause against all else, given its own hazard of shape (rows of y, periods).
    causes : array-like, optional
        The model's `causes_`, for a `y` that lacks some. By default they are y's own, sorted.
    sample_weight : array-like, optional
    weight_type : {"auto", "frequency", "sampling"}
        As for the estimators. Sampling weights are scaled so that the events sum to their
        effective number.
    """
    cells = read_cells(y, hazard, times, sample_weight, weight_type, cause, causes)
    event_hazard = cells.hazard[cells.event_cells]
    if np.ndim(hazard) == 3:
        by_cause, rows = np.asarray(hazard), cells.rows[cells.event]
        layers = layers_of(read_outcome(y), rows, causes, by_cause.shape[1])
        event_hazard = by_cause[rows, layers, cells.stop[cells.event] - 1].astype(np.float64)
    logs = log_chance(cells.hazard, False)
    logs[cells.event_cells] = log_chance(event_hazard, True)
    log_likelihood = float(cells.weight @ np.add.reduceat(logs, cells.starts[:-1]))
    return abs(2 * cells.to_effective * log_likelihood)


def first_episodes(outcome: Outcome, weight: Floats) -> tuple[Indices, Indices, Episodes]:
    """The subjects that have weight, the row that ends each one's first episode, and those."""
    chains = Chains(outcome, weight)
    if outcome.subject is None:
        return chains.rows, chains.last_rows, chains.episodes
    subjects = outcome.subject[chains.last_rows]
    is_first = starts_of_runs(subjects)
    episodes = Episodes._make(column[is_first] for column in chains.episodes)
    return subjects[is_first], chains.last_rows[is_first], episodes


def _check_direction(predicted: Floats, moments: Floats, cause: Any) -> None:
    """Survival falls and incidence rises, which tells them apart given two times or more."""
    gains = predicted[:, moments.argmax()] - predicted[:, moments.argmin()]
    rises, falls = gains.max() > _CURVE_ROUNDING, gains.min() < -_CURVE_ROUNDING
    if cause is None and rises and not falls:
        raise ValueError(
            "survival rises with time, as a cumulative incidence does. Say whose it is with "
            "cause=, or pass predict_survival(X, times) to score any event."
        )
    if cause is not None and falls and not rises:
        raise ValueError(
            "With cause, the prediction is a cumulative incidence, but this one falls with time, "
            "as survival does. Pass predict_cumulative_incidence(X, times, "
            f"cause={plain(cause)!r})."
        )


def _check_followed(episodes: Episodes, moments: Floats, weights: Floats) -> None:
    end = episodes.time.max()
    # Past the end, survival is known only if follow-up ended in events alone.
    is_open = not episodes.event[episodes.time >= end * (1 - ROUNDING)].all()
    unknown = (weights == 0) | (is_open & (moments > end * (1 + ROUNDING)))
    if unknown.any():
        raise ValueError(
            f"times holds {moments[first_row(unknown)]:g}, when nobody in y is followed. Keep to "
            f"times after {episodes.entry.min():g} and up to {end:g} at which someone is at risk."
        )
