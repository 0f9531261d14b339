"""What the estimators that select share, and their intervals after selection."""

from typing import Any

import pandas as pd

from dsurv._core.common.arrays import Flags, Indices
from dsurv.data.checks import Seed, check_flag, check_number
from dsurv.data.clusters import has_recurrence
from dsurv.data.summaries import check_level
from dsurv.models.hazard import HazardModel
from dsurv.models.inputs import Data, read_data
from dsurv.records import for_each_cause
from dsurv.solvers.likelihood.problem import Problem
from dsurv.solvers.selection.debiasing import debiased_intervals


class SelectingModel[Details](HazardModel[Details]):
    groups: Any
    refit: bool
    prior_scale: float
    random_state: Seed

    def debiased_intervals(
        self, X: Any, y: Any, sample_weight: Any = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Select with this estimator's settings, and give every coefficient an interval.

        Each coefficient is estimated free of the penalty, whether or not it was selected, and the
        terms that were left out widen its interval. So the level holds for any coefficient that
        you name beforehand, but not among only those that were selected.
        """
        check_level(level)
        data = read_data(self, X, y, sample_weight)
        is_clustered = data.intercepts is not None or data.cluster is not None
        if is_clustered or has_recurrence(data.sample.outcome, data.sample.weight):
            raise ValueError(
                "debiased_intervals assumes independent subjects with one event each, so it cannot "
                "take a cluster, a frailty or recurrent events."
            )
        problem = self._problem(data, self.groups)
        limits = debiased_intervals(problem, self._support(data, problem), self.prior_scale, level)
        names = pd.Index(data.encoder.names, tupleize_cols=False)
        index = for_each_cause(names, problem.outcome.causes)
        return pd.DataFrame(limits.T, index, ["estimate", "lower", "upper"])

    def _refit_scale(self) -> float | None:
        if not check_flag("refit", self.refit):
            return None
        return check_number("prior_scale", self.prior_scale, 1e-6, 1e6)

    def _support(self, data: Data, problem: Problem) -> Flags:
        """The groups that a fit to `problem` keeps."""
        raise NotImplementedError

    def _first_groups(self, data: Data, problem: Problem, count: int) -> Indices:
        """Up to `count` groups, those that this method takes up first."""
        raise NotImplementedError

    def _candidates(self, data: Data, problem: Problem) -> Flags:
        """The groups that are open to selection."""
        return problem.design().groups()[0] > 0


def group_names(data: Data, problem: Problem) -> pd.Index:
    names = data.encoder.group_names(problem.column_groups)
    return names if problem.across_causes else for_each_cause(names, problem.outcome.causes)
