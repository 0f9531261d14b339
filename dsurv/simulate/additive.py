"""Draws from additive hazards in continuous time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Matrix
from dsurv.data.checks import Seed, as_finite, check_number, first_row, make_generator
from dsurv.data.covariates import dense, read_covariates
from dsurv.data.outcome import Target, make_target
from dsurv.data.periods import read_moments
from dsurv.simulate.arguments import by_time
from dsurv.simulate.columns import covariates

_DESIGN_BASELINE = 0.5
_DESIGN_EFFECTS = (1.0, 0.5, 0.5, 0.0)


@dataclass(frozen=True)
class AdditiveDraw:
    """Simulated data, with the hazard behind it: row k of `rates` holds from `starts[k]` on."""

    X: Matrix
    y: Target
    starts: Floats
    rates: Floats  # the baseline, then the effects

    @property
    def coef(self) -> Floats:
        """(p,) for constant effects, or else a row for each piece of time."""
        return self.rates[0, 1:] if len(self.rates) == 1 else self.rates[:, 1:]

    def cumulative_coef(self, times: Any) -> Floats:
        """The true cumulative coefficients, (len(times), p + 1) with the intercept first."""
        lengths = np.diff(self.starts, append=np.inf)
        moments = read_moments("times", times)
        return np.clip(moments[:, None] - self.starts, 0, lengths) @ self.rates


def additive_hazard(
    X: Any,
    coef: Any,
    baseline: Any,
    *,
    breaks: Any = (),
    censoring: float = 0.0,
    max_time: float | None = None,
    random_state: Seed = None,
) -> AdditiveDraw:
    """Draw an outcome for each row of X, whose hazard is baseline + x'coef (Aalen, 1989).

    Parameters
    ----------
    coef, baseline : (p,) and float
        With `breaks`, either may have a row for each piece of time.
    breaks : array-like
        The rising times at which the hazard changes.
    censoring : float
        The rate of exponential censoring.
    max_time : float, optional
        Whoever lasts until then is censored there.
    """
    values = dense(read_covariates(X).values)
    starts = np.append(0.0, as_finite("breaks", breaks))
    if not (np.diff(starts) > 0).all():
        raise ValueError("breaks must be positive and rising.")
    levels = by_time("baseline", baseline, (len(starts),))
    rates = np.column_stack([levels, by_time("coef", coef, (len(starts), values.shape[1]))])
    end: Any = np.inf if max_time is None else check_number("max_time", max_time, above=True)
    generator, n = make_generator(random_state), len(values)
    # The cumulative hazard is inverted at an exponential draw (Bender et al., 2005).
    left, time = generator.standard_exponential(n), np.full(n, np.inf)
    for start, length, rate in zip(starts, np.diff(starts, append=np.inf), rates, strict=True):
        hazard = rate[0] + values @ rate[1:]
        if (negative := hazard < -1e-12 * np.abs(rate).sum()).any():
            raise ValueError(
                f"The hazard of row {first_row(negative)} is negative from time {start:g}. "
                "Raise baseline, or bound X."
            )
        wait = np.divide(left, hazard, out=np.full(n, np.inf), where=hazard > 0)
        time = np.where(np.isinf(time) & (wait < length), start + wait, time)
        if length < np.inf:
            left -= hazard * length
    if check_number("censoring", censoring):
        end = np.minimum(generator.exponential(1 / censoring, n), end)
    observed = np.minimum(time, end)
    if np.isinf(observed).any():
        raise ValueError(
            f"Row {first_row(np.isinf(observed))} has no hazard, so its follow-up never ends. "
            "Give censoring or max_time."
        )
    return AdditiveDraw(values, make_target(observed, time <= end), starts, rates)


def aalen_design(
    n: int = 50, correlation: float = 0.0, *, random_state: Seed = None
) -> AdditiveDraw:
    """Draw the design of the `aalen-ridge` study, which is dsurv's own.

    Four covariates, uniform on [0, 1] with this pairwise correlation, have the constant effects
    1, 0.5, 0.5 and 0 on a baseline of 0.5. Censoring is exponential with rate 0.5.
    """
    generator = make_generator(random_state)
    X = covariates(
        n, len(_DESIGN_EFFECTS), "uniform", correlation=correlation, random_state=generator
    )
    return additive_hazard(
        X, _DESIGN_EFFECTS, _DESIGN_BASELINE, censoring=0.5, random_state=generator
    )
