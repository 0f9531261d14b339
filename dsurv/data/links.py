"""The links between a hazard and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log, log1p
from statistics import NormalDist

import numpy as np
from scipy.special import expit, ndtr

from dsurv._core.arrays import Floats, Indices
from dsurv.data.checks import check_choice


@dataclass(frozen=True)
class Link:
    name: str
    hazard: Callable[[Floats], Floats]
    escape: Callable[[Floats], Floats]  # 1 - hazard, without the cancellation
    predictor: Callable[[float], float]
    density: Callable[[float], float]  # the hazard's derivative

    def predictors(self, hazards: list[float]) -> Floats:
        """For each cause. Under the logit, its odds are against surviving them all."""
        return np.array([self.predictor(own / (1 - (sum(hazards) - own))) for own in hazards])

    def information(self, hazard: float) -> float:
        """The Fisher information in one cell about its linear predictor."""
        return self.density(self.predictor(hazard)) ** 2 / (hazard * (1 - hazard))


def _rate(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, 700.0))


_LINKS = {
    "logit": Link(
        "logit",
        expit,
        lambda eta: expit(-eta),
        lambda hazard: log(hazard) - log1p(-hazard),
        lambda eta: exp(eta) / (1 + exp(eta)) ** 2,
    ),
    "cloglog": Link(
        "cloglog",
        lambda eta: -np.expm1(-_rate(eta)),
        lambda eta: np.exp(-_rate(eta)),
        lambda hazard: log(-log1p(-hazard)),
        lambda eta: exp(eta - exp(eta)),
    ),
    "probit": Link("probit", ndtr, lambda eta: ndtr(-eta), NormalDist().inv_cdf, NormalDist().pdf),
}


def get_link(name: object) -> Link:
    return _LINKS[check_choice("link", name, _LINKS)]


def running_survival(escapes: Floats, start: Indices | None) -> Floats:
    """Turn 1 - hazard, from column 1 on, into survival given each row's `start`, in place."""
    escapes[:, 0] = 1.0
    if start is not None:
        escapes[np.arange(escapes.shape[1]) <= start[:, None]] = 1.0
    return np.cumprod(escapes, axis=1, out=escapes)
