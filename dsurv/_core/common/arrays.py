"""The array types that cross into the core."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Matrix = NDArray[np.floating[Any]]
type Rows = Matrix | csr_array[np.float64, tuple[int, int]]
