"""Draws the frailties of clusters whose members all lasted until they entered."""

from collections.abc import Callable

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices, Matrix
from dsurv.data.checks import check_output_size

_LOWEST = -200.0  # that a mode is sought
_HALVINGS = 22
_STEP = 1e-5
_MAX_ROUNDS = 10_000


def cells_before_entry(
    values: Matrix, effects: Floats, levels: Floats, entered: Indices
) -> tuple[Indices, Floats]:
    """Each one's subject, and its predictor of any event. Arguments are as in `draw_events`."""
    check_output_size("The time before entry", int(entered.sum()), 1, "Draw fewer subjects.")
    subjects, etas = [], []
    for t in range(entered.max()):
        subjects.append(rows := np.flatnonzero(entered > t))
        now = values[rows, t] if values.ndim == 3 else values[rows]
        by_cause = now @ (effects[t] if effects.ndim == 3 else effects).T + levels[:, t]
        etas.append(np.logaddexp.reduce(by_cause, axis=1))
    return np.concatenate(subjects), np.concatenate(etas)


def draw_survivors(
    cluster: Indices,
    eta: Floats,
    n_clusters: int,
    sd: float,
    escape: Callable[[Floats], Floats],
    generator: np.random.Generator,
) -> Floats:
    """Normal frailties given no event in these cells, by rejection sampling (von Neumann, 1951).

    The log of that chance is concave in the frailty, so a tangent bounds it. The normal law tilted
    by the tangent at the mode is then a proposal that is seldom rejected, however rare survival is.
    """

    def log_chance(frailty: Floats, cells: Flags | slice = slice(None)) -> Floats:
        codes = cluster[cells]
        return np.bincount(codes, np.log(escape(eta[cells] + frailty[codes])), n_clusters)

    def gradient(frailty: Floats) -> Floats:
        return (log_chance(frailty + _STEP) - log_chance(frailty - _STEP)) / (2 * _STEP)

    with np.errstate(divide="ignore", invalid="ignore"):  # no chance at all compares as False
        mode = np.full(n_clusters, _LOWEST)
        for step in -_LOWEST / 2 ** np.arange(1, _HALVINGS + 1):
            mode += step * (sd**2 * gradient(mode + step) > mode + step)
        height, tilt = log_chance(mode), gradient(mode)
        frailty, is_open = np.zeros(n_clusters), np.ones(n_clusters, bool)
        for _ in range(_MAX_ROUNDS):
            frailty[is_open] = generator.normal(sd**2 * tilt[is_open], sd)
            gap = height + tilt * (frailty - mode) - log_chance(frailty, is_open[cluster])
            is_open[is_open] = ~(gap[is_open] < generator.standard_exponential(is_open.sum()))
            if not is_open.any():
                return frailty
    raise ValueError("Next to nobody would last until entry. Lower baseline, or entry.")
