"""Boosting on resamples, to find where it should stop."""

import warnings
from typing import Any

import numpy as np

from dsurv._core.boosting.coasting import Coaster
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
        self.runs: dict[int, Coaster] = {}
        self.done = 0
        n, p = self.problem.covariates.values.shape
        self.keeps_runs = 8 * n * (p + 12) * len(self.resamples) <= _KEPT_BYTES

    def advance(self, count: int, n_jobs: int | None) -> Floats:
        """Each resample's held-out loss now, and after each of `count` more iterations."""
        check_output_size("cv_risk", len(self.resamples), count, "Use fewer resamples.")

        def run(number: int) -> Floats:
            coaster = self.runs.get(number)
            if coaster is None:
                problem, held_out = self.problem.split(self.resamples[number])
                state = self.states.setdefault(number, self.learners.start(problem.spells))
                design = problem.design(held_out=held_out)
                coaster = Coaster(self.learners.booster(problem, design, held_out, state))
                if self.keeps_runs:
                    self.runs[number] = coaster
            risks = coaster.score(self.done, count, self.learners.rate, self.learners.armijo)
            self.states[number].variance = coaster.booster.loss.variance
            return risks

        risks = map_threads(run, range(len(self.resamples)), n_jobs, self.problem.watch)
        self.done += count
        return np.array(risks)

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
