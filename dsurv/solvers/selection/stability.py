"""Complementary halves of the subjects, and the bound of stability selection."""

from functools import partial

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import Seed, make_generator
from dsurv.data.resampling import Resample
from dsurv.solvers.likelihood.problem import Problem


def halves(problem: Problem, n_pairs: int, random_state: Seed) -> list[Resample]:
    """Each half with the other as its held-out part. Halves share the events evenly."""

    def draw(seed: int, side: int) -> tuple[Floats, Floats]:
        return problem.resamples(2, seed, bootstrap=False)[side]()

    seeds = make_generator(random_state).integers(2**63, size=n_pairs).tolist()
    return [partial(draw, seed, side) for seed in seeds for side in (0, 1)]


def false_selection_bound(q: int, p: int, threshold: float, n_pairs: int, unimodal: bool) -> float:
    """Meinshausen and Buhlmann's (2010), or Shah and Samworth's (2013) where that holds."""
    share, step = q / p, 1 / (2 * n_pairs)
    factor = 1 / (2 * threshold - 1)
    if unimodal and 3 * share**2 <= 1:
        if threshold > 0.75:
            factor = min(factor, 4 * (1 - threshold + step) / (1 + 2 * step))
        elif threshold > 0.5 + max(2 * step, min(share**2, step + 0.75 * share**2)):
            factor = min(factor, 1 / (2 * (2 * threshold - 1 - step)))
    return factor * q * share
