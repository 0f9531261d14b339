"""Chooses smoothing parameters by REML, on a quadratic approximation (Wood 2011)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from dsurv._core.common.arrays import Floats, Indices
from dsurv.solvers.regression.arrowhead import solve_definite

_STEP = 0.25  # in log(strength)
_STIFFEST = 1e6  # times the largest information: nothing is left to fit
_ROUNDS = 3


class Penalised(NamedTuple):
    """Coefficients b with the penalty strength * sum(shape * b^2) / 2."""

    places: Indices
    shape: Floats
    weakest: float


def choose_strengths(
    information: Floats, target: Floats, terms: list[Penalised], strengths: Floats, nearby: bool
) -> tuple[Floats, Floats]:
    """Return the best strengths, and the df that each leaves its term.

    The log-likelihood is taken as target'b - b' information b / 2. Each term's strength is
    sought over its whole range in turn, since the criterion is flat at one end; or `nearby`
    its present value.
    """
    information, target = _marginal(information, target, np.concatenate([t.places for t in terms]))
    owners = np.repeat(np.arange(len(terms)), [len(term.places) for term in terms])
    shapes = np.concatenate([term.shape for term in terms])
    strengths, df = strengths.copy(), np.zeros(len(terms))
    for k in list(range(len(terms))) * (_ROUNDS if len(terms) > 1 else 1):
        others = np.diag(strengths[owners] * shapes * (owners != k))
        matrix, vector = _marginal(information + others, target, np.flatnonzero(owners == k))
        root = np.sqrt(terms[k].shape)
        values, vectors = np.linalg.eigh(matrix / root / root[:, None])
        # Directions that the data do not reach hold rounding only.
        seen = values > 1e-13 * max(values[-1], terms[k].weakest)
        if seen.any():
            values, squares = values[seen], (vectors.T @ (vector / root))[seen] ** 2
            strengths[k] = _best_strength(
                values, squares, terms[k].weakest, strengths[k] if nearby else None
            )
            df[k] = np.sum(values / (values + strengths[k]))
    return strengths, df


def _marginal(information: Floats, target: Floats, kept: Indices) -> tuple[Floats, Floats]:
    """The same quadratic with the other coefficients at their optimum."""
    rest = np.ones(len(target), bool)
    rest[kept] = False
    rows, others = information[kept], information[rest]
    solved = solve_definite(others[:, rest], others[:, kept])
    return rows[:, kept] - rows[:, rest] @ solved, target[kept] - target[rest] @ solved


def _best_strength(values: Floats, squares: Floats, weakest: float, start: float | None) -> float:
    """Minimise sum(log(1 + values / s) - squares / (values + s))."""

    def derivative(log_strength: float) -> float:
        strength = np.exp(log_strength)
        return np.sum((squares * strength / (values + strength) - values) / (values + strength))

    high = np.log(max(_STIFFEST * values[-1], 2 * weakest))
    grid = np.exp(np.append(np.arange(np.log(weakest), high, _STEP), high))[:, None]
    scores = np.sum(np.log1p(values / grid) - squares / (values + grid), axis=1)
    best = int(np.argmin(scores if start is None else np.abs(np.log(grid / start))))
    for step in (-1, 1):
        while 0 <= best + step < len(grid) and scores[best + step] < scores[best]:
            best += step
    low, high = np.log(grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)], 0])
    return float(
        np.exp(brentq(derivative, low, high))
        if derivative(low) < 0 < derivative(high)
        else grid[best, 0]
    )
