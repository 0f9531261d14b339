"""Predicted curves as functions of time, the form that scikit-survival's scorers call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import as_finite, check_flag, first_row
from dsurv.data.event_times import ROUNDING, times_reached


@dataclass(frozen=True, eq=False, slots=True)
class StepFunction:
    """Is `initial` before `x[0]`, and `y[k]` from `x[k]` on. It is defined over `domain`."""

    x: Floats
    y: Floats
    domain: tuple[float, float]
    initial: float

    def __call__(self, times: Any) -> Any:
        """A number for one time, or an array for several."""
        moments, (start, end) = as_finite("times", np.atleast_1d(times)), self.domain
        outside = (moments < start * (1 - ROUNDING)) | (moments > end * (1 + ROUNDING))
        if outside.any():
            raise ValueError(
                f"times holds {moments[first_row(outside)]:g}, but the curve is known only "
                f"from {start:g} to {end:g}."
            )
        counts = times_reached(self.x, moments)
        values = np.where(counts > 0, self.y[counts - 1], self.initial)
        return values if np.ndim(times) else float(values[0])


def as_functions(
    curves: Floats,
    times: NDArray[Any],
    domain: tuple[float, float],
    initial: float,
    return_array: bool,
) -> NDArray[Any]:
    """An array with a `StepFunction` for each row of `curves`, unless `return_array`."""
    if check_flag("return_array", return_array):
        return curves
    steps = times.astype(np.float64)
    steps.flags.writeable = False  # every function shares it
    functions = (StepFunction(steps, curve, domain, initial) for curve in curves)
    return np.fromiter(functions, object, len(curves))
