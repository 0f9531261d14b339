"""The calls in a formula that learn from the data, once. A row counts as often as its weight."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import check_count, check_number
from dsurv.terms.functions import as_typed, in_floats, numbers

MAX_DEGREE = 30


class Transform(ABC):
    """`learned` holds what it took from the data, under the names that a file uses."""

    learned: dict[str, Any]

    @abstractmethod
    def learn(self, x: Any, weight: Floats) -> None: ...


class Expansion(Transform):
    """One that makes columns. Those that `spans_intercept` lose one, unless they are `full`."""

    spans_intercept = False
    is_typed = False  # whether it keeps the rules of files of format 1

    @abstractmethod
    def suffixes(self, full: bool) -> list[str]:
        """What each column adds to the name of the call."""

    @abstractmethod
    def expand(self, x: Any, full: bool) -> NDArray[Any]:
        """(columns, rows)."""


class Numbers(Expansion):
    """One column, as it is."""

    def learn(self, x: Any, weight: Floats) -> None:
        pass

    def suffixes(self, full: bool) -> list[str]:
        return [""]

    def expand(self, x: Any, full: bool) -> NDArray[Any]:
        return numbers(x)[None]


class Scaling(Transform):
    """`center` and `scale` are each True to learn it, False for none, or its value."""

    def __init__(self, center: Any = True, scale: Any = True, ddof: float = 1) -> None:
        self._given, self._ddof = {"center": center, "scale": scale}, check_number("ddof", ddof)
        for name, value in self._given.items():
            if not isinstance(value, bool):
                check_number(name, value, -np.inf)

    def learn(self, x: Any, weight: Floats) -> None:
        center, scale = self._given.values()
        x, total = numbers(x), weight.sum()
        center = weight @ x / total if center is True else center
        if scale is True:
            count = total - self._ddof if total > self._ddof else total
            scale = np.sqrt(weight @ (x - float(center)) ** 2 / count)
        self.learned = {
            name: None if value is False else float(value)
            for name, value in (("center", center), ("scale", scale))
        }

    def __call__(self, x: Any) -> Floats:
        center, scale = self.learned["center"], self.learned["scale"]
        return (numbers(x) - (center or 0.0)) / np.float64(1.0 if scale is None else scale)


def _center() -> Scaling:
    return Scaling(scale=False)


def _standardize(center: Any = True, rescale: Any = True, ddof: float = 0) -> Scaling:
    return Scaling(center, rescale, ddof)


SCALINGS: dict[str, Callable[..., Transform]] = {
    "center": _center,
    "scale": Scaling,
    "standardize": _standardize,
}


class Polynomial(Expansion):
    """Orthonormal over the data as R's poly(), by Forsythe's (1957) recurrence; or `raw` powers."""

    def __init__(self, degree: int = 1, raw: bool = False) -> None:
        self.degree, self.is_raw = check_count("degree", degree, 0, MAX_DEGREE), bool(raw)

    def learn(self, x: Any, weight: Floats) -> None:
        count = 0 if self.is_raw else self.degree
        self.learned = {"shifts": np.zeros(count), "squared_norms": np.ones(count + bool(count))}
        if count and len(np.unique(numbers(x))) <= count:
            raise ValueError(f"a polynomial of degree {count} needs more distinct values than that")
        if count:
            self._monic(numbers(x), weight)

    def suffixes(self, full: bool) -> list[str]:
        return [f"[{k + (not self.is_raw)}]" for k in range(self.degree)]

    def expand(self, x: Any, full: bool) -> Floats:
        if self.is_raw or not self.degree:
            arithmetic = as_typed if self.is_typed else in_floats
            powers = [arithmetic(np.power, x, k + 1) for k in range(self.degree)]
            return np.array(powers, np.float64).reshape(self.degree, len(x))
        return (self._monic(numbers(x)) / np.sqrt(self.learned["squared_norms"])[:, None])[1:]

    def _monic(self, x: NDArray[Any], weight: Floats | None = None) -> Floats:
        """Each degree's polynomial. With `weight`, the recurrence is learned on the way."""
        shifts, norms = self.learned["shifts"], self.learned["squared_norms"]
        values = np.ones((self.degree + 1, len(x)))
        for k, row in enumerate(values):
            if k:
                row[:] = (x - shifts[k - 1]) * values[k - 1]
            if k > 1:
                row -= norms[k - 1] / norms[k - 2] * values[k - 2]
            if weight is not None:
                norms[k] = weight @ row**2
                shifts[k : k + 1] = weight @ (x * row**2) / norms[k]
        return values
