"""A factor's 0/1 columns as a group of the design, in about two entries for each row."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array

from dsurv._core.common.arrays import Floats, Indices

FEWEST_COLUMNS = 8  # below this, Gram-Schmidt's fill is no burden


class Indicators(NamedTuple):
    """The new columns are `lifted` less `lifts`. The rest is as in `Design`."""

    lifted: Any
    lifts: Floats
    centre: Floats
    scale: Floats
    rotation: Floats
    rank: int


def as_indicators(columns: Any, weight: Floats, rotate: bool) -> Indicators | None:
    """None unless each row of the sparse `columns` holds at most a single 1.

    `weight` sums to one over the first rows; any others are held out.
    """
    n, size = columns.shape
    level = np.full(n, size)  # the last is the reference
    level[columns.indices] = np.arange(size).repeat(np.diff(columns.indptr))
    if (columns.data != 1).any() or np.count_nonzero(level < size) < columns.nnz:
        return None
    shares = np.bincount(level[: len(weight)], weight, size + 1)
    present = np.flatnonzero(shares)
    if len(present) < 2:
        return None
    # A level that the fit does not see has no coefficient, and so acts as the reference.
    reference = present[-1] if rotate else size
    level[shares[level] == 0] = reference
    scale = np.sqrt(shares * np.maximum(1 - shares, 1e-16))[:size]
    if rotate:
        values = _reflected(shares, present, np.bincount(level, minlength=size + 1))
    else:
        values = np.eye(size + 1, size) * (scale > 0) / scale.max()
    rotation = (values[:size] - values[reference]).T * scale
    marks = csc_array((np.ones(n), (np.arange(n), level)), (n, size + 1))
    lifted = marks @ csc_array(values)
    lifted.sort_indices()
    rank = len(present) - 1 if rotate else int(np.count_nonzero(scale))
    return Indicators(lifted, shares @ values, shares[:size], scale, rotation, rank)


def _reflected(shares: Floats, present: Indices, counts: Indices) -> Floats:
    """(levels, columns), orthonormal once they are centred.

    Scaled by their root shares, the levels are orthonormal already. Householder's reflection turns
    the constant onto one of them, which is left out; each of the others gains only its rows.
    """
    size, roots = len(shares) - 1, np.sqrt(shares)
    pivot = present[np.argmin(counts[present])]
    others = present[present != pivot]
    places = np.where(others == size, pivot, others)
    values = np.zeros((size + 1, size))
    values[others, places] = 1 / roots[others]
    values[pivot, places] = -roots[others] / (roots[pivot] * (1 + roots[pivot]))
    return values
