from dsurv._core.arrays import Floats
from dsurv._core.cells import Cells
from dsurv._core.newton import Newton

def information(solver: Newton, cells: Cells) -> tuple[Floats, Floats, Floats, Floats, Floats]: ...
