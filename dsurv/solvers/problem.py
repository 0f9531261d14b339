"""A checked discrete-time problem, and the core's objects for it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv._core.cells import Cells
from dsurv._core.design import Design
from dsurv._core.runtime import Watch
from dsurv.data.checks import Seed
from dsurv.data.covariates import Covariates, Groups, read_groups
from dsurv.data.effects import PLAIN, Effects
from dsurv.data.links import Link, get_link
from dsurv.data.outcome import Outcome
from dsurv.data.resampling import Resample, make_resamples
from dsurv.data.sample import Sample
from dsurv.data.spells import Spells, make_spells
from dsurv.solvers.baseline import Baseline, check_baseline


class ConvergenceWarning(UserWarning):
    """A fit or a search stopped before it met its own test."""


@dataclass(frozen=True)
class Problem:
    covariates: Covariates
    groups: Groups
    outcome: Outcome
    weight: Floats  # in the user's row order
    spells: Spells
    link: Link
    baseline: Baseline
    effects: Effects
    cluster: Indices | None
    watch: Watch = field(default_factory=Watch)

    @property
    def n_subjects(self) -> float:
        """Counted with their frequencies, so that repeated rows and split spells agree."""
        if self.outcome.subject is None:
            return float(np.maximum(self.spells.weight, 1.0).sum())
        largest = np.zeros(len(self.weight))
        np.maximum.at(largest, self.outcome.subject, self.weight)
        return float(np.maximum(largest[largest > 0], 1.0).sum())

    def design(self, *, rotate: bool = True, held_out: Spells | None = None) -> Design:
        return Design(
            self.covariates.values,
            self.spells.rows,
            self.spells.cell_weight,
            self.spells.rows[:0] if held_out is None else held_out.rows,
            self.groups.order,
            self.groups.starts,
            rotate,
            self.watch,
            None if self.effects.layers is None else self.effects.layers[self.groups.order],
        )

    def profiles(self, spells: Spells) -> Floats:
        """(periods of `spells`, layers but the first)."""
        if self.effects.profiles is None:
            return np.empty((len(spells.times), 0))
        return self.effects.profiles.T[spells.times - self.spells.times[0]].copy()

    def cells(
        self, spells: Spells, n_cells: float | None = None, *, expected: bool = False
    ) -> Cells:
        """Weighted so that the loss is a mean over `n_cells` cells, by default their own."""
        weight = spells.weight / (n_cells or spells.n_cells)
        return Cells(
            spells.first,
            spells.stop,
            weight,
            weight * spells.event,
            self.profiles(spells),
            self.link.name,
            expected,
        )

    def moments(self, design: Design) -> Floats:
        """The design's column means and standard deviations, in X's order."""
        return np.array(design.moments())[:, np.argsort(self.groups.order)]

    def resamples(self, cv: Any, random_state: Seed, *, bootstrap: bool) -> list[Resample]:
        return make_resamples(
            cv,
            bootstrap=bootstrap,
            subject=self.outcome.subject,
            event=self.outcome.event,
            weight=self.weight,
            random_state=random_state,
            cluster=self.cluster,
        )

    def split(self, resample: Resample) -> tuple[Self, Spells]:
        """The problem to fit and the spells to score on, both on the whole grid of periods."""
        fitted, held_out = (self.spells.reweighted(side[self.spells.rows]) for side in resample())
        return replace(self, spells=fitted), held_out


def make_problem(
    sample: Sample,
    link: object,
    baseline: object,
    groups: Any,
    effects: Effects = PLAIN,
    cluster: Indices | None = None,
) -> Problem:
    covariates, outcome, weight = sample
    return Problem(
        covariates,
        read_groups(groups, covariates.values.shape[1]),
        outcome,
        weight,
        make_spells(outcome, weight),
        get_link(link),
        check_baseline(baseline),
        effects,
        cluster,
    )


def mean_loss(problem: Problem, spells: Spells, coefs: Floats, baselines: Floats) -> Floats:
    """The negative log-likelihood per cell of `spells`, under each fit."""
    used = np.flatnonzero(coefs.any(axis=0))
    X = problem.covariates.values[np.ix_(spells.rows, used)].astype(np.float64, copy=False)
    cells, losses = problem.cells(spells), np.empty(len(coefs))
    for k, (coef, baseline) in enumerate(zip(coefs, baselines, strict=True)):
        offsets = problem.effects.by_layer(coef)[used].T @ X.T
        centre = offsets[0].mean()  # keeps the sweep on its fast route
        offsets[0] -= centre
        losses[k] = cells.evaluate(baseline + centre, offsets)[0]
    return losses
