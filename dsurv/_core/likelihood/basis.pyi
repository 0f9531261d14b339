from dsurv._core.common.arrays import Floats, Indices

class Basis:
    def __init__(
        self,
        first: Indices,
        values: Floats,
        size: int,
        columns: Indices,
        weights: Floats,
        strength: float,
        ridge: float,
        n_causes: int,
        shifts: Floats | None,
    ) -> None: ...
