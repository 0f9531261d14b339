"""Random covariates."""

from typing import Any, cast

import numpy as np
from scipy.sparse import issparse
from scipy.special import ndtr, ndtri
lazy import pandas as pd

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import (
    MAX_DRAWN,
    MAX_OUTPUT,
    Seed,
    check_choice,
    check_count,
    check_number,
    check_output_size,
    make_generator,
)
from dsurv.data.covariates import as_frame, take_rows

KINDS = ("normal", "uniform", "binary", "categorical")


def covariates(
    n: int,
    p: int,
    kind: Any = "normal",
    *,
    correlation: float = 0.0,
    structure: str = "equal",
    prevalence: float = 0.5,
    n_levels: int = 3,
    random_state: Seed = None,
) -> Any:
    """Draw `n` rows of `p` covariates: an array, or a DataFrame if any is categorical.

    Parameters
    ----------
    kind : "normal", "uniform", "binary" or "categorical", or a list with one for each column
        Standard normal; on [0, 1]; 1 with chance `prevalence`; or `n_levels` equally likely levels.
    correlation : float
        Between neighbouring columns. If all are uniform it is theirs; otherwise it is that of the
        normal variables from which they are made.
    structure : {"equal", "ar1"}
        Every pair has that correlation, or it falls geometrically with their distance.
    """
    check_output_size(
        "X", check_count("n", n, 1, MAX_DRAWN), check_count("p", p, 0, MAX_OUTPUT), "Draw fewer."
    )
    kinds = [kind] if isinstance(kind, str) or not np.iterable(kind) else list(kind)
    if not kinds and not p:
        kinds = ["normal"]
    if len(kinds) not in (1, p):
        raise ValueError(f"covariates must be one kind, or one for each of the {p} columns.")
    distinct = {check_choice("covariates", name, KINDS) for name in kinds}
    check_choice("structure", structure, ["equal", "ar1"])
    check_number("prevalence", prevalence, 0, 1)
    check_count("n_levels", n_levels, 2, 1000)
    shared, generator = check_number("correlation", correlation, 0, 1), make_generator(random_state)
    if not shared and distinct in ({"uniform"}, {"binary"}):  # these need no copula
        uniform = generator.random((n, p))
        return uniform if "uniform" in distinct else (uniform < prevalence).astype(np.float64)
    if distinct == {"uniform"}:  # the normal copula with this rank correlation (Pearson, 1907)
        shared = min(2 * np.sin(np.pi / 6 * shared), 1.0)
    X = _normal(n, p, shared, structure, generator)
    is_kind = {name: np.broadcast_to(np.equal(kinds, name), p) for name in KINDS}
    X[:, is_kind["binary"]] = X[:, is_kind["binary"]] > ndtri(1 - prevalence)
    bounded = is_kind["uniform"] | is_kind["categorical"]
    X[:, bounded] = ndtr(X[:, bounded])
    if "categorical" not in distinct:
        return X

    def factor(shares: Floats) -> Any:
        codes = np.minimum((shares * n_levels).astype(np.intp), n_levels - 1)
        return pd.Categorical.from_codes(codes, range(n_levels))

    return pd.DataFrame(
        {f"x{j}": factor(x) if is_kind["categorical"][j] else x for j, x in enumerate(X.T)}
    )


def _normal(
    n: int, p: int, correlation: float, structure: str, generator: np.random.Generator
) -> Floats:
    X = generator.standard_normal((n, p))
    if correlation and structure == "equal":
        X *= np.sqrt(1 - correlation)
        X += np.sqrt(correlation) * generator.standard_normal((n, 1))
    elif correlation:
        for j in range(1, p):
            X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def resample(X: Any, n: int, *, random_state: Seed = None) -> Any:
    """Draw `n` rows with replacement from an array, a sparse matrix or a DataFrame."""
    is_table = hasattr(X, "columns") or issparse(X)
    try:
        table = sliceable(X) if is_table else np.asarray(X)
    except ValueError:
        raise ValueError("data must have rows of one length.") from None
    if len(table.shape) != 2 or not table.shape[0]:
        raise ValueError(
            f"data must be a table with at least one row, but has shape {table.shape}."
        )
    check_output_size("X", check_count("n", n, 1, MAX_DRAWN), table.shape[1], "Draw fewer rows.")
    return renumbered_rows(table, make_generator(random_state).integers(table.shape[0], size=n))


def sliceable(X: Any) -> Any:
    """X in a form whose rows can be taken, which not every sparse format allows."""
    return cast(Any, X).tocsr() if issparse(X) else as_frame(X)


def renumbered_rows(table: Any, rows: Indices) -> Any:
    """Rows may repeat, so pandas' index starts afresh."""
    taken = take_rows(table, rows)
    return taken.reset_index(drop=True) if hasattr(taken, "iloc") else taken
