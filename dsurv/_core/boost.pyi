from dsurv._core.arrays import Floats, Indices
from dsurv._core.basis import Basis
from dsurv._core.cells import Cells
from dsurv._core.design import Design
from dsurv._core.frailty import Frailty

class Booster:
    frailty: Frailty | None
    def __init__(
        self,
        cells: Cells,
        held_out: Cells | None,
        design: Design,
        basis: Basis,
        at_risk: Floats,
        shares: Floats,
        kept: Floats,
        coef: Floats,
        baseline: Floats,
        frailty: Frailty | None,
        held_frailty: Frailty | None,
        refitted: tuple[Floats, Floats, float] | None,
    ) -> None: ...
    def exclude(self, groups: Indices) -> None: ...
    def score(self, count: int, rate: float, caution: float) -> Floats: ...
    def record(
        self, count: int, rate: float, caution: float
    ) -> tuple[Indices, Floats, Floats, Floats]: ...
