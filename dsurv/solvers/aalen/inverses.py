"""inverse(Y'Y) at each event time, a page of times at once, as all would dwarf the data."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dsurv._core.common.arrays import Flags, Floats
from dsurv.solvers.aalen.problem import AalenProblem

_SINGULAR = 1e-7  # a pivot's share of its column's length
# In numbers: a temporary array; the least page; and the pages that are kept, unless two are more.
_BLOCK = 2**20
_PAGE = 2**23
_KEPT = 2**26


class Inverses:
    """With `ridges`, one for each time, they are the ridge's. Only the times `counted` are used."""

    def __init__(self, problem: AalenProblem, counted: Flags, ridges: Floats | None) -> None:
        self._problem, self._counted, self._ridges = problem, counted, ridges
        self._size, self._to_user = len(problem.terms), problem.to_user()
        # Each page reads the rows again. One as large as they are keeps that cost linear.
        self._length = max(_PAGE // self._size**2, len(problem.spells.rows) // self._size, 1)
        self._room = max(_KEPT // (self._length * self._size**2), 2)
        self._kept: dict[int, Floats] = {}

    def in_blocks(self) -> Iterator[tuple[slice, Floats, Flags]]:
        """Yield some times, their standardised inverses, and the terms for which they count."""
        all_fit = len(self._counted) <= self._room * self._length
        for low, high in self.pages_of(0, len(self._counted)):
            yield from self._compute(low, high, keeps=all_fit)

    def pages_of(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        """The range of times, cut where a page ends."""
        cuts = range(low - low % self._length + self._length, high, self._length)
        return pairwise([low, *cuts, high])

    def solvers(self, low: int, high: int) -> Floats:
        """(times, size, size): from a standardised row to X's units, and zero where unusable."""
        parts = []
        for begin, end in self.pages_of(low, high):
            start = begin - begin % self._length
            parts.append(self._page(start)[begin - start : end - start])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _page(self, start: int) -> Floats:
        if start not in self._kept:
            if len(self._kept) == self._room:
                self._kept.popitem()  # the newest, since passes run through the times in order
            for _ in self._compute(start, min(start + self._length, len(self._counted)), True):
                pass
        return self._kept[start]

    def _compute(self, low: int, high: int, keeps: bool) -> Iterator[tuple[slice, Floats, Flags]]:
        page = self._problem.core(only=slice(low, high)).triangles()
        for block in blocks(high - low, self._size**2):
            factors = page[block]
            times = slice(low + block.start, low + block.start + len(factors))
            if self._ridges is not None:
                factors = _with_ridges(self._problem, factors, self._ridges[times])
            inverses, usable = _invert(factors, self._to_user)
            usable &= self._counted[times, None]
            yield times, inverses, usable
            if keeps:
                page[block] = self._to_user @ inverses * usable[:, :, None]
        if keeps:
            self._kept[low] = page


def block_length(width: int) -> int:
    return max(_BLOCK // width, 1)


def blocks(count: int, width: int) -> list[slice]:
    step = block_length(width)
    return [slice(start, start + step) for start in range(0, count, step)]


def _with_ridges(problem: AalenProblem, factors: Floats, ridges: Floats) -> Floats:
    """From the core's factors to those of the standardised Y'Y plus each ridge."""
    if problem.standardize:
        penalised = np.eye(factors.shape[1])[1:]
    else:
        penalised = problem.unscaling()
        factors = factors @ penalised
    stacked = np.concatenate([factors, np.sqrt(ridges)[:, None, None] * penalised], axis=1)
    triangles = np.linalg.qr(stacked, mode="r")
    return triangles * np.copysign(1.0, np.diagonal(triangles, axis1=1, axis2=2))[:, :, None]


def _invert(factors: Floats, to_user: Floats) -> tuple[Floats, Flags]:
    """The pseudo-inverse of each R'R, and which rows of `to_user` it determines."""
    pivots = np.diagonal(factors, axis1=1, axis2=2)
    is_regular = (pivots > _SINGULAR * pivots[:, :1]).all(axis=1)
    halves, is_estimable = np.empty_like(factors), np.ones(pivots.shape, dtype=bool)
    halves[is_regular] = np.linalg.inv(factors[is_regular])
    _, values, rows = np.linalg.svd(factors[~is_regular])
    is_null, vectors = (values <= _SINGULAR * values[:, :1])[:, None, :], rows.transpose(0, 2, 1)
    halves[~is_regular] = vectors / np.where(is_null, np.inf, values[:, None, :])
    directions = to_user / np.abs(to_user).max(axis=1, keepdims=True)
    is_estimable[~is_regular] = (np.abs(directions @ vectors) * is_null).max(axis=2) < 1e-7
    return halves @ halves.transpose(0, 2, 1), is_estimable
