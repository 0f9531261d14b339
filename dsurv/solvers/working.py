"""A fit as a weighted linear model on the spells, which is what robust variances work on."""

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv.data.outcome import label_codes
from dsurv.solvers.evaluation import _offsets
from dsurv.solvers.frailty import cluster_weights, make_frailty
from dsurv.solvers.likelihood import ALWAYS, NEVER
from dsurv.solvers.problem import Problem

_STEP = 1e-5


class WorkingModel:
    """Arrays by spell follow `problem.spells`.

    Attributes
    ----------
    gradients : (causes, depth, spells), of minus the log-likelihood in each layer's predictor
    curvatures : the same shape; the derivative of those in the cause's own level
    sampling : (spells,), the weights if they are sampling weights, or else ones
    """

    def __init__(self, problem: Problem, coef: Floats, baseline: Floats, sd: float) -> None:
        spells, depth = problem.spells, problem.effects.depth
        cells = problem.cells(spells, 1.0)
        baseline, offsets = next(_offsets(problem, spells, coef[None], baseline[None]))
        baseline = baseline.clip(NEVER, ALWAYS)
        shape = spells.n_causes, depth, len(spells.rows)
        self.sampling = spells.weight if problem.is_sampling else np.ones(shape[2])
        self._clusters: Indices | None = None
        if frailty := make_frailty(problem, spells, cells, 1.0):
            assert problem.intercepts is not None
            marginal = frailty.row_slopes(baseline, offsets, sd**2)
            self._clusters = label_codes(problem.intercepts.of_row[spells.rows])
            offsets[0] += frailty.effects()[0, self._clusters]
        plain = cells.evaluate(baseline, offsets)[2]
        self.gradients = (marginal if frailty else plain).reshape(shape)
        self.curvatures = np.empty(shape)
        for cause in range(spells.n_causes):
            moved, own = offsets.copy(), slice(cause * depth, (cause + 1) * depth)
            moved[own.start] += _STEP
            self.curvatures[cause] = (cells.evaluate(baseline, moved)[2] - plain)[own] / _STEP
        np.maximum(self.curvatures[:, 0], 1e-200, out=self.curvatures[:, 0])
        if self._clusters is not None:
            information = np.bincount(self._clusters, self.curvatures[0, 0])
            self._kept = (1 + sd**2 * information / cluster_weights(problem, spells)) ** -0.5

    def weigh(self, columns: Floats, cause: int, at: Indices | slice = slice(None)) -> Floats:
        """Rows whose Gram matrix is the columns' information, for the spells `at`.

        A frailty absorbs a share of each cluster's mean, so `at` must hold its clusters whole.
        """
        roots = np.sqrt(self.curvatures[cause, 0, at])[:, None]
        if self._clusters is None:
            return roots * columns
        present, codes = np.unique(self._clusters[at], return_inverse=True)
        means = np.zeros((len(present), columns.shape[1]))
        np.add.at(means, codes, roots**2 * columns)
        means *= ((1 - self._kept[present]) / np.bincount(codes, roots[:, 0] ** 2))[:, None]
        return roots * (columns - means[codes])
