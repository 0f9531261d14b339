from dsurv._core.arrays import Floats
from dsurv._core.basis import Basis
from dsurv._core.cells import Cells
from dsurv._core.design import Design

class Newton:
    n_sweeps: int
    n_hessians: int
    def __init__(
        self,
        cells: Cells,
        design: Design,
        basis: Basis,
        smoothing: Floats,
        start: float,
        n_cells: float,
    ) -> None: ...
    def smooth(self, strength: float, smoothing: Floats) -> None: ...
