"""The core's `Loss` for a problem's spells."""

import numpy as np

from dsurv._core.common.arrays import Floats
from dsurv._core.likelihood.cells import Cells
from dsurv._core.likelihood.frailty import Frailty
from dsurv._core.likelihood.loss import Loss
from dsurv.data.outcome import label_codes
from dsurv.data.spells import Spells
from dsurv.solvers.likelihood.problem import Problem


def make_cells(
    problem: Problem,
    spells: Spells,
    n_cells: float | None = None,
    *,
    expected: bool = False,
) -> Cells:
    """Weighted so that the loss is a mean over `n_cells` cells, by default their own."""
    weight = spells.weight / (n_cells or spells.n_cells)
    return Cells(
        spells.first,
        spells.stop,
        weight,
        weight * spells.event,
        problem.profiles(spells),
        problem.link.name,
        expected,
        spells.cause,
        spells.n_causes,
        problem.n_threads,
        (spells.times, problem.effects.knots),
        problem.watch,
    )


def make_loss(
    problem: Problem,
    spells: Spells,
    n_cells: float | None = None,
    *,
    variance: float = 0.0,
    is_rough: bool = False,
) -> Loss:
    """A frailty's variance starts from `variance`. A rough loss only has to guide a choice."""
    cells, intercepts = make_cells(problem, spells, n_cells), problem.intercepts
    if intercepts is None:
        return Loss(cells)
    return Frailty(
        cells,
        label_codes(intercepts.of_row[spells.rows]),
        (n_cells or spells.n_cells) / cluster_weights(problem, spells),
        problem.spells.sample_size,
        variance if intercepts.sd is None else intercepts.sd**2,
        intercepts.sd is not None,
        problem.link.sharpness * (0.5 if is_rough else 1.0),
        problem.watch,
        None if intercepts.survivors is None else spells.first * intercepts.survivors[spells.rows],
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
