"""The metrics as scikit-learn's `scoring`, where greater is better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from sklearn.utils.metadata_routing import MetadataRequest

from dsurv._core.common.arrays import Flags, Floats
from dsurv.data.checks import (
    check_choice,
    check_flag,
    check_length,
    check_number,
    check_same_index,
    check_weights,
    listed,
)
from dsurv.data.covariates import take_rows
from dsurv.data.episodes import first_rows
from dsurv.data.event_times import ROUNDING
from dsurv.data.outcome import find_cause, make_target, read_outcome
from dsurv.data.periods import read_times
from dsurv.data.spells import MAX_PERIODS
from dsurv.data.weights import WEIGHT_TYPES
from dsurv.metrics.discrimination import METHODS, check_method, concordance_index
from dsurv.metrics.prediction_error import (
    first_episodes,
    integrated_brier_score,
    predictive_deviance,
)

_OPTIONS = {method: ["max_time"] for method in METHODS} | {
    "neg_brier": ["times", "max_time"],
    "neg_deviance": ["times", "max_time"],
}
_MOST_EVENT_TIMES = 100  # of a model in continuous time, at which the Brier score is taken


@dataclass(frozen=True)
class Scorer:
    name: str
    times: tuple[float, ...] | None = None
    max_time: float | None = None
    cause: Any = None
    cluster_effects: bool = False
    weight_type: str = "auto"

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        check_same_index(X=X, sample_weight=sample_weight)
        model, prepare = final_model(estimator)
        if hasattr(model, "times_"):
            model, X = as_checked(model, self.cluster_effects), prepare(X)
        elif self.cause is None and self.name in METHODS:
            model = estimator
        else:
            raise TypeError(
                f"estimator must be a fitted dsurv model, or a Pipeline that ends in one, "
                f"but this {type(model).__name__} has no times_."
            )
        causes, of_cause = getattr(model, "causes_", None), {}
        if self.cause is not None:
            find_cause(causes, self.cause)
            of_cause = {"cause": self.cause}
        if self.name in METHODS:
            return concordance_index(
                y,
                model.predict(X, **of_cause),
                method=self.name,
                cause=self.cause,
                max_time=self.max_time,
                sample_weight=sample_weight,
            )
        if self.name == "neg_brier":
            return -self._brier(model, X, y, sample_weight)
        times = self._times(model, model.times_ if _is_discrete(model) else _whole_periods(model))
        history = {"history": y} if getattr(model, "frailty_sd_", None) else {}
        hazard = model.predict_hazard(X, times, **of_cause, **history)
        if (unknown := _of_unknown_cause(y, causes)).any():
            # The training rows lacked these, so every candidate would lose infinitely much.
            y = y.copy()
            y["event"][unknown] = False
        return -predictive_deviance(
            y,
            hazard,
            times,
            cause=self.cause,
            causes=causes,
            sample_weight=sample_weight,
            weight_type=weight_type_for(model, self.weight_type),
        )

    def get_metadata_routing(self) -> Any:
        """Asks for the weights, where scikit-learn routes metadata."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """A weighted search asks this of every scorer in a dict, and fails on those without it."""
        return True

    def _times(self, model: Any, default: Any) -> Floats:
        """The times asked for, as far as the model knows them."""
        start, end = _known_range(model)
        end = end if self.max_time is None else min(end, self.max_time)
        times = np.unique(np.array(default if self.times is None else self.times, float))
        times = times[(times > start) & (times <= end * (1 + ROUNDING))]
        if not len(times):
            raise ValueError(
                f"times and max_time leave nothing to score: the model knows the times "
                f"{model.times_[0]:g} to {model.times_[-1]:g}."
            )
        return times

    def _brier(self, model: Any, X: Any, y: Any, sample_weight: Any) -> float:
        outcome, times = read_outcome(y), self._times(model, model.times_)
        weight = check_weights(sample_weight, len(y))
        check_length("X", range(np.shape(X)[0]), "y", len(y))
        # Follow-up is cut to the model's range, so that it is asked nothing that it cannot know.
        start, end = _known_range(model)
        entry, time = np.maximum(outcome.entry, start), np.minimum(outcome.time, end)
        rows = np.flatnonzero((time > entry * (1 + ROUNDING)) & (weight > 0))
        if len(rows):
            event = outcome.event & (outcome.time <= end * (1 + ROUNDING))
            labels = {name: y[name][rows] for name in ("subject", "cause") if name in y.dtype.names}
            cut = make_target(time[rows], event[rows], entry=entry[rows], **labels)
            followed = read_outcome(cut)
            episodes = first_episodes(followed, weight[rows])[-1]
            entered = np.searchsorted(np.sort(episodes.entry) * (1 + ROUNDING), times)
            times = times[entered > np.searchsorted(np.sort(episodes.time) * (1 + ROUNDING), times)]
        if not (len(rows) and len(times)):
            raise ValueError("Nobody in y is at risk at a time that is scored. Use larger folds.")
        if self.times is None and not _is_discrete(model) and len(times) > _MOST_EVENT_TIMES:
            times = times[np.linspace(0, len(times) - 1, _MOST_EVENT_TIMES).round().astype(int)]
        # Later spells exist only for those who lasted, so their covariates give the outcome away.
        first = first_rows(followed, weight[rows])
        if outcome.subject is not None or len(rows) < len(y):
            X = take_rows(X, rows[first])
        along = {"spells": cut[first]} if {"entry", "subject"} & set(y.dtype.names) else {}
        if self.cause is None:
            curves, causes = model.predict_survival(X, times, **along), None
        else:
            curves = model.predict_cumulative_incidence(X, times, cause=self.cause, **along)
            causes = model.causes_
        return integrated_brier_score(
            cut, curves, times, cause=self.cause, causes=causes, sample_weight=weight[rows]
        )


def scorer(
    name: str,
    *,
    cause: Any = None,
    cluster_effects: bool = False,
    weight_type: str = "auto",
    **options: Any,
) -> Scorer:
    """A callable `(estimator, X, y, sample_weight=None)` for scikit-learn's `scoring=`.

    Parameters
    ----------
    name : {"harrell", "uno", "discrete", "neg_brier", "neg_deviance"}
        A method of `concordance_index`, minus `integrated_brier_score`, or minus
        `predictive_deviance`. The last two score only the times that the fitted model knows:
        a later event counts as having survived them. The Brier score predicts from each subject's
        first spell.
    cause : label, optional
        Score one of a model's competing causes. By default they are scored together: as any
        event, or for "neg_deviance" by the multinomial likelihood.
    cluster_effects : bool
        Whether a frailty model predicts with its clusters' effects. They have seen the training
        outcomes, so this is only for held-out rows of known clusters.
    weight_type : {"auto", "frequency", "sampling"}
        By default, as the model read its own weights. Only "neg_deviance" depends on it.
    max_time : float, optional
        The last time that is scored.
    times : array-like, optional
        For the last two, the times to score in place of the model's `times_`.
    """
    allowed = _OPTIONS[check_choice("name", name, _OPTIONS)]
    if unknown := [option for option in options if option not in allowed]:
        raise TypeError(
            f"Besides cause, {name!r} takes {listed(allowed)}, but not {listed(unknown)}."
        )
    times, max_time = options.get("times"), options.get("max_time")
    if name in METHODS:
        check_method(name, cause)
    return Scorer(
        name,
        None if times is None else tuple(read_times(times).tolist()),
        None if max_time is None else check_number("max_time", max_time),
        cause,
        check_flag("cluster_effects", cluster_effects),
        check_choice("weight_type", weight_type, WEIGHT_TYPES),
    )


def as_checked(model: Any, cluster_effects: bool = False) -> Any:
    """The model to hold against outcomes, which its clusters' effects may have been fitted to."""
    has_frailty = getattr(model, "frailty_sd_", None) is not None and hasattr(model, "marginal")
    keeps = check_flag("cluster_effects", cluster_effects) or not has_frailty
    return model if keeps else model.marginal()


