"""X as a checked matrix, with its column names and groups."""

from collections import Counter
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, issparse

from dsurv._core.common.arrays import Flags, Floats, Indices, Matrix, Rows
from dsurv.data.checks import as_column, as_numbers, first_row, is_missing, listed

MAX_MAGNITUDE = 1e140  # squares stay finite
MAX_GROUP = 20_000  # columns, whose rotation takes the square of that

_ENCODE = (
    "Convert numbers read as text, or drop an id column. Factors are coded by the estimators, "
    "when they are fitted to a DataFrame."
)


class Covariates(NamedTuple):
    values: Rows  # float32 or float64, and often the caller's own array: never write to it
    names: list[Any] | None


def read_covariates(X: Any) -> Covariates:
    """Take an array, a sparse matrix, or a pandas or polars DataFrame of numbers."""
    names = column_names(X := as_frame(X))
    values: Rows
    if issparse(X):
        values = _from_sparse(X)
    elif names is None:
        values = _from_array(X)
    elif has_only_numbers(X):
        values = _from_array(X.to_numpy(dtype=np.float64))
    else:
        values = _by_column(X.shape, [(name, X[name]) for name in names])
    check_magnitudes(values, names)
    return Covariates(values, names)


def as_frame(X: Any) -> Any:
    """An Arrow table as pandas has it, and anything else as it is."""
    return X.to_pandas() if _is_arrow(X) else X


def _is_arrow(X: Any) -> bool:
    return type(X).__module__.startswith("pyarrow")


def take_rows(table: Any, rows: Indices) -> Any:
    """Rows by position, in a table of the same kind. pandas keeps its index, and sparse is CSR."""
    if hasattr(table, "iloc") or _is_arrow(table):
        return table.take(rows)
    if issparse(table):
        return cast(Any, table).tocsr()[rows]
    return table[rows] if hasattr(table, "shape") else [table[row] for row in rows]


def column_names(X: Any, label: str = "X") -> list[Any] | None:
    names = X.column_names if _is_arrow(X) else list(X.columns) if hasattr(X, "columns") else None
    if names and len(set(names)) < len(names):
        repeated = (name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"{label} has more than one column named {listed(repeated)}. Rename them.")
    return names


def has_only_numbers(frame: Any) -> bool:
    return all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(frame.dtypes))


def check_magnitudes(values: Rows, names: list[Any] | None) -> None:
    numbers = values if isinstance(values, np.ndarray) else values.data
    least, most = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    if not -MAX_MAGNITUDE <= least <= most <= MAX_MAGNITUDE:
        unusable = ~(np.abs(numbers, dtype=np.float64) <= MAX_MAGNITUDE)
        if isinstance(values, np.ndarray):
            columns = np.flatnonzero(unusable.any(axis=0))
            row = first_row(unusable[:, columns[0]])
        else:
            columns = np.unique(values.indices[unusable])
            entry = first_row(unusable & (values.indices == columns[0]))
            row = int(np.searchsorted(values.indptr, entry, side="right")) - 1
        raise ValueError(
            f"X is missing, infinite or beyond {MAX_MAGNITUDE:g} in column "
            f"{listed(names[j] if names else j for j in columns)}, first in row {row} "
            f"({values[row, columns[0]]}). Fill those values in, or drop their rows."
        )


def dense(values: Rows) -> Matrix:
    return values if isinstance(values, np.ndarray) else values.toarray()


def submatrix(values: Rows, rows: Indices, columns: Indices) -> Rows:
    if isinstance(values, np.ndarray):
        return values[np.ix_(rows, columns)].astype(np.float64, copy=False)
    return values[rows][:, columns]


def column_ranges(values: Rows) -> Floats:
    if isinstance(values, np.ndarray):
        return np.asarray(np.ptp(values, axis=0), np.float64)
    if not values.shape[1]:
        return np.empty(0)
    return (values.max(axis=0) - values.min(axis=0)).toarray().ravel()


def among_zeros(values: Rows, is_given: Flags) -> Rows:
    """These rows in the places marked, and rows of zeros in the others."""
    shape = len(is_given), values.shape[1]
    if not isinstance(values, np.ndarray):
        bounds = values.indptr[np.cumulative_sum(is_given, include_initial=True)]
        return csr_array((values.data, values.indices, bounds), shape)
    spread = np.zeros(shape)
    spread[is_given] = values
    return spread


