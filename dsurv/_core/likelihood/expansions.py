"""A survived cell's loss as a polynomial in its odds, and that as a sum of separable terms."""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import combinations_with_replacement, pairwise
from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.special import factorial

from dsurv._core.common.arrays import Floats, Indices

# By degree: up to these odds, the curvature is right to 1e-9. With one degree more it is right
# to 2e-11, which a frailty needs, as its variance can magnify the error.
LIMITS = {3: 0.0025, 4: 0.015, 5: 0.044, 6: 0.09, 7: 0.125}
_HEADROOM = 32.0  # the odds that a degree should reach, over the mean hazard
_SHORTEST_PIECE = 30  # periods, on average: below that the plain sweep is as quick

# A survived cell's curvature over its odds, by link and by whether it is the expected one.
CURVATURES: dict[tuple[str, bool], Callable[[Any], Any]] = {
    ("logit", False): lambda z: (1 + z) ** -2,
    ("cloglog", False): np.ones_like,
    ("cloglog", True): lambda z: z / np.expm1(z),
}


class Terms(NamedTuple):
    """In a piece of time, the loss is the sum over powers k and terms j of

    coefs[0, k - 1] * weights[t, j] * exp(k * layers @ loadings[piece, :, j]),

    where each cause's baseline at t is counted into its first layer. `cubics` are in Chebyshev's
    basis.
    """

    limit: float
    coefs: Floats  # (3, powers): of the loss and its two derivatives
    starts: Indices  # of the pieces, and their end
    loadings: Floats  # (pieces, layers, terms)
    weights: Floats  # (periods, terms), or one row for all
    cubics: Floats  # (pieces, 4, depth): each of a cause's layers as a function of time


@cache
def power_coefs(link: str, is_expected: bool, degree: int, limit: float) -> Floats:
    """The curvature's Chebyshev interpolant, and its integrals in eta, so that the three agree."""
    fitted = Chebyshev.interpolate(CURVATURES[link, is_expected], degree - 1, [0, limit])
    curvature = fitted.trim(1e-15).convert(kind=Polynomial).coef
    return np.asarray(curvature / np.arange(1, len(curvature) + 1) ** np.c_[[2, 1, 0]])


def degree_for(hazard: float) -> int:
    """Cells without events say nothing of their odds, and get the widest limit."""
    return min((d for d, limit in LIMITS.items() if limit >= _HEADROOM * hazard > 0), default=7)


@lru_cache(maxsize=32)
def cause_terms(n_causes: int, degree: int, n_periods: int, most: int, pad: int) -> Terms | None:
    """The powers of the sum of the causes' odds, by the multinomial theorem."""
    degrees = [d for d in LIMITS if d <= degree and comb(n_causes + d, d) - 1 <= most]
    if not degrees:
        return None
    degree = max(degrees)
    exponents = np.array(
        [
            np.bincount(causes, minlength=n_causes)
            for power in range(1, degree + 1)
            for causes in combinations_with_replacement(range(n_causes), power)
        ]
    )
    powers = exponents.sum(axis=1)
    weights = factorial(powers) / factorial(exponents).prod(axis=1)
    weights *= power_coefs("logit", False, degree, LIMITS[degree])[0, powers - 1]
    padding = [(0, 0), (0, -len(weights) % pad)]
    return Terms(
        LIMITS[degree],
        np.ones((3, 1)),
        np.array([0, n_periods]),
        np.ascontiguousarray(np.pad(exponents.T * 1.0, padding)[None]),
        np.pad(weights[None], padding),
        np.empty(0),
    )


def time_terms(
    link: str,
    is_expected: bool,
    degree: int,
    profiles: Floats,
    times: Indices,
    knots: Floats,
    n_nodes: int,
) -> Terms | None:
    """Between knots a row's predictor is a cubic in time, and its powers' exp is interpolated."""
    starts = np.union1d(np.searchsorted(times, knots), [0, len(times)])
    if (link, is_expected) not in CURVATURES or len(times) < _SHORTEST_PIECE * (len(starts) - 1):
        return None
    at_nodes = chebvander(chebpts1(n_nodes), n_nodes - 1)
    functions = np.column_stack([np.ones(len(times)), profiles])
    cubics, at_periods = [], []
    for start, stop in pairwise(starts):
        places = np.interp(times[start:stop], times[[start, stop - 1]], [-1, 1])
        at_periods.append(chebvander(places, n_nodes - 1))
        cubics.append(np.linalg.lstsq(at_periods[-1][:, :4], functions[start:stop])[0])
        cubics[-1][:, 0] = 1, 0, 0, 0
    return Terms(
        LIMITS[degree],
        power_coefs(link, is_expected, degree + 1, LIMITS[degree]),
        starts,
        np.ascontiguousarray((at_nodes[:, :4] @ cubics).mT),
        np.vstack(at_periods) @ np.linalg.inv(at_nodes),
        np.array(cubics),
    )


def product_terms(causes: Terms, time: Terms) -> Terms:
    """For causes whose effects vary: each of their terms at each node in time."""
    loadings = np.einsum("cm,prj->pcrmj", causes.loadings[0], time.loadings)
    weights = np.einsum("m,tj->tmj", causes.weights[0], time.weights).reshape(len(time.weights), -1)
    shape = len(loadings), -1, weights.shape[1]
    return causes._replace(
        starts=time.starts,
        loadings=np.ascontiguousarray(loadings).reshape(shape),
        weights=np.ascontiguousarray(weights),
        cubics=time.cubics,
    )
