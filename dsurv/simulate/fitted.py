"""New outcomes from a fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.arrays import Floats
from dsurv.data.checks import Seed, make_generator
from dsurv.data.outcome import Target, make_target
from dsurv.simulate import columns
from dsurv.simulate.discrete import censor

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
        return np.append(np.full(self.model.times_[0] - 1, np.nan), self.model.baseline_)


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
    `censored_share` are as in `discrete_hazard`.
    """
    generator = make_generator(random_state)
    X = data if n is None else columns.resample(data, n, random_state=generator)
    count, q = len(model.predict(X)), len(model.times_)
    uniform, step = generator.random((count, 1)), max(_BATCH_NUMBERS // q, 1)
    survived = [
        np.count_nonzero(
            model.predict_survival(X[low : low + step]) > uniform[low : low + step], axis=1
        )
        for low in range(0, max(count, 1), step)
    ]
    entered = np.zeros(count, np.intp)
    time, event, chances = censor(
        np.concatenate(survived) + 1, entered, q, censoring, censored_share, generator
    )
    return ModelDraw(
        X, make_target(model.times_[time - 1], event, entry=model._origin), model, chances
    )
