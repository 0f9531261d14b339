"""The links between a hazard and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log, log1p
from statistics import NormalDist

import numpy as np
from scipy.special import expit, ndtr

from dsurv._core.arrays import Floats
from dsurv._core.curves import escapes
from dsurv.data.checks import check_choice


@dataclass(frozen=True)
class Link:
    name: str
    hazard: Callable[[Floats], Floats]
    predictor: Callable[[float], float]
    density: Callable[[float], float]  # the hazard's derivative

    def escape(self, predictor: Floats) -> Floats:
        """1 - hazard, without the cancellation."""
        return escapes(self.name, predictor)

    def predictors(self, hazards: list[float]) -> Floats:
        """For each cause. Under the logit, its odds are against surviving them all."""
        return np.array([self.predictor(own / (1 - (sum(hazards) - own))) for own in hazards])

    def information(self, hazard: float) -> float:
        """The Fisher information in one cell about its linear predictor."""
        return self.density(self.predictor(hazard)) ** 2 / (hazard * (1 - hazard))


_LINKS = {
    "logit": Link(
        "logit",
        expit,
        lambda hazard: log(hazard) - log1p(-hazard),
        lambda eta: exp(eta) / (1 + exp(eta)) ** 2,
    ),
    "cloglog": Link(
        "cloglog",
        lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700.0))),
        lambda hazard: log(-log1p(-hazard)),
        lambda eta: exp(eta - exp(eta)),
    ),
    "probit": Link("probit", ndtr, NormalDist().inv_cdf, NormalDist().pdf),
}


def get_link(name: object) -> Link:
    return _LINKS[check_choice("link", name, _LINKS)]
