from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.basis import Basis
from dsurv._core.likelihood.design import Design
from dsurv._core.likelihood.loss import Loss

class Booster:
    loss: Loss
    def __init__(
        self,
        loss: Loss,
        held_out: Loss | None,
        design: Design,
        basis: Basis,
        at_risk: Floats,
        shares: Floats,
        kept: Floats,
        coef: Floats,
        baseline: Floats,
        refitted: tuple[Floats, Floats, float] | None,
    ) -> None: ...
    def exclude(self, groups: Indices) -> None: ...
    def score(self, count: int, rate: float, armijo: float) -> Floats: ...
    def record(
        self, count: int, rate: float, armijo: float
    ) -> tuple[Indices, Floats, Floats, Floats]: ...
