"""Fit records: all that a fit learned, as plain data. Predictions, tables and files use these."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import pandas as pd
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats
from dsurv.data.clusters import Clusters
from dsurv.data.sample import Sample
from dsurv.solvers.aalen.path import AalenPath
from dsurv.solvers.boosting.replay import BoostPath
from dsurv.spec.effects import Effects
from dsurv.terms.encoder import Encoder


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    encoder: Encoder
    weight_type: str | None  # as the weights were read; None if none were given
    rows_and_subjects: tuple[int, int] | None  # by which plots know a fit to several rows each
    coef: Floats
    times: NDArray[Any]  # at which the curves step

    @property
    def domain(self) -> tuple[float, float]:
        """The times over which the curves are known."""
        return float(self.times[0] - 1), float(self.times[-1])

    def index(self, *first: str) -> pd.Index:
        """Of a table with a row per coefficient."""
        return pd.Index([*first, *self.encoder.names], tupleize_cols=False)


class FittedFrailty(NamedTuple):
    sd: float
    normal_at: str
    effects: pd.DataFrame  # of the known clusters; the index is named for their column


@dataclass(frozen=True, eq=False, repr=False)
class HazardFit[Details](Fit):
    """The hazard in period t is F(baseline[t] + x'coef), where tv() columns vary with t."""

    link: str
    causes: NDArray[Any] | None  # with these, `coef` and `baseline` have a row for each
    baseline: Floats
    frailty: FittedFrailty | None
    ranks_by_curves: bool
    # Where causes compete: their shares of all events and of each period's, and X's means.
    cause_log_shares: Floats | None
    cause_event_shares: Floats | None  # only with a tv()
    cause_means: Floats | None
    details: Details  # the solver's own

    @cached_property
    def effects(self) -> Effects:
        return self.encoder.effects.for_causes(self.n_causes, len(self.encoder.names))

    @property
    def n_causes(self) -> int:
        return 1 if self.causes is None else len(self.causes)

    @property
    def sd(self) -> float:
        return self.frailty.sd if self.frailty else 0.0

    def index(self, *first: str) -> pd.Index:
        return for_each_cause(super().index(*first), self.causes)

    def marginal(self) -> Self:
        """Without the known clusters."""
        frailty = self.frailty and self.frailty._replace(effects=self.frailty.effects[:0])
        return replace(self, frailty=frailty)


class Boosting(NamedTuple):
    path: BoostPath
    n_estimators: int  # the path may go further
    group_names: pd.Index


class TrainingRows(NamedTuple):
    """Aalen's inference is done when it is asked for, and needs these."""

    sample: Sample
    clusters: Clusters | None  # of a robust variance
    basis: Floats | None
    plain_sandwich: bool = False  # as a file of format 1 has


@dataclass(frozen=True, eq=False, repr=False)
class AalenFit(Fit):
    intercept: float
    path: AalenPath
    alpha_by_time: bool
    standardize: bool
    first_entry: float
    last_time: float
    time_shares: Floats  # of the time at risk, by which the steps are averaged
    are_chances: Flags | None  # under heavy ties: the steps that are each the chance of one time
    rows: TrainingRows | None  # None once coarsened, or saved without its data
    # What is kept in their place:
    std_errors: Floats | None = None
    anonymous: bool = False

    @cached_property
    def cumulative_coef(self) -> Floats:
        return self.path.cumulative_coefs

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, self.last_time

    @property
    def alpha(self) -> Floats | float:
        return self.path.alphas if self.alpha_by_time else float(self.path.alphas[0])


def for_each_cause(names: pd.Index, causes: NDArray[Any] | None) -> pd.Index:
    if causes is None:
        return names
    return pd.MultiIndex.from_product([causes.tolist(), names], names=["cause", names.name])
