"""Componentwise boosting, and the search for its stopping point."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import Seed, check_choice, check_count, check_number, check_output_size
from dsurv.solvers.boosting.learners import Learners
from dsurv.solvers.boosting.probing import with_probes
from dsurv.solvers.boosting.replay import BoostPath
from dsurv.solvers.boosting.stopping import FIRST_ROUND, Resampled
from dsurv.solvers.likelihood.penalised import Estimate, Likelihood
from dsurv.solvers.likelihood.problem import Problem, read_problem
from dsurv.spec.baselines import Baseline

TIME = -1  # the time learner's number
DEFAULT_RESAMPLES = 25
DEFAULT_MAX_ESTIMATORS = 50_000
MAX_ESTIMATORS = 1_000_000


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
    weight_type: str = "auto",
    frailty: Any = None,
    frailty_sd: float | None = None,
    frailty_at: str = "auto",
    across_causes: bool = False,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> BoostPath:
    """Boost a discrete-time hazard with a linear learner per column.

    Parameters
    ----------
    X : array or DataFrame of numbers, (n, p)
    y : array from `make_target`
    baseline : PSpline or PerPeriod, optional
        A time learner, which competes with the columns. By default there is none: the baseline
        is that of the other estimators, refitted after every step.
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
    weight_type, frailty, frailty_sd, frailty_at, across_causes
        As in `lasso_path`. The frailty's learner takes a step in every iteration.
    n_jobs : int, optional
        Threads for the resamples, and for a large fit. Results do not depend on it.
    random_state : int, Generator or None
    """
    problem = read_problem(
        X,
        y,
        link=link,
        baseline=baseline,
        groups=groups,
        sample_weight=sample_weight,
        weight_type=weight_type,
        is_scale_free=ignores_weight_scale(baseline, n_estimators, cv),
        frailty=frailty,
        frailty_sd=frailty_sd,
        frailty_at=frailty_at,
        across_causes=across_causes,
        n_jobs=n_jobs,
    )
    return boost(
        problem,
        Settings(n_estimators, learning_rate, cv, max_estimators, deselect, n_jobs, random_state),
    )


def ignores_weight_scale(baseline: object, n_estimators: object, cv: Any) -> bool:
    """Whether the run weighs nothing against the size of the sample."""
    is_fixed = cv is None and not isinstance(n_estimators, str)
    return is_fixed and isinstance(baseline, Baseline) and not baseline.penalty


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
            risks = Resampled(learners, settings.cv, settings.random_state).advance(
                count, settings.n_jobs
            )
    elif check_choice("n_estimators", settings.n_estimators, ["cv", "probe"]) == "cv":
        cv = DEFAULT_RESAMPLES if settings.cv is None else settings.cv
        risks = Resampled(learners, cv, settings.random_state).search(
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


def final_estimate(problem: Problem, path: BoostPath, prior_scale: float | None) -> Estimate:
    """The run's last iteration; or with a `prior_scale`, a refit of its columns."""
    coef, baseline = (part.ravel() for part in path.at(path.n_estimators))
    if prior_scale is None:
        return Estimate(coef, baseline, 0.0 if path.frailty_sds is None else path.frailty_sds[-1])
    likelihood = Likelihood(problem, problem.design())
    return likelihood.refit(problem.groups.any(coef[None]), prior_scale).estimate()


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
        chosen, states, *_ = booster.record(
            min(16 + done // 2, limit - done), learners.rate, learners.armijo
        )
        yield chosen
        done += len(chosen)
        if (
            done > FIRST_ROUND
            and (states[0, 0] - states[-1, 0]) * problem.spells.sample_size < 1e-4
        ):
            return


def _limit(settings: Settings) -> int:
    return check_count("max_estimators", settings.max_estimators, 1, MAX_ESTIMATORS)


def _check_size(learners: Learners, count: int) -> None:
    check_output_size("The path", count, learners.basis.size, "Use fewer periods or a PSpline.")


def _record(learners: Learners, count: int, risks: Floats | None, excluded: Indices) -> BoostPath:
    problem = learners.problem
    _check_size(learners, count)
    state, design = learners.start(problem.spells), problem.design()
    start = state.baseline.copy()
    booster = learners.booster(problem, design, None, state)
    booster.exclude(excluded)
    chosen, states, increments, refits = booster.record(count, learners.rate, learners.armijo)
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
        learners.basis._replace(prior=None, unresolved=None),  # which a replay does not need
        start,
        levels,
        increments,
        problem.effects,
        refits if problem.baseline is None else None,
    )