def side_by_side(*parts: Any) -> Rows:
    """Sparse if any part is."""
    if any(map(issparse, parts)):
        return csr_array(hstack([csr_array(part) for part in parts]))
    return np.hstack(parts)


def _from_sparse(X: Any) -> Rows:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise TypeError(f"A sparse X must be a matrix of real numbers, but is {X!r}.")
    copied = X.copy()
    if hasattr(copied, "check_format"):  # SciPy's routines trust the indices
        copied.check_format()
    values = csr_array(copied, dtype=np.float64)
    values.sum_duplicates()
    values.eliminate_zeros()
    # Past two thirds full, the indices take more room than the zeros would.
    return values.toarray() if 3 * values.nnz > 2 * prod(values.shape) else values


def _from_array(X: Any) -> Matrix:
    values = np.asanyarray(X)
    if values.ndim != 2:
        raise ValueError(
            f"X must have a row per spell and a column per covariate, but has shape "
            f"{values.shape}. Use X.reshape(-1, 1) for one covariate, X.reshape(1, -1) for one "
            "row, or numpy.empty((n, 0)) for no covariate."
        )
    if values.dtype.kind not in "biuf" or isinstance(values, np.ma.MaskedArray):
        return _by_column(values.shape, [(j, column) for j, column in enumerate(values.T)])
    is_ready = values.dtype in (np.float32, np.float64) and values.flags.aligned
    return np.asarray(values) if is_ready else np.array(values, dtype=np.float64)


def _by_column(shape: tuple[int, ...], columns: list[tuple[Any, Any]]) -> Matrix:
    values = np.empty(shape, order="F")
    for j, (name, column) in enumerate(columns):
        label = f"Column {name!r} of X"
        if str(column.dtype) == "category":  # its codes may look like numbers
            raise TypeError(f"{label} is categorical. {_ENCODE}")
        values[:, j] = as_numbers(label, column, _ENCODE)
    return values


@dataclass(frozen=True)
class Groups:
    """Group g is the columns order[starts[g]:starts[g + 1]]; groups keep X's order."""

    order: Indices
    starts: Indices

    def __len__(self) -> int:
        return len(self.starts) - 1

    def for_causes(self, n_causes: int, together: bool) -> Groups:
        """Over each cause's coefficients in turn: a group for each cause, or one for them all."""
        if n_causes == 1:
            return self
        p, firsts = len(self.order), np.arange(n_causes)[:, None]
        order = (self.order + p * firsts).ravel()
        if not together:
            return Groups(order, np.append(self.starts[:-1] + p * firsts, n_causes * p))
        owners = np.tile(np.arange(len(self)).repeat(np.diff(self.starts)), n_causes)
        return Groups(order[np.argsort(owners, kind="stable")], n_causes * self.starts)

    def any(self, coefs: NDArray[Any]) -> NDArray[np.bool_]:
        """Which groups have a non-zero coefficient, along the last axis."""
        if len(self) == len(self.order):
            return coefs != 0
        return np.logical_or.reduceat(coefs[..., self.order] != 0, self.starts[:-1], axis=-1)


def read_groups(groups: Any, p: int) -> Groups:
    if groups is None:
        return Groups(np.arange(p), np.arange(p + 1))
    labels = as_column("groups", np.asarray(groups, dtype=object)).tolist()
    if len(labels) != p or any(is_missing(label) or np.ndim(label) for label in labels):
        raise ValueError(
            f"groups must hold one label for each of X's {p} columns, as in [0, 1, 1, 2] to tie "
            f"the second to the third, but it is {listed(labels)}."
        )
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels], dtype=np.intp)
    sizes = np.bincount(codes)
    if sizes.max(initial=0) > MAX_GROUP:
        raise ValueError(
            f"groups ties {sizes.max():,} columns together, past the limit of {MAX_GROUP:,}. For a "
            "ridge on them all, use l1_ratio=0."
        )
    starts = np.cumulative_sum(sizes, include_initial=True)
    return Groups(np.argsort(codes, kind="stable"), starts)
