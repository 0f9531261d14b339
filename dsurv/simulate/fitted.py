"""New outcomes from a fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import Seed, make_generator
from dsurv.data.outcome import Target, make_target
from dsurv.simulate import columns
from dsurv.simulate.censoring import censor
from dsurv.simulate.events import draw_causes

_BATCH_NUMBERS = 2**21


@dataclass(frozen=True)
class ModelDraw:
    """Simulated data whose truth is `model`. `censoring` is the chance after each of its times."""

    X: Any
    y: Target
    model: Any
    censoring: Floats

    @property
    def coef(self) -> Floats:
        return self.model.coef_

    @property
    def names(self) -> list[Any]:
        return self.model.coef_names_

    @property
    def baseline(self) -> Floats | None:
        """For the periods 1, 2, ..., with NaN before the model's first; None for Aalen's model."""
        if not hasattr(self.model, "baseline_"):
            return None
        levels = self.model.baseline_
        unknown = np.full((*levels.shape[:-1], self.model.times_[0] - 1), np.nan)
        return np.concatenate([unknown, levels], axis=-1)


def from_model(
    model: Any,
    data: Any,
    *,
    n: int | None = None,
    censoring: Any = 0.0,
    censored_share: float | None = None,
    random_state: Seed = None,
) -> ModelDraw:
    """Draw an outcome from `model` for each row of `data`, or for `n` rows resampled from it.

    Events fall on the model's `times_`, and follow-up ends at the last of them. `censoring` and
    `censored_share` are as in `discrete_hazard`. A model with frailty is refused.
    """
    if getattr(model, "frailty_sd_", None):
        # Its predictions would give shrunken effects, or clusters whose members are independent.
        raise ValueError(
            "model has a frailty, whose effects from_model cannot draw. Use discrete_hazard(X, "
            "model.coef_, model.baseline_, link=model.link, frailty_sd=model.frailty_sd_, "
            "cluster=labels)."
        )
    generator = make_generator(random_state)
    X = columns.sliceable(data) if n is None else columns.resample(data, n, random_state=generator)
    count, q = len(model.predict(X)), len(model.times_)
    uniform = generator.random((count, 1))
    survived = [
        np.count_nonzero(model.predict_survival(X[rows]) > uniform[rows], axis=1)
        for rows in _batches(count, q)
    ]
    entered = np.zeros(count, np.intp)
    time, event, chances = censor(
        np.concatenate(survived) + 1, entered, q, censoring, censored_share, generator
    )
    cause = None if getattr(model, "causes_", None) is None else _causes(model, X, time, generator)
    y = make_target(model.times_[time - 1], event, entry=model.times_[0] - 1, cause=cause)
    return ModelDraw(X, y, model, chances)


def _batches(n_rows: int, width: int) -> list[slice]:
    step = max(_BATCH_NUMBERS // width, 1)
    return [slice(low, low + step) for low in range(0, max(n_rows, 1), step)]


def _causes(model: Any, X: Any, time: Indices, generator: np.random.Generator) -> Any:
    """The cause that an event would have in each row's last period, counted from 1."""
    labels, hazards = np.asarray(model.causes_), []
    for rows in _batches(len(time), len(labels) * len(model.times_)):
        batch = model.predict_hazard(X[rows])
        hazards.append(batch[np.arange(len(batch)), :, time[rows] - 1])
    with np.errstate(divide="ignore"):
        return labels[draw_causes(np.log(np.concatenate(hazards)), generator)]
