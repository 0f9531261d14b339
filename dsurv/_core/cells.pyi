from dsurv._core.arrays import Floats, Indices

class Cells:
    def __init__(
        self,
        first: Indices,
        stop: Indices,
        weight: Floats,
        event_weight: Floats,
        n_periods: int,
        link: str,
    ) -> None: ...
    def evaluate(self, baseline: Floats, offset: Floats) -> tuple[float, Floats, Floats]: ...
