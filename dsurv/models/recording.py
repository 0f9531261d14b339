"""Puts a discrete-time solver's results into a fit record."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.likelihood.frailty import MAX_SD
from dsurv.models.inputs import Data
from dsurv.records import FittedFrailty, HazardFit
from dsurv.solvers.likelihood.evaluation import cluster_effects
from dsurv.solvers.likelihood.penalised import Estimate
from dsurv.solvers.likelihood.problem import ConvergenceWarning, Problem
from dsurv.spec.effects import by_cause


def record[Details](
    data: Data, problem: Problem, frailty: Any, estimate: Estimate, details: Details
) -> HazardFit[Details]:
    """`frailty` names its column."""
    spells, causes, X = problem.spells, problem.outcome.causes, problem.covariates.values
    varies, log_shares, event_shares, means = problem.effects.profiles is not None, None, None, None
    if spells.n_causes > 1:
        log_shares = np.log(np.divide(spells.hazards, sum(spells.hazards)))
        means = np.bincount(spells.rows, spells.cell_weight / spells.n_cells, X.shape[0]) @ X
        if varies:
            events = by_cause(spells.events(), causes)
            event_shares = events / events.sum(axis=1, keepdims=True)
    return HazardFit(
        encoder=data.encoder,
        weight_type=data.weight_type,
        rows_and_subjects=data.rows_and_subjects,
        coef=by_cause(estimate.coef.copy(), causes),
        times=spells.times,
        link=problem.link.name,
        causes=causes,
        baseline=by_cause(estimate.baseline.copy(), causes),
        frailty=_frailty(problem, estimate, frailty),
        ranks_by_curves=varies,
        cause_log_shares=log_shares,
        cause_event_shares=event_shares,
        cause_means=means,
        details=details,
    )


def _frailty(problem: Problem, estimate: Estimate, column: Any) -> FittedFrailty | None:
    if (intercepts := problem.intercepts) is None:
        return None
    if intercepts.sd is None and estimate.frailty_sd >= MAX_SD:
        warnings.warn(
            f"The frailty's sd reached its limit of {MAX_SD:g}: the clusters all but decide the "
            "outcome, or are too small to tell. Use larger clusters, or set frailty_sd.",
            ConvergenceWarning,
            stacklevel=4,
        )
    present, effects = cluster_effects(problem, *estimate)
    index = pd.Index(intercepts.labels[present], name=column)
    table = pd.DataFrame(effects.T, index, ["estimate", "std_error"]).sort_index()
    return FittedFrailty(float(estimate.frailty_sd), intercepts.normal_at, table)
