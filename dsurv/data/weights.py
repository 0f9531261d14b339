"""The two kinds of weight: frequencies repeat a row, and sampling weights have no scale."""

import numpy as np

from dsurv._core.common.arrays import Flags, Floats
from dsurv.data.checks import check_choice

WEIGHT_TYPES = ("auto", "frequency", "sampling")

# Surveys often publish whole weights in the hundreds, which is also how tables count.
_LARGEST_MEAN_FREQUENCY = 3.0


def are_sampling(weight: Floats, weight_type: object, *, is_scale_free: bool = False) -> bool:
    """Whether to read them as sampling weights. A result that `is_scale_free` need not ask."""
    if check_choice("weight_type", weight_type, WEIGHT_TYPES) != "auto":
        return weight_type == "sampling"
    if (np.abs(weight - np.rint(weight)) > 1e-12 * weight).any():
        return True
    mean = weight.sum() / np.count_nonzero(weight)
    if mean > _LARGEST_MEAN_FREQUENCY and not is_scale_free:
        raise ValueError(
            f"sample_weight holds whole numbers with a mean of {mean:,.1f}, which could be of "
            "either kind. Pass weight_type='frequency' if a weight counts identical subjects that "
            "were all observed, or weight_type='sampling' for survey or inverse-probability "
            "weights."
        )
    return False


def as_effective(weight: Floats, event: Flags) -> Floats:
    """Sampling weights, scaled so that the events sum to their effective number (Kish 1965).

    A hazard's precision follows its events, so these can stand for counts wherever the size of
    the sample matters.
    """
    event_weight = weight[event]
    return weight * (event_weight.sum() / (event_weight @ event_weight))
