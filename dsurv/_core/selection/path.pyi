from dsurv._core.common.arrays import Floats
from dsurv._core.newton.solver import Newton

class Fits:
    coefs: Floats
    baselines: Floats
    loss: Floats
    df: Floats
    converged: Floats
    variances: Floats

class Path:
    entry: float
    alpha_max: float
    def __init__(
        self,
        solver: Newton,
        weights: Floats,
        ridges: Floats,
        l1_ratio: float,
        floor: float,
        concavity: float,
        tol: float,
        unit: float,
    ) -> None: ...
    def fit(self, alphas: Floats, wants_df: bool, enough: int) -> Fits: ...
    def lengths(self) -> Floats: ...

def refit(
    solver: Newton,
    supports: Floats,
    ridges: Floats,
    tolerance: float,
    precision: float,
    wants_df: bool,
) -> Fits: ...
