"""The array types that cross into the core."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Matrix = NDArray[np.floating[Any]]
Rows: TypeAlias = "Matrix | csr_array[np.float64, tuple[int, int]]"
