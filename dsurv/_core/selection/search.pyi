from dsurv._core.common.arrays import Floats
from dsurv._core.newton.solver import Newton
from dsurv._core.selection.subsets import Subsets

class Search:
    support: Floats
    scale: float
    best: float
    def __init__(
        self, solver: Newton, subsets: Subsets, tolerance: float, spreads: Floats
    ) -> None: ...
    def start(self, support: Floats) -> bool: ...
