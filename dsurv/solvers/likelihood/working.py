"""A fit as a weighted linear model on the spells, which is what robust variances work on."""

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.frailty import Frailty
from dsurv._core.likelihood.loss import Loss
from dsurv.data.outcome import label_codes
from dsurv.solvers.likelihood.evaluation import fitted_eta
from dsurv.solvers.likelihood.loss import cluster_weights, make_cells, make_loss
from dsurv.solvers.likelihood.penalised import ALWAYS, NEVER
from dsurv.solvers.likelihood.problem import Problem

_STEP = 1e-5


class WorkingModel:
    """Arrays by spell follow `problem.spells`.

    Attributes
    ----------
    gradients : (causes, depth, spells), of minus the log-likelihood in each layer's predictor
    curvatures : (causes, spells), the derivative of a cause's first layer in its own predictor
    sampling : (spells,), the weights if they are sampling weights, or else ones
    """

    def __init__(self, problem: Problem, coef: Floats, baseline: Floats, sd: float) -> None:
        spells, depth = problem.spells, problem.effects.depth
        loss = make_loss(problem, spells, 1.0)
        baseline, eta = next(fitted_eta(problem, spells, coef[None], baseline[None]))
        baseline = baseline.clip(NEVER, ALWAYS)
        shape = spells.n_causes, depth, len(spells.rows)
        self.sampling = spells.weight if problem.is_sampling else np.ones(shape[2])
        self._clusters: Indices | None = None
        plain = loss.gradients(baseline, eta, sd**2)[2]
        self.gradients = plain.reshape(shape)
        if isinstance(loss, Frailty):  # the curvature is taken at each cluster's mode
            assert problem.intercepts is not None
            self._clusters = label_codes(problem.intercepts.of_row[spells.rows])
            eta[0] += loss.effects()[0, self._clusters]
            loss = Loss(make_cells(problem, spells, 1.0))
            plain = loss.gradients(baseline, eta)[2]
        self.curvatures = np.empty((spells.n_causes, shape[2]))
        for cause, layer in enumerate(range(0, len(eta), depth)):
            moved = eta.copy()
            moved[layer] += _STEP
            change = loss.gradients(baseline, moved)[2][layer] - plain[layer]
            self.curvatures[cause] = np.maximum(change / _STEP, 1e-200)
        if self._clusters is not None:
            information = np.bincount(self._clusters, self.curvatures[0])
            self._kept = (1 + sd**2 * information / cluster_weights(problem, spells)) ** -0.5

    def weigh(self, columns: Floats, cause: int, at: Indices | slice = slice(None)) -> Floats:
        """Rows whose Gram matrix is the columns' information, for the spells `at`.

        A frailty absorbs a share of each cluster's mean, so `at` must hold its clusters whole.
        """
        roots = np.sqrt(self.curvatures[cause, at])[:, None]
        if self._clusters is None:
            return roots * columns
        present, codes = np.unique(self._clusters[at], return_inverse=True)
        means = np.zeros((len(present), columns.shape[1]))
        np.add.at(means, codes, roots**2 * columns)
        means *= ((1 - self._kept[present]) / np.bincount(codes, roots[:, 0] ** 2))[:, None]
        return roots * (columns - means[codes])
