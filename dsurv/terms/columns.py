"""One column of a pandas or polars DataFrame, as numbers or as a factor."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy import pyarrow

from dsurv._core.common.arrays import Flags, Indices
from dsurv.data.checks import (
    as_numbers,
    check_one_spelling,
    check_output_size,
    first_row,
    listed,
    plain,
    tidy,
)
from dsurv.data.polars_columns import from_polars

MAX_TEXT_LEVELS = 50
MAX_LEVELS = 5000

type Column = NDArray[Any] | pd.Categorical

# As numbers are typed: with a decimal comma, grouped digits or a unit sign.
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}$€£]*\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£]?\s*")
_MISSING = {"", ".", "?", "n/a", "#n/a", "nan", "<na>", "null"}
_DECLARE = "If it is a factor, make it categorical, as in .astype('category')."


def label(name: Any) -> str:
    return f"Column {name!r} of X"


def read_columns(X: Any, names: list[Any]) -> tuple[dict[Any, Column], set[Any]]:
    """Return numbers or a Categorical for each name, and the names of those made from text."""
    columns, texts, first_missing = {}, set(), {}
    for name in names:
        column, is_text = _read(X[name], name)
        missing = column.codes < 0 if isinstance(column, pd.Categorical) else ~np.isfinite(column)
        columns[name] = column
        if is_text:
            texts.add(name)
        if missing.any():
            first_missing[name] = first_row(missing)
    if first_missing:
        raise ValueError(
            f"X is missing or infinite in column {listed(first_missing)}, first in row "
            f"{next(iter(first_missing.values()))}. Fill those values in, or drop their rows."
        )
    return columns, texts


def _read(series: Any, name: Any) -> tuple[Column, bool]:
    kind = str(series.dtype).lower()
    if kind == "category":
        return series.array, False
    if kind.startswith("dictionary"):
        return pyarrow.array(series).to_pandas().array, False
    if kind.startswith(("enum", "categorical")):  # polars
        return from_polars(series), False
    if kind.startswith(("object", "str", "large_string")):
        values = series if isinstance(series, pd.Series) else series.to_numpy()
        if pd.api.types.infer_dtype(values) == "string":
            return pd.Categorical(values), True
    values = np.asarray(series)
    if values.dtype.kind in "biu":  # these keep their type, so that C() names levels as typed
        widest = bool if values.dtype.kind == "b" else np.result_type(values, np.int64)
        return values.astype(widest), False
    return as_numbers(label(name), values, "Convert it to numbers, or make it categorical."), False


def check_text_is_factor(name: Any, factor: pd.Categorical, n_subjects: int) -> None:
    """Refuse text that is more likely numbers, ids or untidy typing than a set of levels."""
    levels = factor.categories

    def row_of(level: int) -> str:
        return f"row {first_row(factor.codes == level)} holds {levels[level]!r}"

    sample = np.unique(np.linspace(0, len(levels) - 1, min(len(levels), 1000)).astype(int))
    is_number = np.array([bool(_NUMBER.fullmatch(levels[level])) for level in sample])
    if 2 * is_number.sum() >= len(sample):
        unreadable = np.flatnonzero(pd.isna(pd.to_numeric(levels, errors="coerce")))
        shown = unreadable[0] if len(unreadable) else factor.codes[0]
        raise TypeError(
            f"{label(name)} holds numbers as text: {row_of(int(shown))}. "
            f"Convert it, as with pandas.to_numeric. {_DECLARE}"
        )
    if len(levels) > min(MAX_TEXT_LEVELS, max(n_subjects // 2, 5)):
        raise TypeError(
            f"{label(name)} is text with {len(levels):,} values, like an id or a date: "
            f"{row_of(factor.codes[0])}. Drop it, or convert it to numbers. {_DECLARE}"
        )
    for level, text in enumerate(levels):
        if tidy(text) in _MISSING:
            raise ValueError(
                f"{label(name)} seems to have missing values: {row_of(level)}. Fill them in, or "
                "drop those rows. To keep that as a level, make the column categorical."
            )
    check_one_spelling(
        label(name),
        levels,
        lambda level: first_row(factor.codes == level),
        "To keep both, make the column categorical.",
    )


def levels_in_use(what: str, factor: pd.Categorical, used: Flags | slice) -> pd.Index:
    counts = np.bincount(factor.codes[used], minlength=len(factor.categories))
    levels = factor.categories[counts > 0]
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{what} has {len(levels):,} levels, past the limit of {MAX_LEVELS:,}. "
            "Merge levels, or drop it if it is an id."
        )
    return levels


def with_levels(what: str, column: Column, levels: pd.Index) -> pd.Categorical:
    """The column on the fitted levels."""
    if isinstance(column, pd.Categorical) and column.categories.identical(levels):
        return column
    return pd.Categorical.from_codes(level_codes(what, column, levels), levels, validate=False)


def level_codes(what: str, column: Column, levels: pd.Index) -> Indices:
    """Each row's place among the fitted levels."""
    if isinstance(column, pd.Categorical):
        of_row, found = column.codes, column.categories
    else:
        of_row, found = pd.factorize(column)
    places = {level: place for place, level in enumerate(levels.tolist())}
    codes = np.array([*(places.get(level, -1) for level in found.tolist()), -1], np.intp)[of_row]
    if (codes < 0).any():
        row = first_row(codes < 0)
        raise ValueError(
            f"{what} has the level {plain(column[row])!r} in row {row}, which the fit did not "
            f"see. Recode it as one of {listed(levels, 10)}, or leave that row out."
        )
    return codes


def check_coded_size(n: int, width: int) -> None:
    check_output_size("X, once it is coded,", n, width, "Merge levels, or take fewer rows.")
