from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.common.runtime import Watch

class Cells:
    def __init__(
        self,
        first: Indices,
        stop: Indices,
        weight: Floats,
        event_weight: Floats,
        profiles: Floats,
        link: str,
        expected: bool = False,
        cause: Indices | None = None,
        n_causes: int = 1,
        n_threads: int = 1,
        pieces: tuple[Indices, Floats] | None = None,
        watch: Watch | None = None,
    ) -> None: ...
