"""A factor's columns: a 0/1 column for each level but one, or other contrasts."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import listed
from dsurv.terms.columns import level_codes, levels_in_use
from dsurv.terms.functions import numbers
from dsurv.terms.transforms import Expansion, Polynomial

_MOST_POLYNOMIAL = 96  # levels; as in R, since higher degrees are lost to rounding


class Coding(NamedTuple):
    labels: list[Any]
    values: NDArray[Any]  # (columns, levels); or for 0/1 columns, the level that each one marks
    prefix: str = ""


def _indicators(levels: list[Any], base: Any = None, *, default: int = 0) -> Coding:
    if base is not None and base not in levels:
        raise ValueError(f"the reference {base!r} is not among its levels, {listed(levels, 10)}")
    kept = np.delete(np.arange(len(levels)), default if base is None else levels.index(base))
    return Coding([levels[k] for k in kept], kept, "T.")


def _treatment(levels: list[Any], reference: Any = None) -> Coding:
    return _indicators(levels, reference)


def _sum(levels: list[Any]) -> Coding:
    values = np.eye(len(levels) - 1, len(levels))
    values[:, -1] = -1
    return Coding(levels[:-1], values, "S.")


def _helmert(levels: list[Any], reverse: bool = True, scale: bool = False) -> Coding:
    """Each level against the mean of those before it, or else of those after."""
    others, level = np.arange(1.0, len(levels))[:, None], np.arange(len(levels))
    values = (others * (level == others) - (level < others)) / (others + 1 if scale else 1)
    if reverse:
        return Coding(levels[1:], values, "H.")
    return Coding(levels[:-1], values[::-1, ::-1], "H.")


def _difference(levels: list[Any], backward: bool = True) -> Coding:
    step = np.arange(1, len(levels))[:, None]
    values = step / len(levels) - (np.arange(len(levels)) < step)
    return Coding(levels[1:], values, "D.") if backward else Coding(levels[:-1], -values, "D.")


def _polynomial(levels: list[Any], scores: Any = None) -> Coding:
    x = np.arange(len(levels)) if scores is None else numbers(scores)
    if x.shape != (len(levels),) or len(x) > _MOST_POLYNOMIAL:
        raise ValueError(f"it needs a score for each level, and at most {_MOST_POLYNOMIAL} levels")
    polynomial = Polynomial()
    polynomial.degree = len(x) - 1
    polynomial.learn(x, np.ones(len(x)))
    labels = [".L", ".Q", ".C", *(f"^{k}" for k in range(4, len(x)))]
    return Coding(labels[: len(x) - 1], polynomial.expand(x, True))


def _custom(levels: list[Any], contrasts: Any, names: Any = None) -> Coding:
    """From a row for each level, or a dict of columns."""
    if isinstance(contrasts, dict):
        values, names = numbers(list(contrasts.values())), names or list(contrasts)
    else:
        values = numbers(contrasts).T
    if values.shape[1:] != (len(levels),) or len(names or values) != len(values):
        raise ValueError(
            f"its contrasts need a name each, and a value for each of {len(levels)} levels"
        )
    return Coding(list(names or range(1, len(values) + 1)), values * 1.0)


CONTRASTS: dict[str, Callable[..., Coding]] = {
    "contr.treatment": _indicators,
    "contr.SAS": partial(_indicators, default=-1),
    "Treatment": _treatment,
    **dict.fromkeys(["contr.sum", "Sum"], _sum),
    **dict.fromkeys(["contr.helmert", "Helmert"], _helmert),
    **dict.fromkeys(["contr.diff", "Diff"], _difference),
    **dict.fromkeys(["contr.poly", "Poly"], _polynomial),
    "contr.custom": _custom,
}


class Contrast(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @classmethod
    def of(cls, name: str, /, *arguments: Any, **options: Any) -> Self:
        return cls(name, arguments, options)


class Factor(Expansion):
    """C(), and a categorical column by itself. It learns the `levels` that occur."""

    def __init__(
        self, contrasts: Any = None, levels: Any = None, spans_intercept: bool = True
    ) -> None:
        if contrasts is None:
            contrasts = Contrast.of("contr.treatment")
        is_named = isinstance(contrasts, Contrast)
        self.contrast: Contrast = contrasts if is_named else Contrast.of("contr.custom", contrasts)
        if not isinstance(levels, list | None):
            raise TypeError("levels must be a list")
        self._order, self.spans_intercept = levels, bool(spans_intercept)

    @property
    def has_indicators(self) -> bool:
        return self.contrast.name in ("contr.treatment", "contr.SAS", "Treatment")

    @property
    def n_entries(self) -> int:
        """Of the matrix that its contrasts need."""
        return 0 if self.has_indicators else len(self.learned["levels"]) ** 2

    def learn(self, x: Any, weight: Floats) -> None:
        factor = pd.Categorical(x)
        if (factor.codes < 0).any():
            raise ValueError(f"its value is missing in row {np.argmin(factor.codes)}")
        levels = levels_in_use("it", factor, slice(None))
        if self._order is not None:
            levels = pd.Index([level for level in dict.fromkeys(self._order) if level in levels])
            level_codes("it", factor, levels)
        self.learned = {"levels": levels}

    def suffixes(self, full: bool) -> list[str]:
        labels, _, prefix = self._codings[full]
        return [f"[{prefix}{label}]" for label in labels]

    def expand(self, x: Any, full: bool) -> NDArray[Any]:
        codes = level_codes("it", x, self.learned["levels"])
        values = self._codings[full].values
        return values[:, None] == codes if values.ndim == 1 else values[:, codes]

    def indicators(self, x: Any, full: bool) -> Any:
        """Sparse, and with a row for each of x."""
        levels = self.learned["levels"]
        codes, shape = level_codes("it", x, levels), (len(x), len(levels))
        marks = csr_array((np.ones(len(x)), codes, np.arange(len(x) + 1)), shape)
        return marks[:, self._codings[full].values]

    @cached_property
    def _codings(self) -> list[Coding]:
        """Without the intercept, and in full."""
        levels, (name, arguments, options) = list(self.learned["levels"]), self.contrast
        reduced = CONTRASTS[name](levels, *arguments, **options)
        full = reduced if name == "contr.custom" else Coding(levels, np.arange(len(levels)))
        codings = [reduced if len(levels) > 1 else Coding([], np.arange(0)), full]
        return list(map(_without_underscored, codings)) if self.is_typed else codings


def _without_underscored(coding: Coding) -> Coding:
    """Format 1 gave no column to a level that starts with two underscores."""
    labels, values, prefix = coding
    kept = [k for k, name in enumerate(labels) if not (isinstance(name, str) and name[:2] == "__")]
    return Coding([labels[k] for k in kept], values[kept], prefix)
