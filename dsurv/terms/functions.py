"""The functions that a formula may call and that learn nothing. Each works row by row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dsurv.data.checks import check_choice, check_count, check_flag

type OfColumn = Callable[[Any], Any]

_IN_NUMPY = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh divide
    exp exp2 expm1 floor floor_divide fmax fmin heaviside hypot log log10 log1p log2 logaddexp
    logical_and logical_not logical_or maximum minimum mod multiply negative power reciprocal rint
    sign sin sinh sqrt square subtract tan tanh trunc
"""
_BARE = "abs cos exp exp2 floor log log10 log1p log2 sin sqrt"
UFUNCS: dict[str, np.ufunc] = {
    **{f"np.{name}": getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: getattr(np, name) for name in _BARE.split()},
    **{"ceiling": np.ceil, "pmax": np.maximum, "pmin": np.minimum},  # as R has them
}
_LOGICAL = {np.bitwise_and, np.bitwise_or, np.invert}
_TYPES = {"bool": bool, "float": float, "int": int}


def numbers(value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or isinstance(value, pd.Categorical):
        raise TypeError("it needs numbers where it has text or a factor. Write a factor as C(...)")
    return array


def in_floats(ufunc: np.ufunc, *operands: Any) -> Any:
    """So whole numbers do not overflow, and flags count as 0 and 1."""
    arrays = [numbers(x) for x in operands]
    if ufunc in _LOGICAL:
        if not all(((x == 0) | (x == 1)).all() for x in arrays):
            raise ValueError("& | and ~ take only flags, or conditions in brackets")
        return ufunc(*(x != 0 for x in arrays))
    result = ufunc(*(x.astype(np.float64) for x in arrays))
    # Whole numbers stay whole where that loses nothing, so that C() names its levels as typed.
    is_whole = f"{'q' * ufunc.nin}->q" in ufunc.types and all(a.dtype.kind != "f" for a in arrays)
    if is_whole and ((np.abs(result) < 2**53) & (result == np.rint(result))).all():
        return result.astype(np.int64)
    return result


def as_typed(ufunc: np.ufunc, *operands: Any) -> Any:
    """In the columns' own types, as pandas has it: the arithmetic of files of format 1."""
    if not any(np.ndim(numbers(x)) for x in operands) and ufunc not in {
        *_LOGICAL,
        np.bitwise_xor,
    }:
        return in_floats(ufunc, *operands)
    return np.asarray(ufunc(*(pd.Series(numbers(x)) if np.ndim(x) else x for x in operands)))


def check_keeps_missing(arguments: list[Any], result: Any) -> None:
    """A flag or a whole number would hide that its argument had no value."""
    for x in arguments if np.asarray(result).dtype.kind in "biu" else []:
        if isinstance(x, np.ndarray) and x.dtype.kind == "f" and np.isnan(x).any():
            raise ValueError(f"a value inside it is missing in row {np.isnan(x).argmax()}")


def _exp10(x: Any) -> Any:
    return 10.0 ** numbers(x)


def _where(condition: Any, one: Any, other: Any) -> Any:
    return np.where(numbers(condition), one, other)


def _clip(x: Any, lower: Any = None, upper: Any = None) -> Any:
    lower, upper = (bound if bound is None else numbers(bound) for bound in (lower, upper))
    return np.clip(numbers(x), lower, upper)


def _between(x: Any, left: Any, right: Any, inclusive: str) -> Any:
    above = x >= left if inclusive in ("both", "left") else x > left
    return above & (x <= right if inclusive in ("both", "right") else x < right)


def _isin(x: Any, values: list[Any], invert: bool) -> Any:
    return pd.Index(x).isin(values) ^ invert


def _round(x: Any, decimals: int) -> Any:
    return np.round(numbers(x), decimals) if numbers(x).dtype != bool else x


def _digitize(x: Any, bins: NDArray[Any], right: bool) -> Any:
    return np.digitize(numbers(x), bins, right)


def _astype(x: Any, kind: type) -> Any:
    values = np.asarray(x).astype(bool if kind is bool else np.float64)
    if kind is not int:
        return values
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() else np.trunc(values)


def _single(*values: Any) -> None:
    if any(isinstance(value, list | dict) for value in values):
        raise ValueError("it has a list where it needs a single value")


def abs_() -> OfColumn:
    return partial(in_floats, np.abs)


def astype(dtype: str) -> OfColumn:
    name = check_choice("astype()", dtype.removeprefix("np.").removesuffix("64"), list(_TYPES))
    return partial(_astype, kind=_TYPES[name])


def between(left: Any, right: Any, inclusive: str = "both") -> OfColumn:
    _single(left, right)
    check_choice("inclusive", inclusive, ["both", "neither", "left", "right"])
    return partial(_between, left=left, right=right, inclusive=inclusive)


def clip(lower: Any = None, upper: Any = None) -> OfColumn:
    _single(lower, upper)
    return partial(_clip, lower=lower, upper=upper)


def digitize(bins: Any, right: bool = False) -> OfColumn:
    return partial(_digitize, bins=numbers(bins), right=check_flag("right", right))


def isin(values: Any, *, invert: bool = False) -> OfColumn:
    values = values if isinstance(values, list) else [values]
    _single(*values)
    return partial(_isin, values=values, invert=check_flag("invert", invert))


def round_(decimals: int = 0) -> OfColumn:
    return partial(_round, decimals=check_count("decimals", decimals, -308, 308))


# Any of these functions' arguments may be a column.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "exp10": _exp10,
    "ifelse": _where,
    "np.clip": _clip,
    "np.where": _where,
}
# These are given the constants that follow the column, and return a function of it.
MAKERS: dict[str, Callable[..., OfColumn]] = {
    "np.digitize": digitize,
    "np.isin": isin,
    "np.round": round_,
    "round": round_,
}
METHODS: dict[str, Callable[..., OfColumn]] = {
    "abs": abs_,
    "astype": astype,
    "between": between,
    "clip": clip,
    "isin": isin,
    "round": round_,
}
