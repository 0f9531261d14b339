from dsurv._core.common.arrays import Floats
from dsurv._core.newton.solver import Newton

class Subsets:
    def __init__(
        self, solver: Newton, prices: Floats, costs: Floats, n_cells: float, widest: float
    ) -> None: ...
