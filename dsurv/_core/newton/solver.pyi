from dsurv._core.common.arrays import Floats
from dsurv._core.likelihood.basis import Basis
from dsurv._core.likelihood.design import Design
from dsurv._core.likelihood.loss import Loss

class Newton:
    n_sweeps: int
    n_hessians: int
    loss: Loss
    def __init__(
        self,
        loss: Loss,
        design: Design,
        basis: Basis,
        smoothing: Floats,
        start: Floats,
        n_cells: float,
    ) -> None: ...
    def basis_coef(self) -> Floats: ...
    def smooth(self, strength: float, smoothing: Floats) -> None: ...
