from dsurv._core.common.arrays import Flags, Floats, Indices

def count_pairs(
    moments: Floats,
    late: Indices,
    scores: Floats,
    weight: Floats,
    event: Flags,
    outlasts_ties: Flags,
    rounding: float,
    risk_rounding: float,
) -> Floats: ...
