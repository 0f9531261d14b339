"""The middle of regression's robust covariance."""

import numpy as np

from dsurv._core.arrays import Floats
from dsurv._core.cells import Cells
from dsurv.data.clusters import Clusters
from dsurv.data.covariates import dense
from dsurv.solvers.likelihood import Likelihood

_BATCH_NUMBERS = 2**20


def score_products(
    likelihood: Likelihood, clusters: Clusters, coef: Floats, spline: Floats
) -> Floats:
    """The sum of the clusters' squared scores, times G / (G - 1) for G clusters.

    `coef` is in X's units, and `spline` holds the basis's. The scores are those of the design's
    columns, and then of the basis.
    """
    problem, spells, basis, p = (
        likelihood.problem,
        likelihood.spells,
        likelihood.basis.dense(),
        len(coef),
    )
    units = likelihood.design.user_units(0, len(problem.groups))
    own = problem.profiles(spells)
    # The sweep sums each row's residuals against any functions of time, so also the basis.
    n_causes, depth, shifts = spells.n_causes, problem.effects.depth, likelihood.shifts
    profiles = np.hstack([own, basis[: len(own), ::n_causes]])
    baseline = basis @ spline + (0.0 if shifts is None else shifts)
    layers = np.zeros(p, np.intp) if problem.effects.layers is None else problem.effects.layers
    meat = np.zeros((p + len(spline),) * 2)
    for at, starts, weight in clusters.batches(
        spells.rows, spells.weight, max(_BATCH_NUMBERS // max(len(meat), 1), 256)
    ):
        X = (
            dense(problem.covariates.values[spells.rows[at]])
            - likelihood.moments[0, : p // n_causes]
        )
        cells = Cells(
            spells.first[at],
            spells.stop[at],
            weight,
            weight * spells.event[at],
            profiles,
            problem.link.name,
            cause=None if spells.cause is None else spells.cause[at],
            n_causes=n_causes,
        )
        offsets = np.zeros((n_causes, profiles.shape[1] + 1, len(at)))
        offsets[:, :depth] = problem.effects.offsets(X, coef).T.reshape(n_causes, depth, -1)
        sums = cells.evaluate(baseline, offsets.reshape(-1, len(at)))[2].reshape(offsets.shape)
        by_column = np.tile(X, n_causes) * sums[layers // depth, layers % depth].T
        scores = np.hstack([by_column @ units.T, sums[:, depth:].T.reshape(len(at), -1)])
        scores = np.add.reduceat(scores, starts) if len(starts) < len(at) else scores
        meat += scores.T @ scores
    count = np.maximum(clusters.copies[np.unique(clusters.of_row[spells.rows])], 1).sum()
    return meat * count / max(count - 1, 1)
