"""Hazards of competing causes from their linear predictors, which are (rows, causes, times)."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.curves import running_survival


def _chances(predictor: Floats) -> tuple[Floats, Floats]:
    """Of each cause, and of none."""
    top = predictor.max(axis=1, initial=0.0)
    odds, none = np.exp(predictor - top[:, None]), np.exp(-top)
    total = odds.sum(axis=1) + none
    odds /= total[:, None]
    return odds, np.ascontiguousarray(none / total)


def hazards(predictor: Floats) -> Floats:
    return _chances(predictor)[0]


def escape(predictor: Floats) -> Floats:
    return _chances(predictor)[1]


def incidence(values: Floats, start: Indices | None, counts: Indices) -> Floats:
    """As `Predictor.survival`, with the causes' curves side by side."""
    hazard, escapes = _chances(values)
    survival = running_survival(escapes, start)
    hazard[..., 1:] *= survival[:, None, :-1]
    hazard *= np.arange(values.shape[2]) > (0 if start is None else start[:, None, None])
    return np.minimum(hazard.cumsum(axis=2)[..., counts], 1.0).reshape(len(values), -1)


def cause_log_odds(
    predictor: Floats, covariance: Callable[[int, int], Floats]
) -> tuple[Floats, Floats]:
    """Each cause's log-odds against all else, and their variance by the delta method.

    `covariance` gives that between two causes' predictors.
    """
    causes = range(predictor.shape[1])
    between = np.array([[covariance(k, other) for other in causes] for k in causes])
    log_odds, variance = np.empty_like(predictor), np.empty_like(predictor)
    for k in causes:
        rivals = predictor.copy()
        rivals[:, k] = -np.inf
        gradients = -hazards(rivals)
        gradients[:, k], rivals[:, k] = 1.0, 0.0
        log_odds[:, k] = predictor[:, k] - logsumexp(rivals, axis=1)
        variance[:, k] = np.einsum("ikt,klit,ilt->it", gradients, between, gradients)
    return log_odds, variance
