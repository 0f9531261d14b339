from dsurv._core.arrays import Floats
from dsurv._core.basis import Basis
from dsurv._core.cells import Cells
from dsurv._core.design import Design
from dsurv._core.frailty import Frailty

class Newton:
    n_sweeps: int
    n_hessians: int
    frailty: Frailty | None
    def __init__(
        self,
        cells: Cells,
        design: Design,
        basis: Basis,
        smoothing: Floats,
        start: Floats,
        n_cells: float,
        frailty: Frailty | None,
    ) -> None: ...
    def basis_coef(self) -> Floats: ...
    def smooth(self, strength: float, smoothing: Floats) -> None: ...
