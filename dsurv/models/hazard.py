"""What the discrete-time estimators share."""

from copy import copy
from typing import Any, Self

import pandas as pd
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats
from dsurv.inference.estimates import effect, reported_coef
from dsurv.models.base import Recorded
from dsurv.models.curves import CurveModel
from dsurv.models.inputs import Data
from dsurv.prediction.hazard import HazardPredictor
from dsurv.records import HazardFit
from dsurv.solvers.likelihood.problem import Problem, make_problem
from dsurv.spec.baselines import Baseline


class HazardModel[Details](CurveModel[HazardFit[Details]]):
    """The hazard in period t is F(baseline_[t] + x'coef_), where tv() columns vary with t.

    With a frailty, a row of a fitted cluster gets that cluster's effect. Any other row is averaged
    over the frailty, and so is every row of an X without the frailty's column.
    """

    link: str
    baseline: Baseline | None
    across_causes: bool = False
    n_jobs: int | None
    baseline_ = Recorded[Floats]("baseline")
    causes_ = Recorded[NDArray[Any] | None]("causes")
    frailty_sd_ = Recorded[float | None](lambda fit: fit.frailty and fit.frailty.sd)
    cluster_effects_ = Recorded[pd.DataFrame | None](
        lambda fit: fit.frailty and fit.frailty.effects
    )

    def predict(self, X: Any, *, cause: Any = None) -> Floats:
        """The risk score x'coef_; higher means earlier.

        With competing risks it is the log of the causes' odds together, beside an average row's.
        With tv() it is log(time lost / time lived), which falls as the restricted mean rises.
        For one `cause`, it is that cause's cumulative incidence by the last period.
        """
        if cause is None:
            return self._predictor.risk_score(X)
        return self.predict_cumulative_incidence(X, self.times_[-1:], cause=cause)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C of `predict(X)`, without the clusters' effects, which may have seen y."""
        return super(HazardModel, self.marginal()).score(X, y, sample_weight)

    def predict_hazard(
        self, X: Any, times: Any = None, *, cause: Any = None, history: Any = None
    ) -> Floats:
        """P(T = t | T >= t), with a column for each of `times`, by default `times_`.

        With competing risks it is (n, causes, times), unless one `cause` is asked for.

        An average over a frailty is among those who had no event since the first period. With
        `history`, a y for the rows of X, it is among those who entered when the row's subject did,
        and went through the same earlier spells. Held-out hazards are scored that way.
        """
        return self._predictor.hazard(X, times, cause, history)

    def predict_cumulative_incidence(
        self, X: Any, times: Any = None, *, cause: Any = None, given: Any = None, spells: Any = None
    ) -> Floats:
        """P(T <= t, from each cause), shaped as `predict_hazard`.

        The other arguments are those of `predict_survival`, with which it sums to one.
        """
        return self._predictor.incidence(X, times, cause, given, spells)

    def marginal(self) -> Self:
        """A copy that knows no cluster, so that every prediction is averaged over the frailty."""
        model = copy(self)
        model.fit_ = self.fit_.marginal()
        return model

    def summary(self) -> pd.DataFrame:
        """A row per coefficient. Standard errors that ignored the selection would mislead."""
        coef = reported_coef(self.fit_)
        return pd.DataFrame({"estimate": coef, "selected": coef != 0}, self.fit_.index())

    def effect(self, term: str, at: Any = None, *, cause: Any = None) -> pd.DataFrame:
        """The effect of "s(x)" along x, centred, or the coefficient of "tv(x)" along time.

        `at` holds the values of x, or the periods; by default they span the data.
        """
        return effect(self.fit_, term, at, cause)[0].to_frame()

    @property
    def _predictor(self) -> HazardPredictor:
        return HazardPredictor(self.fit_)

    def _problem(self, data: Data, groups: Any = None) -> Problem:
        return make_problem(
            data.sample,
            link=self.link,
            baseline=self.baseline,
            groups=data.encoder.groups(groups),
            effects=data.encoder.effects,
            cluster=data.cluster,
            intercepts=data.intercepts,
            across_causes=self.across_causes,
            n_jobs=self.n_jobs,
        )
