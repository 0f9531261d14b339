"""A recorded boosting run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import check_count, check_output_size
from dsurv.data.covariates import Groups
from dsurv.solvers.likelihood.time_basis import TimeBasis
from dsurv.spec.effects import Effects, by_cause


@dataclass(frozen=True)
class BoostPath:
    """A boosting run, from which any iteration can be replayed.

    Attributes
    ----------
    learners : (n_estimators,)
        The column chosen at each iteration (a group's number with `groups`), or -1 for time.
    train_risk : (n_estimators + 1,)
        The negative log-likelihood per cell at iterations 0, 1, ...
    cv_risk, resample_risks : (searched + 1,) and (resamples, searched + 1), or None
        The same on the subjects left out: the mean, and each resample's.
    times : (periods,)
    learning_rate : float
    means, scales : (p,)
        The columns' means and standard deviations over the cells.
    causes : their labels, or None
        With causes, coefficients and baselines have an axis for them before the last. Learners
        are numbered through one cause after another, unless they act across the causes.
    frailty_sds : (n_estimators + 1,), or None without a frailty
    """

    learners: Indices
    train_risk: Floats
    resample_risks: Floats | None
    times: Indices
    learning_rate: float
    means: Floats
    scales: Floats
    causes: NDArray[Any] | None
    frailty_sds: Floats | None
    # For the replay:
    groups: Groups
    basis: TimeBasis
    start_baseline: Floats
    baseline_shifts: Floats  # what the frailty's learner has added
    increments: Floats
    effects: Effects
    basis_coefs: Floats | None  # the default baseline's, by iteration

    @property
    def n_estimators(self) -> int:
        return len(self.learners)

    @property
    def cv_risk(self) -> Floats | None:
        return None if self.resample_risks is None else self.resample_risks.mean(axis=0)

    @property
    def gains(self) -> Floats:
        """The reduction in `train_risk` that each column's learner, or each group's, brought."""
        falls = np.maximum(-np.diff(self.train_risk), 0.0)
        return np.bincount(self.learners + 1, falls, len(self.groups) + 1)[1:].astype(np.float64)

    def at(self, iteration: int) -> tuple[Floats, Floats]:
        """Return the coefficients and the baseline after `iteration` iterations."""
        check_count("iteration", iteration, 0, self.n_estimators)
        iterations, targets = self._targets
        count, p = np.searchsorted(iterations, iteration, side="right"), len(self.groups.order)
        sums = np.zeros(p + self.basis.size)
        np.add.at(sums, targets[:count], self.increments[:count])
        return by_cause(sums[:p], self.causes), self._baselines(sums, iteration)

    @property
    def coefs(self) -> Floats:
        """(n_estimators + 1, p): the coefficients at iterations 0, 1, ..."""
        return by_cause(self._running[:, : len(self.groups.order)], self.causes)

    @cached_property
    def baselines(self) -> Floats:
        """(n_estimators + 1, periods): the baseline at X = 0, at iterations 0, 1, ..."""
        self._check_size(len(self.start_baseline) * self.basis.values.shape[1])
        return self._baselines(self._running, slice(None))

    def _baselines(self, sums: Floats, iterations: int | slice) -> Floats:
        coefs, splines = np.split(sums, [len(self.groups.order)], axis=-1)
        if self.basis_coefs is None:
            centred = self.basis.expand(splines) + self.start_baseline
            centred += self.baseline_shifts[iterations, None]
        else:
            centred = self.basis.expand(self.basis_coefs[iterations])
        means = np.tile(self.means, self.basis.n_causes)
        return by_cause(self.effects.uncentre(centred, coefs, means), self.causes)

    @cached_property
    def _running(self) -> Floats:
        width = len(self.groups.order) + self.basis.size
        self._check_size(width)
        steps = np.zeros((self.n_estimators + 1, width))
        steps[self._targets] = self.increments
        return np.cumsum(steps, axis=0, out=steps)

    def _check_size(self, width: int) -> None:
        check_output_size("The path", self.n_estimators + 1, width, "Use at(iteration).")

    @cached_property
    def _targets(self) -> tuple[Indices, Indices]:
        """Each increment's iteration and parameter: X's columns, then the basis functions."""
        p, m = len(self.groups.order), self.basis.size
        parameters = np.concatenate([self.groups.order, p + np.arange(m)])
        sizes = np.append(np.diff(self.groups.starts), m)[self.learners]
        shifts = self.groups.starts[self.learners] - (np.cumsum(sizes) - sizes)
        iterations = np.repeat(np.arange(1, self.n_estimators + 1), sizes)
        return iterations, parameters[np.arange(sizes.sum()) + np.repeat(shifts, sizes)]
