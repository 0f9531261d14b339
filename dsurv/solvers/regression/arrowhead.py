"""Linear algebra for a Hessian in which periods have intercepts of their own.

No two periods' intercepts meet, so they are eliminated at a cost linear in their number.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dsurv._core.common.arrays import Floats, Indices

_FEWEST = 64  # intercepts that repay the bookkeeping


class Arrowhead(NamedTuple):
    """From `start` on come `n_periods`, each with an intercept for each cause."""

    start: int
    n_periods: int
    n_causes: int

    @property
    def own(self) -> slice:
        size = self.n_periods * self.n_causes
        return slice(self.start, self.start + size * (size >= _FEWEST))

    def rest(self, size: int) -> Indices:
        return np.delete(np.arange(size), self.own)

    def eliminated(self, matrix: Floats) -> Floats:
        """The Schur complement, over the `rest`."""
        return self._eliminate(matrix)[2] if self.own.stop > self.start else matrix

    def inverse(self, matrix: Floats) -> Floats:
        if self.own.stop == self.start:
            return solve_definite(matrix, np.eye(len(matrix)))
        blocks, solved, complement = self._eliminate(matrix)
        sides = np.insert(np.eye(len(complement)), [self.start] * len(solved), -solved, axis=0)
        inverse = sides @ solve_definite(complement, np.eye(len(complement))) @ sides.T
        self._blocks(inverse)[:] += blocks
        return inverse

    def product(self, matrix: Floats, other: Floats) -> Floats:
        """matrix @ other, where `matrix` has this shape."""
        if self.own.stop == self.start:
            return matrix @ other
        rest = self.rest(len(matrix))
        result = matrix[:, rest] @ other[rest]
        result[rest] += matrix[rest, self.own] @ other[self.own]
        result[self.own] += self._times(self._blocks(matrix), other[self.own])
        return result

    def _blocks(self, matrix: Floats) -> Floats:
        """A view of each period's."""
        shape = self.n_periods, self.n_causes
        return np.einsum(
            "titj->tij", matrix[self.own, self.own].reshape(*shape, *shape, copy=False)
        )

    def _times(self, blocks: Floats, rows: Floats) -> Floats:
        by_period = rows.reshape(self.n_periods, self.n_causes, -1)
        return (blocks * by_period if self.n_causes == 1 else blocks @ by_period).reshape(
            rows.shape
        )

    def _eliminate(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        rest = self.rest(len(matrix))
        blocks, border = np.linalg.inv(self._blocks(matrix)), matrix[self.own, rest]
        solved = self._times(blocks, border)
        return blocks, solved, matrix[np.ix_(rest, rest)] - border.T @ solved


def solve_definite(matrix: Floats, right: Floats) -> Floats:
    if not right.size:
        return right
    _, solution, failed = lapack.dposv(matrix, right)
    if not failed:
        return solution
    # A stiff penalty's rounding outweighs what the data hold.
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.maximum(values, 1e-16 * values[-1]) @ (vectors.T @ right)
