"""Probing (Thomas et al. 2017): stop where a shuffled copy of a column would be chosen."""

from dataclasses import replace

import numpy as np

from dsurv.data.checks import Seed, make_generator
from dsurv.data.covariates import Covariates, Groups, side_by_side
from dsurv.solvers.likelihood.problem import Problem
from dsurv.spec.effects import Effects


def with_probes(problem: Problem, random_state: Seed) -> Problem:
    """The columns and then their copies, shuffled between clusters, subjects or rows.

    Each spell takes the values of the same spell of its donor, or else of the donor's last.
    """
    X, groups, effects = problem.covariates.values, problem.column_groups, problem.column_effects
    (n, p), rows = X.shape, np.sort(problem.spells.rows)
    units = problem.outcome.subject if problem.cluster is None else problem.cluster
    codes = rows if units is None else units[rows]
    order = np.argsort(codes, kind="stable")
    _, starts, owner, sizes = np.unique(
        codes[order], return_index=True, return_inverse=True, return_counts=True
    )
    donors = make_generator(random_state).permutation(len(starts))
    if np.mean(donors[owner] == owner) > 0.1:  # few clusters: a copy would be the column itself
        donors[donors.copy()] = np.roll(donors, 1)
    donor = donors[owner]
    source = np.arange(n)
    source[rows[order]] = rows[order][
        starts[donor] + np.minimum(np.arange(len(rows)) - starts[owner], sizes[donor] - 1)
    ]
    return replace(
        problem,
        covariates=Covariates(side_by_side(X, X[source]), None),
        column_groups=Groups(
            np.append(groups.order, groups.order + p),
            np.append(groups.starts, groups.starts[1:] + p),
        ),
        column_effects=Effects(
            effects.smooths
            + tuple(replace(term, columns=term.columns + p) for term in effects.smooths),
            None if effects.layers is None else np.tile(effects.layers, 2),
            effects.profiles,
            effects.knots,
        ),
    )
