from dsurv._core.arrays import Floats, Indices
from dsurv._core.cells import Cells
from dsurv._core.design import Design
from dsurv._core.runtime import Watch

MAX_SD: float

class Frailty:
    variance: float
    def __init__(
        self,
        cells: Cells,
        cluster: Indices,
        unit: Floats,
        n_cells: float,
        variance: float,
        is_fixed: bool,
        is_rough: bool,
        watch: Watch,
        waits: Indices | None = None,
    ) -> None: ...
    def evaluate(self, baseline: Floats, offsets: Floats, variance: float) -> float: ...
    def row_slopes(self, baseline: Floats, offsets: Floats, variance: float) -> Floats: ...
    def effects(self) -> Floats: ...
    def shares(self, design: Design) -> Floats: ...
