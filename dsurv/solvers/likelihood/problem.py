"""A checked discrete-time problem, and the core's objects for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.common.runtime import Watch
from dsurv._core.likelihood.design import Design
from dsurv._core.likelihood.sparse import SparseDesign
from dsurv.data.checks import Seed, check_flag, check_same_index
from dsurv.data.covariates import Covariates, Groups, read_groups
from dsurv.data.frailty import Intercepts, read_intercepts, resampling_units
from dsurv.data.leaks import check_outcome_is_absent
from dsurv.data.outcome import Outcome
from dsurv.data.resampling import Resample, make_resamples
from dsurv.data.runs import Runs, join_runs
from dsurv.data.sample import Sample, read_sample
from dsurv.data.spells import Spells, make_spells
from dsurv.data.truncation import settle_entries
from dsurv.solvers.likelihood.default_baseline import default_basis
from dsurv.solvers.likelihood.time_basis import TimeBasis, make_basis
from dsurv.solvers.progress import make_watch
from dsurv.solvers.threads import count_threads
from dsurv.spec.baselines import MAX_BASIS, Baseline, PerPeriod, check_baseline
from dsurv.spec.effects import PLAIN, Effects
from dsurv.spec.links import Link, get_link


class ConvergenceWarning(UserWarning):
    """A fit or a search stopped before it met its own test."""


@dataclass(frozen=True)
class Problem:
    """`groups` and `effects` are those of the coefficients, of which each cause has its own."""

    covariates: Covariates
    column_groups: Groups
    outcome: Outcome
    weight: Floats  # in the user's row order
    is_sampling: bool
    spells: Spells
    runs: Runs | None  # where `spells` joins some rows
    link: Link
    baseline: Baseline | None
    default_basis: TimeBasis | None  # where there is no `baseline`; resamples share it
    column_effects: Effects
    cluster: Indices | None
    intercepts: Intercepts | None
    across_causes: bool
    n_threads: int  # for this one fit
    watch: Watch = field(default_factory=make_watch)

    @cached_property
    def groups(self) -> Groups:
        return self.column_groups.for_causes(self.spells.n_causes, self.across_causes)

    @cached_property
    def effects(self) -> Effects:
        return self.column_effects.for_causes(self.spells.n_causes, len(self.column_groups.order))

    @property
    def n_subjects(self) -> float:
        """Counted with their frequencies, so that repeated rows and split spells agree."""
        if self.is_sampling:
            subject, rows = self.outcome.subject, self.spells.rows
            return float(len(rows if subject is None else np.unique(subject[rows])))
        if self.outcome.subject is None:
            return float(np.maximum(self.spells.weight, 1.0).sum())
        largest = np.zeros(len(self.weight))
        np.maximum.at(largest, self.outcome.subject, self.weight)
        return float(np.maximum(largest[largest > 0], 1.0).sum())

    def design(self, *, rotate: bool = True, held_out: Spells | None = None) -> Design:
        order, layers = self.column_groups.order, self.column_effects.layers
        X = self.covariates.values
        design = (Design if isinstance(X, np.ndarray) else SparseDesign)(
            X,
            self.spells.rows,
            self.spells.cell_weight,
            self.spells.rows[:0] if held_out is None else held_out.rows,
            order,
            self.column_groups.starts,
            rotate,
            self.watch,
            None if layers is None else layers[order],
            self.n_threads,
        )
        if self.spells.n_causes > 1 and self.effects.layers is not None:
            every = self.groups.order
            homes = np.tile(np.argsort(order), self.spells.n_causes)[every]
            design.repeat(every, self.groups.starts, self.effects.layers[every], homes)
        return design

    def basis(self, spells: Spells, default_size: int) -> TimeBasis:
        """Over the periods of `spells`. `default_size` is for a PSpline that names none."""
        if self.baseline is None:
            assert self.default_basis is not None
            return self.default_basis
        basis = make_basis(self.baseline, len(spells.times), default_size)
        return basis._replace(n_causes=spells.n_causes)

    def profiles(self, spells: Spells) -> Floats:
        """(periods of `spells`, layers but the first)."""
        if self.effects.profiles is None:
            return np.empty((len(spells.times), 0))
        return self.effects.profiles.T[spells.times - self.spells.times[0]].copy()

    def moments(self, design: Design) -> Floats:
        """The design's column means and standard deviations, in the coefficients' order."""
        moments = design.moments()
        moments[:, self.groups.order] = moments.copy()
        return moments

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
        sides, spells, runs = resample(), self.spells, self.runs
        if runs and any((side[runs.joined] != side[runs.heads]).any() for side in sides):
            spells = make_spells(self.outcome, self.weight)  # the user's split cuts a run short
        fitted, held_out = (spells.reweighted(side[spells.rows]) for side in sides)
        return replace(self, spells=fitted, n_threads=1), held_out


def drawn_units(
    sample: Sample, cluster: Indices | None, intercepts: Intercepts | None
) -> Indices | None:
    """By row: the independent units, unless those are the subjects with their frequencies."""
    if intercepts is None:
        return sample.units(cluster)
    return resampling_units(
        intercepts.of_row if cluster is None else cluster, sample.outcome.subject
    )


def make_problem(
    sample: Sample,
    *,
    link: object,
    baseline: object,
    groups: Any,
    effects: Effects = PLAIN,
    cluster: Indices | None = None,
    intercepts: Intercepts | None = None,
    across_causes: object = False,
    n_jobs: object = None,
) -> Problem:
    covariates, outcome, weight, is_sampling = sample
    link, baseline = get_link(link), check_baseline(baseline)
    runs = join_runs(sample, cluster, None if intercepts is None else intercepts.of_row)
    spells = runs.spells if runs else make_spells(outcome, weight)
    basis = None
    if baseline is None:
        basis = default_basis(spells, link, is_sampling, is_dense=intercepts is not None)
    problem = Problem(
        covariates,
        read_groups(groups, covariates.values.shape[1]),
        outcome,
        weight,
        is_sampling,
        spells,
        runs,
        link,
        baseline,
        basis,
        effects,
        drawn_units(sample, cluster, intercepts),
        intercepts,
        check_flag("across_causes", across_causes),
        count_threads(n_jobs),
    )
    if problem.spells.n_causes > 1 and link.name != "logit":
        raise ValueError(
            f"Competing risks need link='logit', the multinomial logit, not {link.name!r}. For one "
            "cause under another link, count the others as censored."
        )
    if problem.spells.n_causes > 1 and intercepts is not None:
        raise ValueError(
            "frailty cannot be combined with competing risks. Name the column as cluster, for "
            "robust errors and resampling; or fit one cause, counting the others as censored."
        )
    n_periods = len(problem.spells.times)
    is_per_period = isinstance(problem.baseline, PerPeriod)
    if intercepts is not None and is_per_period and n_periods > MAX_BASIS:
        raise ValueError(
            f"PerPeriod would need {n_periods:,} intercepts, past the limit of {MAX_BASIS} with a "
            "frailty. Use PSpline, or coarser periods."
        )
    if intercepts is None:
        return problem
    return replace(problem, intercepts=settle_entries(intercepts, outcome, spells, is_sampling))


def read_problem(
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    weight_type: object,
    is_scale_free: bool = False,
    frailty: Any = None,
    frailty_sd: object = None,
    frailty_at: object = "auto",
    **settings: Any,
) -> Problem:
    """From the arguments of the array-level functions. `settings` are those of `make_problem`."""
    is_scale_free &= frailty is None
    sample = read_sample(X, y, sample_weight, weight_type, is_scale_free=is_scale_free)
    check_outcome_is_absent(*sample[:3])
    check_same_index(X=X, frailty=frailty)
    intercepts = read_intercepts("frailty", frailty, frailty_sd, frailty_at, sample)
    return make_problem(sample, intercepts=intercepts, **settings)
