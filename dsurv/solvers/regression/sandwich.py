"""Regression's covariance where spells are not independent, and its degrees of freedom."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.clusters import Clusters
from dsurv.data.covariates import dense
from dsurv.solvers.likelihood.leverage import Leverage, gain
from dsurv.solvers.likelihood.loss import make_loss
from dsurv.solvers.likelihood.penalised import Fits, Likelihood
from dsurv.solvers.likelihood.working import WorkingModel
from dsurv.solvers.regression.arrowhead import solve_definite

_BATCH_NUMBERS = 2**20
_NEGLIGIBLE = 0.02  # share of the clusters that the estimates use up


class Freedom(NamedTuple):
    """The degrees of freedom behind a covariance, which are infinite for the model's own."""

    coef: Floats
    terms: Floats
    levels: Floats  # of each cause's baseline


class Sandwich:
    """Matrices hold the design's columns and then the basis, as regression's do.

    `hessian` is the penalised one, and `bread` its inverse. Leverage is taken in a smaller model
    for each cause: its columns, and the mean of its predictor.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        fits: Fits,
        spline: Floats,
        hessian: Floats,
        bread: Floats,
        clusters: Clusters,
        term_sizes: list[int],
    ) -> None:
        problem, n_causes = likelihood.problem, likelihood.spells.n_causes
        self.likelihood, self.problem, self.clusters = likelihood, problem, clusters
        self.coef, self.spline, self.hessian, self.bread = fits.coefs[0], spline, hessian, bread
        self.variance = float(fits.variances[0])
        self.working = WorkingModel(problem, self.coef, fits.baselines[0], self.variance**0.5)
        p = len(self.coef)
        self.width = width = p // n_causes
        self.units = likelihood.design.user_units(0, len(problem.groups))[:width, :width]
        layers, self.depth = problem.column_effects.layers, problem.effects.depth
        self.layers = np.zeros(width, np.intp) if layers is None else layers
        # From all the coefficients to a cause's smaller model, and back.
        self.project = np.zeros((n_causes, width + 1, len(bread)))
        self.lift = np.zeros_like(self.project)
        follows = solve_definite(hessian[p:, p:], -hessian[p:, :p]).T
        for cause, (project, lift) in enumerate(zip(self.project, self.lift, strict=True)):
            of_cause = slice(cause * width, (cause + 1) * width)
            lift[0, p + cause :: n_causes] = 1.0
            project[0] = (row := lift[0] @ hessian) / (row @ lift[0] or 1.0)
            project[1:, of_cause] = lift[1:, of_cause] = np.eye(width)
            lift[1:, p:] = follows[of_cause]
        self.centres = np.zeros((n_causes, width + 1))
        grams = np.zeros((n_causes, width + 1, width + 1))
        for at, _, _, X in self._batches():
            for cause, gram in enumerate(grams):
                rows = self._rows(X, at, cause)
                gram += rows.T @ rows
        self.centres[:, 1:] = grams[:, 0, 1:] / grams[:, 0, :1]
        grams[:, 0, 1:] = grams[:, 1:, 0] = 0.0
        grams -= grams[:, :1, :1] * self.centres[:, :, None] * self.centres[:, None, :]
        self.grams = grams
        contrasts = np.eye(width + 1)
        contrasts[1:, 1:] = self.units
        self.tests = [contrasts[:, [j]] for j in range(width + 1)]
        self.tests += [contrasts[:, a:b] for a, b in pairwise(np.cumsum([1, *term_sizes])) if b > a]
        self.is_tested = np.array(term_sizes) > 0

    def robust(self, penalty: Floats) -> tuple[Floats, Freedom]:
        """The bias-reduced sandwich. The `penalty` stands for the smoothing's bias."""
        leverages = [
            Leverage(self._penalised(k, penalty), self.tests) for k in range(len(self.grams))
        ]
        working = self.working
        meat, project, lift = penalty.copy(), self.project @ self.bread, self.lift @ self.hessian
        curvature = working.curvatures.sum(axis=0)
        curvature /= curvature.sum()
        # A tv() column leans on the baseline's shape too.
        is_constant = np.append(0, self.layers) == 0
        for at, starts, copies, X in self._batches():
            scores = self._scores(X, at, starts)
            scores /= np.sqrt(copies)[:, None]
            copies, spread = np.maximum(copies, 1.0), working.sampling[at].repeat(self.depth)
            # Of the baseline's shape, a cluster holds about its share of the whole information.
            held = np.minimum(np.add.reduceat(curvature[at], starts) / copies, 0.9)
            excess = (held * gain(held))[:, None]
            adjusted = scores * (1 + excess)
            for cause, leverage in enumerate(leverages):
                influences, rows = scores @ project[cause].T, self._rows(X, at, cause)
                change = leverage.adjust(rows, starts * self.depth, copies, spread, influences)
                adjusted += (change - excess * influences * is_constant) @ lift[cause]
            meat += adjusted.T @ adjusted
        covariance = self.bread @ meat @ self.bread
        for back, leverage in zip(self.lift, leverages, strict=True):
            covariance += back.T @ leverage.unseen @ back
        return covariance, self._freedom(np.array([leverage.df() for leverage in leverages]))

    def between_clusters(self, penalty: Floats) -> tuple[Floats, Freedom | None]:
        """What a frailty's own covariance lacks, as its variance is estimated from few clusters.

        Maximum likelihood overlooks the clusters that the estimates use up, as in Kenward and
        Roger (1997). That matters only for what is learned from differences between clusters.
        """
        between, scatter, count = np.zeros_like(self.grams[0]), 0.0, 0
        for at, starts, _, X in self._batches():
            rows = self._rows(X, at, 0)
            sums = np.add.reduceat(rows * rows[:, :1], starts * self.depth)
            gradients = np.add.reduceat(self.working.gradients[0, 0, at], starts)
            scatter += np.sum(gradients**2 / sums[:, 0])
            between, count = between + sums.T @ (sums / sums[:, :1]), count + len(sums)
        inverse = np.linalg.pinv(self._penalised(0, penalty), hermitian=True)
        if (used := np.vdot(inverse, between)) < _NEGLIGIBLE * count:
            return np.zeros_like(self.bread), None
        learned, left = inverse @ between @ inverse, max(count - used, 1.0)
        # An estimate of zero says only that the clusters scatter no more than chance would.
        excess = max((count if self.variance else scatter) / left - 1, 0.0)
        parts = [[np.vdot(test, v @ test) for test in self.tests] for v in (learned, inverse)]
        shares = np.clip(parts[0] / np.maximum(parts[1], 1e-300), 1e-9, 1.0)
        added = excess * self.lift[0].T @ learned @ self.lift[0]
        return added, self._freedom(left / shares[None] ** 2)

    def _penalised(self, cause: int, penalty: Floats) -> Floats:
        ridges = penalty.diagonal()[cause * self.width : (cause + 1) * self.width]
        return self.grams[cause] + np.diag(np.append(0.0, ridges))

    def _freedom(self, df: Floats) -> Freedom:
        """From a row for each cause, and a column for each of `tests`."""
        terms = np.full((len(df), len(self.is_tested)), np.inf)
        terms[:, np.flatnonzero(self.is_tested)] = df[:, self.width + 1 :]
        return Freedom(df[:, 1 : self.width + 1].ravel(), terms.ravel(), df[:, 0])

    def _batches(self) -> Iterator[tuple[Indices, Indices, Floats, Floats]]:
        """Places among the spells, where each cluster starts, its copies, and the centred X."""
        spells = self.likelihood.spells
        size = max(_BATCH_NUMBERS // (len(self.bread) * self.depth), 256)
        for at, starts, _ in self.clusters.batches(spells.rows, spells.weight, size):
            rows = spells.rows[at]
            X: Any = (
                dense(self.problem.covariates.values[rows])
                - self.likelihood.moments[0, : self.width]
            )
            yield at, starts, self.clusters.copies[self.clusters.of_row[rows[starts]]], X

    def _rows(self, X: Floats, at: Indices, cause: int) -> Floats:
        """A row for each spell and layer, since tv()'s functions of time are orthonormal."""
        columns = np.column_stack([np.ones(len(X)), X @ self.units.T]) - self.centres[cause]
        rows = self.working.weigh(columns, cause, at)
        if self.depth == 1:
            return rows
        plain = np.sqrt(self.working.curvatures[cause, at, None]) * columns
        layers = np.append(0, self.layers)
        by_layer = np.where(layers, plain, rows)[:, None] * (
            layers == np.arange(self.depth)[:, None]
        )
        return by_layer.reshape(-1, len(layers))

    def _scores(self, X: Floats, at: Indices, starts: Indices) -> Floats:
        """Each cluster's gradient."""
        likelihood, problem = self.likelihood, self.problem
        loss, basis = make_loss(problem, likelihood.spells.take(at), 1.0), likelihood.basis
        baseline = basis.expand(self.spline)
        baseline += 0.0 if likelihood.shifts is None else likelihood.shifts
        by_row, by_basis = loss.projected(
            basis.compiled(0.0, 1.0, 0.0),
            baseline,
            problem.effects.eta(X, self.coef).T,
            self.variance,
        )
        by_cause = by_row.reshape(basis.n_causes, self.depth, len(at))
        scores = np.hstack(
            [*(X * sums[self.layers].T @ self.units.T for sums in by_cause), by_basis.T]
        )
        return np.add.reduceat(scores, starts) if len(starts) < len(at) else scores
