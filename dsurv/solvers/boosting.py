"""Componentwise boosting, and the search for its stopping point."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.arrays import Floats, Indices
from dsurv._core.boost import Booster
from dsurv._core.design import Design
from dsurv.data.checks import Seed, check_choice, check_count, check_number, check_output_size
from dsurv.data.resampling import Resample
from dsurv.data.spells import Spells
from dsurv.solvers.baseline import (
    Baseline,
    PSpline,
    make_basis,
    penalty_for_df,
    weight_for_df,
)
from dsurv.solvers.probing import with_probes
from dsurv.solvers.problem import ConvergenceWarning, Problem, read_problem
from dsurv.solvers.replay import BoostPath
from dsurv.solvers.threads import map_threads

TIME = -1  # the time learner's number
DEFAULT_RESAMPLES = 25
DEFAULT_MAX_ESTIMATORS = 50_000
MAX_ESTIMATORS = 1_000_000

# mboost's defaults for a P-spline.
_BASIS_SIZE = 24
_TIME_DF = 4.0

_FIRST_ROUND = 200
# The default rate aims at a tenth of a Newton step. Where the curvature has grown since the
# start, asking for this share of the slope's promise keeps a step to half of one.
_NEWTON_SHARE = 0.1
_CAUTION = 0.75
# A gain is not worth more iterations if it is below both of these: in the whole sample's
# log-likelihood, and as a share of all that was gained. The time learner can creep on for ever.
_NEGLIGIBLE = 0.25
_NEGLIGIBLE_SHARE = 1e-3
_KEPT_BYTES = 2**25  # resamples this small in all stay prepared between rounds


def boost_path(
    X: Any,
    y: Any,
    *,
    baseline: Baseline | None = None,
    n_estimators: int | str = "cv",
    learning_rate: float | None = None,
    link: str = "logit",
    groups: Any = None,
    cv: Any = None,
    max_estimators: int = DEFAULT_MAX_ESTIMATORS,
    deselect: float = 0.0,
    sample_weight: Any = None,
    frailty: Any = None,
    frailty_sd: float | None = None,
    across_causes: bool = False,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> BoostPath:
    """Boost a discrete-time hazard with a linear learner per column and one learner for time.

    Parameters
    ----------
    X : array or DataFrame of numbers, (n, p)
    y : array from `make_target`
    baseline : PSpline or PerPeriod, default PSpline()
        The time learner.
    n_estimators : int, "cv" or "probe"
        "cv" stops where the mean loss on resampled subjects is least, and "probe" where a shuffled
        copy of a column would first be chosen.
    learning_rate : float, optional
        By default 0.1 over the loss's curvature at the start. mboost's default is 0.4 / ln 2.
        A step that would raise the loss is halved until it does not.
    link : {"logit", "cloglog", "probit"}
    groups : array-like, (p,), optional
        Columns with one label are one learner, held to one degree of freedom.
    cv : int, splitter or (train, test) pairs, optional
        The number of bootstrap resamples, 25 by default. Given with a number of iterations,
        it adds `cv_risk` over exactly those.
    max_estimators : int
        Where the search for the stopping point gives up.
    deselect : float
        Run again without the learners that brought less than this share of the covariates'
        reduction in loss.
    sample_weight : array-like, (n,), optional
        Frequencies: weight 2 is the row twice.
    frailty, frailty_sd, across_causes
        As in `lasso_path`. The frailty's learner takes a step in every iteration.
    n_jobs : int, optional
        Threads for the resamples, and for a large fit. Results do not depend on it.
    random_state : int, Generator or None
    """
    problem = read_problem(
        X, y, sample_weight, link, baseline, groups, frailty, frailty_sd, across_causes, n_jobs
    )
    return boost(
        problem,
        Settings(n_estimators, learning_rate, cv, max_estimators, deselect, n_jobs, random_state),
    )


@dataclass(frozen=True)
class Settings:
    n_estimators: int | str
    learning_rate: float | None
    cv: Any
    max_estimators: int
    deselect: float
    n_jobs: int | None
    random_state: Seed


def boost(problem: Problem, settings: Settings) -> BoostPath:
    learners, risks = Learners(problem, settings.learning_rate), None
    share = check_number("deselect", settings.deselect, 0, 1)
    if not isinstance(settings.n_estimators, str):
        count = check_count("n_estimators", settings.n_estimators, 0, MAX_ESTIMATORS)
        _check_size(learners, count)
        if settings.cv is not None:
            risks = _Resampled(learners, settings.cv, settings.random_state).advance(
                count, settings.n_jobs
            )
    elif check_choice("n_estimators", settings.n_estimators, ["cv", "probe"]) == "cv":
        cv = DEFAULT_RESAMPLES if settings.cv is None else settings.cv
        risks = _Resampled(learners, cv, settings.random_state).search(
            _limit(settings), settings.n_jobs
        )
        count = int(np.argmin(risks.mean(axis=0)))
    else:
        count = _probed_count(problem, settings)
    path = _record(learners, count, risks, np.empty(0, np.intp))
    if share:
        gains = path.gains
        path = _record(learners, count, risks, np.flatnonzero(gains < share * gains.sum()))
    return path


def first_groups(problem: Problem, settings: Settings, count: int) -> Indices:
    """Up to `count` groups, in the order in which boosting takes them up."""
    seen: dict[int, None] = {}
    for chosen in _choices(problem, settings):
        seen |= dict.fromkeys(chosen[chosen != TIME].tolist())
        if len(seen) >= count:
            break
    return np.array(list(seen)[:count], dtype=np.intp)


def _probed_count(problem: Problem, settings: Settings) -> int:
    probed, done = with_probes(problem, settings.random_state), 0
    p, groups = len(problem.column_groups.order), probed.groups
    are_probes = np.append(groups.order[groups.starts[:-1]] % max(2 * p, 1) >= p, False)
    for chosen in _choices(probed, settings):
        if (is_probe := are_probes[chosen]).any():
            return done + int(np.argmax(is_probe))
        done += len(chosen)
    return done


def _choices(problem: Problem, settings: Settings) -> Iterator[Indices]:
    """Yield the learners that a run chooses, some at a time, while it still gains anything."""
    learners, limit, done = Learners(problem, settings.learning_rate), _limit(settings), 0
    booster = learners.booster(problem, problem.design(), None, learners.start(problem.spells))
    while done < limit:
        chosen, states, _ = booster.record(
            min(16 + done // 2, limit - done), learners.rate, learners.caution
        )
        yield chosen
        done += len(chosen)
        if (
            done > _FIRST_ROUND
            and (states[0, 0] - states[-1, 0]) * problem.spells.sample_size < 1e-4
        ):
            return


def _limit(settings: Settings) -> int:
    return check_count("max_estimators", settings.max_estimators, 1, MAX_ESTIMATORS)


def _check_size(learners: "Learners", count: int) -> None:
    check_output_size("The path", count, learners.basis.size, "Use fewer periods or a PSpline.")


def _record(learners: "Learners", count: int, risks: Floats | None, excluded: Indices) -> BoostPath:
    problem = learners.problem
    _check_size(learners, count)
    state, design = learners.start(problem.spells), problem.design()
    start = state.baseline.copy()
    booster = learners.booster(problem, design, None, state)
    booster.exclude(excluded)
    chosen, states, increments = booster.record(count, learners.rate, learners.caution)
    losses, levels, variances = states.T.copy()
    means, scales = problem.moments(design)[:, : len(problem.column_groups.order)]
    return BoostPath(
        chosen,
        losses,
        risks,
        problem.spells.times,
        learners.rate,
        means,
        scales,
        problem.outcome.causes,
        None if problem.intercepts is None else np.sqrt(variances),
        problem.groups,
        learners.basis,
        start,
        levels,
        increments,
        problem.effects,
    )


@dataclass
class _State:
    """Where a run stands. The core advances the arrays in place."""

    coef: Floats
    baseline: Floats
    variance: float = 0.0  # of the frailty


class Learners:
    """The settings that are fixed on the whole sample, and shared by its resamples."""

    def __init__(self, problem: Problem, learning_rate: float | None) -> None:
        self.problem, spells, baseline = problem, problem.spells, problem.baseline
        informations = np.array([problem.link.information(own) for own in spells.hazards])
        self.shares = informations / informations.max()
        if learning_rate is None:
            self.rate = _NEWTON_SHARE / float(informations.max())
            self.caution = _CAUTION
        else:
            self.rate = check_number("learning_rate", learning_rate, 0, 1e6, above=True)
            self.caution = 0.0
        basis = make_basis(baseline, len(spells.times), _BASIS_SIZE)
        self.basis = basis._replace(n_causes=spells.n_causes)
        if baseline.penalty is not None:
            self.strength = baseline.penalty / spells.n_cells
        else:
            df = baseline.df if isinstance(baseline, PSpline) else None
            df = df or max(_TIME_DF, self.basis.order + 1)
            self.strength = penalty_for_df(basis, spells.at_risk() / spells.n_cells, df)
        kept = np.zeros(len(problem.groups.order))
        for smooth in problem.effects.smooths:  # held to one df, like every other column's learner
            kept[smooth.columns] = 1 / (
                1 + smooth.shape * weight_for_df(1 / (1 + smooth.shape), 1.0)
            )
        self.kept = kept[problem.groups.order]

    def start(self, spells: Spells) -> _State:
        # A resample with no event of a cause borrows the whole sample's hazards.
        hazards = spells.hazards if min(spells.hazards) > 1e-12 else self.problem.spells.hazards
        constants = self.problem.link.predictors(hazards).repeat(len(spells.times))
        return _State(np.zeros(len(self.problem.groups.order)), constants)

    def booster(
        self, problem: Problem, design: Design, held_out: Spells | None, state: _State
    ) -> Booster:
        cells, held_cells, held_frailty = problem.cells(problem.spells), None, None
        if held_out is not None:
            held_cells = problem.cells(held_out)
            held_frailty = problem.frailty(held_out, held_cells, is_rough=True)
        frailty = problem.frailty(
            problem.spells, cells, variance=state.variance, is_rough=held_out is not None
        )
        return Booster(
            cells,
            held_cells,
            design,
            self.basis.compiled(self.strength, 1.0, 1e-14),
            problem.spells.at_risk() / problem.spells.n_cells,
            self.shares,
            self.kept,
            state.coef,
            state.baseline,
            frailty,
            held_frailty,
        )


class _Resampled:
    """A run on each resample, which can be taken further."""

    def __init__(self, learners: Learners, cv: Any, random_state: Seed) -> None:
        self.learners, self.problem = learners, learners.problem
        self.resamples: list[Resample] = self.problem.resamples(cv, random_state, bootstrap=True)
        self.states: dict[int, _State] = {}
        self.boosters: dict[int, Booster] = {}
        n, p = self.problem.covariates.values.shape
        self.keeps_boosters = 8 * n * (p + 12) * len(self.resamples) <= _KEPT_BYTES

    def advance(self, count: int, n_jobs: int | None) -> Floats:
        """Each resample's held-out loss now, and after each of `count` more iterations."""
        check_output_size("cv_risk", len(self.resamples), count, "Use fewer resamples.")

        def run(number: int) -> Floats:
            booster = self.boosters.get(number)
            if booster is None:
                problem, held_out = self.problem.split(self.resamples[number])
                state = self.states.setdefault(number, self.learners.start(problem.spells))
                booster = self.learners.booster(
                    problem, problem.design(held_out=held_out), held_out, state
                )
                if self.keeps_boosters:
                    self.boosters[number] = booster
            risks = booster.score(count, self.learners.rate, self.learners.caution)
            if booster.frailty is not None:
                self.states[number].variance = booster.frailty.variance
            return risks

        return np.array(map_threads(run, range(len(self.resamples)), n_jobs, self.problem.watch))

    def search(self, limit: int, n_jobs: int | None) -> Floats:
        """Go on until the last third of the run has not improved on what came before."""
        risks = self.advance(min(_FIRST_ROUND, limit), n_jobs)
        most = _NEGLIGIBLE / self.problem.spells.sample_size
        while True:
            mean, done = risks.mean(axis=0), risks.shape[1] - 1
            negligible = min(most, _NEGLIGIBLE_SHARE * (mean[0] - mean.min()))
            reached = int(np.argmax(mean <= mean.min() + negligible))
            if 3 * reached <= 2 * done:
                return risks
            if done == limit:
                warnings.warn(
                    f"The held-out loss was still falling near max_estimators={limit:,}. "
                    "Raise it, or raise learning_rate.",
                    ConvergenceWarning,
                    stacklevel=4,
                )
                return risks
            more = self.advance(min(reached * 8 // 5 + 1, limit) - done, n_jobs)
            risks = np.hstack([risks, more[:, 1:]])