def weight_type_for(model: Any, weight_type: str) -> str:
    """The kind asked for, or else the one that the model was fitted with."""
    fitted = getattr(model, "weight_type_", None) or "auto"
    return fitted if weight_type == "auto" else weight_type


def final_model(estimator: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The model inside pipelines and searches, and a function that makes its input from theirs."""
    transformers = []
    while True:
        if hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "named_steps"):
            *earlier, estimator = (step for _, step in estimator.steps)
            transformers += [step for step in earlier if hasattr(step, "transform")]
        else:
            break

    def prepare(X: Any) -> Any:
        for step in transformers:
            X = step.transform(X)
        return X

    return estimator, prepare


def _is_discrete(model: Any) -> bool:
    return np.asarray(model.times_).dtype.kind in "iu"


def _whole_periods(model: Any) -> Floats:
    """Those of a model in continuous time, whose `times_` skip the periods without an event."""
    times = np.rint(model.times_)
    if np.abs(model.times_ - times).max() > 1e-9 or times[-1] > MAX_PERIODS:
        raise ValueError(
            '"neg_deviance" needs whole periods, but the model was fitted to real times. Its curve '
            'steps only at those, so it gives a new event no chance. Use "neg_brier".'
        )
    return np.arange(1.0, times[-1] + 1)


def _known_range(model: Any) -> tuple[float, float]:
    return float(model.times_[0] - 1 if _is_discrete(model) else 0), float(model.times_[-1])


def _of_unknown_cause(y: Any, causes: Any) -> Flags:
    outcome = read_outcome(y)
    if causes is None or outcome.causes is None or not len(outcome.causes):
        return np.zeros(0, bool)
    is_known = np.array([label in causes.tolist() for label in outcome.causes.tolist()])
    # With none known, the labels are more likely wrong, which the metric reports.
    return outcome.event & ~is_known[outcome.cause] & is_known.any()
