from dsurv._core.common.arrays import Floats, Indices, Rows
from dsurv._core.common.runtime import Watch

class Design:
    def __init__(
        self,
        X: Rows,
        rows: Indices,
        weight: Floats,
        held_out: Indices,
        order: Indices,
        starts: Indices,
        rotate: bool,
        watch: Watch,
        layers: Indices | None = None,
        n_threads: int = 1,
    ) -> None: ...
    def user_units(self, first: int, stop: int) -> Floats: ...
    def moments(self) -> Floats: ...
    def repeat(self, order: Indices, starts: Indices, layers: Indices, homes: Indices) -> None: ...
    def groups(self) -> tuple[Indices, Floats]: ...
