"""Checks on parameters and on single columns of input."""

import math
import numbers
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats

Seed = int | np.random.Generator | np.random.SeedSequence | np.random.RandomState | None

MAX_OUTPUT = 10**9  # numbers in one path or prediction: 8 GB
MAX_DRAWN = 10**8  # simulated rows, each of which takes about 100 bytes on the way

_NUMBER_TYPES = (numbers.Real, Decimal, np.bool_)


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, above: bool = False
) -> float:
    """Return a finite number from `low` (or just `above` it) to `high`."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = _as_float(value)
    if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
        bounds = f"{'above' if above else 'of at least'} {low:g}"
        bounds += f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a finite number {bounds}, not {value}.")
    return number


def _as_float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:  # Python's integers have no bound
        return math.inf if number > 0 else -math.inf


def check_count(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, not {value}.")
    return int(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listed(choices, 10)}, not {value!r}.")
    return value


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_output_size(what: str, rows: int, columns: int, advice: str) -> None:
    if rows * columns > MAX_OUTPUT:
        raise ValueError(
            f"{what} would hold {rows:,} by {columns:,} numbers, past the limit of "
            f"{MAX_OUTPUT:,}. {advice}"
        )


def listed(items: Iterable[object], most: int = 5) -> str:
    shown = [repr(plain(item)) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, which prints as the user typed it."""
    return value.item() if isinstance(value, np.generic) else value


def first_row(offending: Flags) -> int:
    return int(np.argmax(offending))


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA or NaT."""
    if value is None or type(value).__name__ == "NAType":
        return True
    differs = value != value  # for an array or a table, which is not missing, this is one too
    return differs is True or differs is np.True_


def as_column(name: str, values: Any) -> NDArray[Any]:
    column = np.asarray(values)
    if isinstance(values, np.ma.MaskedArray):
        column = np.where(np.ma.getmaskarray(values), np.array(None), column)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"{name} must be one column of values, but has shape {column.shape}.")
    return column


def as_numbers(name: str, values: Any, advice: str = "Convert it to numbers first.") -> Floats:
    """One column as floats, with NaN where a value is missing. Text is never parsed."""
    column = as_column(name, values)
    if column.dtype.kind in "biuf":
        return column.astype(np.float64, copy=False)
    if column.dtype.kind not in "OUST":
        raise TypeError(f"{name} holds {column.dtype} values, not real numbers. {advice}")
    items = column.tolist()
    foreign = [
        row
        for row, item in enumerate(items)
        if not isinstance(item, _NUMBER_TYPES) and not is_missing(item)
    ]
    if foreign:
        # In a numeric column read as text, point at the entry that made it text.
        row = next((row for row in foreign if not _reads_as_number(items[row])), foreign[0])
        raise TypeError(f"{name} is not numeric: row {row} holds {items[row]!r}. {advice}")
    return np.array([math.nan if is_missing(item) else _as_float(item) for item in items])


def _reads_as_number(item: Any) -> bool:
    try:
        float(item)
    except TypeError, ValueError:
        return False
    return True


def as_finite(name: str, values: Any, advice: str = "Convert it to numbers first.") -> Floats:
    column = as_numbers(name, values, advice)
    if not np.isfinite(column).all():
        row = first_row(~np.isfinite(column))
        raise ValueError(
            f"{name} is missing or infinite in row {row} ({column[row]}). "
            "Fill it in, or drop that row."
        )
    return column


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def check_one_spelling(
    what: str, levels: Sequence[str], row_of: Callable[[int], int], advice: str = ""
) -> None:
    """Refuse levels that differ only in case or spaces. `row_of` finds a level by its place."""
    seen: dict[str, int] = {}
    for level, text in enumerate(levels):
        if (other := seen.setdefault(tidy(text), level)) != level:
            raise ValueError(
                f"{what} spells a level in two ways: row {row_of(other)} holds {levels[other]!r}, "
                f"and row {row_of(level)} holds {text!r}. Use one spelling. {advice}".strip()
            )


def check_same_index(**inputs: Any) -> None:
    """Rows are matched by position, so pandas objects given together must agree on it."""
    indexes = [
        (name, value.index)
        for name, value in inputs.items()
        if hasattr(getattr(value, "index", None), "equals")
    ]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and not index.equals(first):
            # A nullable or an Arrow index is not `equals` to a plain one with the same labels.
            one, other = (labels.to_numpy(object, na_value=None) for labels in (index, first))
            if (differs := one != other).any():
                raise ValueError(
                    f"The indexes of {first_name} and {name} disagree, first in row "
                    f"{first_row(differs)}. Take them from one table, or pass .to_numpy() if they "
                    "do match by position."
                )


def check_length(name: str, values: Sized, other: str, length: int) -> None:
    if len(values) != length:
        raise ValueError(f"{name} has {len(values):,} rows, but {other} has {length:,}.")


def check_weights(sample_weight: Any, n: int) -> Floats:
    if sample_weight is None:
        return np.ones(n)
    weight = as_finite("sample_weight", sample_weight)
    check_length("sample_weight", weight, "y", n)
    unusable = (weight != 0) & ((weight < 1e-50) | (weight > 1e50))
    if unusable.any():
        row = first_row(unusable)
        raise ValueError(
            f"sample_weight is {weight[row]:g} in row {row}. Use 0 to leave a row out, or else a "
            "positive number from 1e-50 to 1e50."
        )
    if not weight.any():
        raise ValueError("sample_weight is zero in every row, which leaves no data.")
    return weight


def make_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if not isinstance(random_state, np.random.Generator | np.random.SeedSequence | None):
        check_count("random_state", random_state, 0, 2**128)
    return np.random.default_rng(random_state)
