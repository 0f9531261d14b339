from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv._core.likelihood.design import Design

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
    def report_as(self, recoding: Floats | None, squares_weights: bool) -> None: ...
    def blank_results(self) -> tuple[Floats, Floats, Floats]: ...
    def fit(
        self,
        alpha: float | str,
        results: tuple[Floats, Floats, Floats] | None = None,
        part: int = 0,
        n_parts: int = 1,
    ) -> tuple[Floats, Floats, Floats]: ...
    def fit_cumulative(self, ridge: float, out: Floats) -> None: ...
    def triangles(self) -> Floats: ...
    def curves(self, count: int) -> Floats: ...
