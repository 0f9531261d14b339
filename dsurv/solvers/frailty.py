"""The core's marginal likelihood for a problem with a frailty."""

import numpy as np

from dsurv._core.arrays import Floats
from dsurv._core.cells import Cells
from dsurv._core.frailty import Frailty
from dsurv.data.outcome import label_codes
from dsurv.data.spells import Spells
from dsurv.solvers.problem import Problem


def make_frailty(
    problem: Problem,
    spells: Spells,
    cells: Cells,
    n_cells: float | None = None,
    *,
    variance: float = 0.0,
    is_rough: bool = False,
) -> Frailty | None:
    """For `cells` of `spells`. A variance that is estimated starts from `variance`."""
    if problem.intercepts is None:
        return None
    codes, sd = label_codes(problem.intercepts.of_row[spells.rows]), problem.intercepts.sd
    survivors = problem.intercepts.survivors
    return Frailty(
        cells,
        codes,
        (n_cells or spells.n_cells) / cluster_weights(problem, spells),
        problem.spells.sample_size,
        variance if sd is None else sd**2,
        sd is not None,
        is_rough,
        problem.watch,
        None if survivors is None else spells.first * survivors[spells.rows],
    )


def cluster_weights(problem: Problem, spells: Spells) -> Floats:
    """The weight on each cluster's log-likelihood, in order of first appearance in `spells`.

    A cluster that a resample drew twice is two clusters, not a larger one. Nor does a sampling
    weight, which its rows share, make it larger.
    """
    assert problem.intercepts is not None
    codes = label_codes(problem.intercepts.of_row[spells.rows])
    members = None if problem.is_sampling else problem.weight[spells.rows]
    return np.bincount(codes, spells.weight) / np.bincount(codes, members)
