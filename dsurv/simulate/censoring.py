"""Censors drawn times, by a chance in each period or to reach a share."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import check_number
from dsurv.simulate.arguments import by_time


def censor(
    time: Indices,
    entered: Indices,
    q: int,
    censoring: Any,
    share: float | None,
    generator: np.random.Generator,
) -> tuple[Indices, Flags, Floats]:
    """From event periods, q + 1 for none, to what is seen; also the chances of censoring."""
    chances = by_time("censoring", censoring, (q,))
    if not 0 <= chances.min() <= chances.max() <= 1:
        raise ValueError("censoring must hold chances from 0 to 1.")
    if share is not None:
        if chances.any():
            raise ValueError("censoring and censored_share each set the other. Give one.")
        waits = np.bincount((time - entered - 1)[time <= q], minlength=1) / len(time)
        chances = np.full(q, _chance_for_share(waits, check_number("censored_share", share, 0, 1)))
    last = np.full(len(time), q)
    if chances.any():
        spent = np.append(0, np.cumsum(-np.log(np.maximum(1 - chances, 1e-300))))
        allowed = spent[entered] + generator.standard_exponential(len(time))
        last = np.minimum(np.searchsorted(spent, allowed, "right"), q)
    return np.minimum(time, last), time <= last, chances.copy()


def _chance_for_share(waits: Floats, share: float) -> float:
    """The chance at which `share` end censored, if waits[k] have their event after k periods."""

    def excess(chance: float) -> float:
        return 1 - waits @ (1 - chance) ** np.arange(len(waits)) - share

    if excess(0) >= 0 or excess(1) <= 0:  # out of reach, so as near as can be
        return 0.0 if excess(0) >= 0 else 1.0
    return float(brentq(excess, 0, 1))
