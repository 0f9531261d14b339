"""Columns of polars, as pandas holds them."""

from typing import Any

lazy import pandas as pd


def from_polars(column: Any) -> Any:
    """Its own `to_pandas` needs pyarrow."""
    kind = type(column.dtype).__name__
    if kind in ("Categorical", "Enum"):
        levels = column.dtype.categories.to_list() if kind == "Enum" else None
        return pd.Categorical(column.to_numpy(), levels)
    return column.to_numpy()
