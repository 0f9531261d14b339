from dsurv._core.arrays import Flags, Floats, Indices
from dsurv._core.design import Design

class Aalen:
    def __init__(
        self,
        design: Design,
        first: Indices,
        stop: Indices,
        event: Flags,
        weight: Floats,
        n_times: int,
        standardize: bool,
    ) -> None: ...
    def fit(self, alpha: float | str) -> tuple[Floats, Floats, Floats]: ...
    def triangles(self) -> Floats: ...
    def curves(self, count: int) -> Floats: ...
