"""Boosting on resamples, to find where it should stop."""

import warnings
from typing import Any

import numpy as np

from dsurv._core.boosting.booster import Booster
from dsurv._core.common.arrays import Floats
from dsurv.data.checks import Seed, check_output_size
from dsurv.data.resampling import Resample
from dsurv.solvers.boosting.learners import Learners, State
from dsurv.solvers.likelihood.problem import ConvergenceWarning
from dsurv.solvers.threads import map_threads

FIRST_ROUND = 200
# A gain is not worth more iterations if it is below both of these: in the whole sample's
# log-likelihood, and as a share of all that was gained. The time learner can creep on for ever.
_NEGLIGIBLE = 0.25
_NEGLIGIBLE_SHARE = 1e-3
_KEPT_BYTES = 2**25  # resamples this small in all stay prepared between rounds


class Resampled:
    """A run on each resample, which can be taken further."""

    def __init__(self, learners: Learners, cv: Any, random_state: Seed) -> None:
        self.learners, self.problem = learners, learners.problem
        self.resamples: list[Resample] = self.problem.resamples(cv, random_state, bootstrap=True)
        self.states: dict[int, State] = {}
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
            risks = booster.score(count, self.learners.rate, self.learners.armijo)
            self.states[number].variance = booster.loss.variance
            return risks

        return np.array(map_threads(run, range(len(self.resamples)), n_jobs, self.problem.watch))

    def search(self, limit: int, n_jobs: int | None) -> Floats:
        """Go on until the last third of the run has not improved on what came before."""
        risks = self.advance(min(FIRST_ROUND, limit), n_jobs)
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
