"""The links between a hazard and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log, log1p
from statistics import NormalDist

import numpy as np
from scipy.special import expit, ndtr

from dsurv._core.common.arrays import Floats
from dsurv._core.likelihood.curves import escapes
from dsurv.data.checks import check_choice


@dataclass(frozen=True)
class Link:
    name: str
    hazard: Callable[[Floats], Floats]
    predictor: Callable[[float], float]
    density: Callable[[float], float]  # the hazard's derivative
    scale: str  # of the linear predictor
    ratio: str | None  # what exp(coefficient) is
    sharpness: float  # of its turn, beside the logit's; quadrature needs more nodes for it

    def escape(self, predictor: Floats) -> Floats:
        """1 - hazard, without the cancellation."""
        return escapes(self.name, predictor)

    def predictors(self, hazards: list[float]) -> Floats:
        """For each cause. Under the logit, its odds are against surviving them all."""
        return np.array([self.predictor(h / (1 - (sum(hazards) - h))) for h in hazards])

    def information(self, hazard: float) -> float:
        """The Fisher information in one cell about its linear predictor."""
        return self.density(self.predictor(hazard)) ** 2 / (hazard * (1 - hazard))


_LINKS = {
    "logit": Link(
        "logit",
        expit,
        lambda hazard: log(hazard) - log1p(-hazard),
        lambda eta: exp(eta) / (1 + exp(eta)) ** 2,
        "log-odds",
        "odds_ratio",
        1.0,
    ),
    "cloglog": Link(
        "cloglog",
        lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700.0))),
        lambda hazard: log(-log1p(-hazard)),
        lambda eta: exp(eta - exp(eta)),
        "log hazard",
        "hazard_ratio",
        1.6,
    ),
    "probit": Link("probit", ndtr, NormalDist().inv_cdf, NormalDist().pdf, "probit", None, 2.2),
}


def get_link(name: object) -> Link:
    return _LINKS[check_choice("link", name, _LINKS)]
