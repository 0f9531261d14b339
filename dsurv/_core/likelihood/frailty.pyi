from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.common.runtime import Watch
from dsurv._core.likelihood.cells import Cells
from dsurv._core.likelihood.loss import Loss

MAX_SD: float

class Frailty(Loss):
    def __init__(
        self,
        cells: Cells,
        cluster: Indices,
        unit: Floats,
        n_cells: float,
        variance: float,
        is_fixed: bool,
        sharpness: float,
        watch: Watch,
        waits: Indices | None = None,
    ) -> None: ...
    def effects(self) -> Floats: ...
