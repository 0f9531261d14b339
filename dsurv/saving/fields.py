"""Checked access to the fields of a model file."""

import sys
from collections.abc import Callable
from math import inf, isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats, Indices

LARGEST = sys.float_info.max
_LARGEST_COEFFICIENT = 1e165  # times the largest value that X may hold, it stays finite


def named(source: Any, names: str) -> dict[str, Any]:
    """The attributes of `source` that a file holds under the same names."""
    return {name: getattr(source, name) for name in names.split()}


class Fields:
    """In a shape, None stands for any length."""

    def __init__(self, fields: dict[str, Any], place: str = "") -> None:
        self.fields, self._place = fields, place

    def require(self, holds: Any, name: str, wanted: str) -> None:
        if not holds:
            raise ValueError(f"it is damaged: {self._place}{name} must be {wanted}.")

    def get(self, name: str, kind: Any = object) -> Any:
        value = self.fields.get(name)
        self.require(name in self.fields, name, "present")
        self.require(isinstance(value, kind), name, f"of type {getattr(kind, '__name__', kind)}")
        return value

    def optional[T](self, read: Callable[..., T], name: str, *arguments: Any) -> T | None:
        return None if self.get(name) is None else read(name, *arguments)

    def section(self, name: str) -> Fields:
        return Fields(self.get(name, dict), f"{self._place}{name}.")

    def sections(self, name: str) -> list[Fields]:
        items = self.get(name, list)
        self.require(all(isinstance(item, dict) for item in items), name, "a list of objects")
        return [Fields(item, f"{self._place}{name}[{k}].") for k, item in enumerate(items)]

    def count(self, name: str, low: int = 0, high: float = inf) -> int:
        value = self.get(name, int)
        self.require(low <= value <= high, name, f"from {low} to {high}")
        return int(value)

    def number(self, name: str, low: float = -LARGEST, high: float = LARGEST) -> float:
        value = self.statistic(name)
        self.require(not isnan(value) and low <= value <= high, name, f"from {low:g} to {high:g}")
        return value

    def statistic(self, name: str) -> float:
        """A number that is only reported, and so may be infinite or NaN."""
        value = self.get(name, int | float | str)
        self.require(
            not isinstance(value, str) or value in ("nan", "inf", "-inf"), name, "a number"
        )
        return float(value)

    def array(self, name: str, shape: tuple[int | None, ...], kinds: str) -> NDArray[Any]:
        array = self.get(name, np.ndarray)
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for size, wanted in zip(array.shape, shape, strict=True)
        )
        self.require(fits, name, f"of shape {shape}, not {array.shape}".replace("None", "any"))
        self.require(array.dtype.kind in kinds, name, f"of another type than {array.dtype}")
        return array

    def statistics(self, name: str, shape: tuple[int | None, ...]) -> Floats:
        return self.array(name, shape, "f").astype(np.float64, copy=False)

    def numbers(
        self, name: str, shape: tuple[int | None, ...], low: float = -LARGEST, high: float = LARGEST
    ) -> Floats:
        array = self.statistics(name, shape)
        self.require(((low <= array) & (array <= high)).all(), name, f"from {low:g} to {high:g}")
        return array

    def coefficients(self, name: str, shape: tuple[int | None, ...]) -> Floats:
        return self.numbers(name, shape, -_LARGEST_COEFFICIENT, _LARGEST_COEFFICIENT)

    def flags(self, name: str, length: int) -> Flags:
        return self.array(name, (length,), "b").view(np.uint8) != 0  # a stored byte may exceed 1

    def indices(self, name: str, length: int | None, low: int, high: int) -> Indices:
        array = self.array(name, (length,), "i")
        self.require(((low <= array) & (array <= high)).all(), name, f"from {low} to {high}")
        return array.astype(np.intp, copy=False)
