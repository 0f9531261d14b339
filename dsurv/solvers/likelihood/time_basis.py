"""A baseline as a banded basis over the periods, with its penalty."""

from functools import lru_cache
from math import comb, exp
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import brentq

from dsurv._core.common.arrays import Floats, Indices
from dsurv._core.likelihood.basis import Basis
from dsurv.spec.baselines import Baseline, PerPeriod
from dsurv.spec.splines import b_splines

# The most that the smoothest penalised curve is held back, relative to the data's weight.
# A stiffer penalty fits the same polynomial, and only costs the factorisation its digits.
_STIFFEST = 1e5


class Contrasts(NamedTuple):
    """The sparse D of a penalty |Da|^2. Row i holds weights[i] in the rising columns[i]."""

    columns: Indices
    weights: Floats


class TimeBasis(NamedTuple):
    """Row t of one cause's basis holds values[t] from column first[t] on.

    Curves run through one cause after another, but the causes' coefficients are interleaved.
    The penalty is on their differences of `order`, unless there is a `prior`, of strength 1.
    """

    first: Indices
    values: Floats
    size_by_cause: int
    order: int
    n_causes: int = 1
    prior: Contrasts | None = None
    unresolved: Floats | None = None  # by cause and period: the variance of what it cannot follow
    n_intercepts: int = 0  # the first functions, each of which is one period's own

    @property
    def size(self) -> int:
        return self.size_by_cause * self.n_causes

    def dense(self) -> Floats:
        matrix = np.zeros((self.n_causes, len(self.first), self.size))
        np.put_along_axis(matrix, self._columns(), self.values, axis=2)
        return matrix.reshape(self.n_causes * len(self.first), self.size)

    def expand(self, coef: Floats) -> Floats:
        """The curve that each row of `coef` gives over the periods."""
        curves = np.einsum("...tk,tk->...t", coef[..., self._columns()], self.values)
        return curves.reshape(*coef.shape[:-1], -1)

    def _columns(self) -> Indices:
        columns = self.first[:, None] + np.arange(self.values.shape[1])
        return columns * self.n_causes + np.arange(self.n_causes)[:, None, None]

    def roughness(self) -> Floats:
        """D'D."""
        matrix = np.zeros((self.size, self.size))
        self.add_roughness(matrix, 1.0)
        return matrix

    def add_roughness(self, matrix: Floats, strength: float) -> None:
        columns, weights = self.contrasts()
        pairs = columns[:, :, None], columns[:, None, :]
        np.add.at(matrix, pairs, strength * (weights[:, :, None] * weights[:, None, :]))

    def contrasts(self) -> Contrasts:
        return self.prior or _differences(self.size, self.order, self.n_causes)

    def gram(self, weight: Floats) -> Floats:
        """One cause's B'WB, for a weight on each period."""
        matrix = np.zeros((self.size_by_cause, self.size_by_cause))
        columns = self.first[:, None] + np.arange(self.values.shape[1])
        products = weight[:, None, None] * self.values[:, :, None] * self.values[:, None, :]
        np.add.at(matrix, (columns[:, :, None], columns[:, None, :]), products)
        return matrix

    def bearable(self, strength: float, scale: float) -> float:
        """A strength for the penalty's Hessian, held to what data of weight `scale` can bear."""
        if self.prior is not None:
            return strength
        smoothest = (
            min(3 * self.order / self.size_by_cause, 1.0) ** (2 * self.order) if self.order else 1.0
        )
        return min(strength, scale * _STIFFEST / max(smoothest, 1e-6))

    def compiled(
        self, strength: float, scale: float, ridge: float, shifts: Floats | None = None
    ) -> Basis:
        strength = self.bearable(strength, scale)
        return Basis(
            self.first,
            self.values,
            self.size,
            *self.contrasts(),
            strength,
            ridge,
            self.n_causes,
            shifts,
        )


@lru_cache(maxsize=32)
def _differences(size: int, order: int, step: int) -> Contrasts:
    columns = np.arange(max(size - order * step, 0))[:, None] + step * np.arange(order + 1)
    stencil = [(-1.0) ** k * comb(order, k) for k in range(order + 1)]
    return Contrasts(columns, np.tile(stencil, (len(columns), 1)))


def make_basis(baseline: Baseline, n_periods: int, default_size: int) -> TimeBasis:
    if isinstance(baseline, PerPeriod):
        ones = np.ones((n_periods, 1))
        return TimeBasis(np.arange(n_periods), ones, n_periods, 0, n_intercepts=n_periods)
    if n_periods == 1:
        return TimeBasis(np.arange(1), np.ones((1, 1)), 1, baseline.order)
    size = baseline.n_basis or default_size
    first, values = _even_splines(n_periods, size, baseline.degree)
    # Copies, as a result keeps its basis, and writing to that must not reach the cache.
    return TimeBasis(first.copy(), values.copy(), size, min(baseline.order, n_periods, size))


@lru_cache(maxsize=32)  # SciPy takes a sixth of a small fit's time over these
def _even_splines(n_periods: int, size: int, degree: int) -> tuple[Indices, Floats]:
    return banded(b_splines(np.linspace(0, 1, n_periods), size, degree))


def banded(splines: Any) -> tuple[Indices, Floats]:
    """Each row's first column and its values, from a sparse matrix of B-splines."""
    values = splines.data.reshape(splines.shape[0], -1)
    return splines.indices[:: values.shape[1]].astype(np.intp), values


def penalty_for_df(basis: TimeBasis, weight: Floats, df: float) -> float:
    """The lambda for which S = B inverse(B'WB + lambda D'D) B'W has tr(2S - S^2) = df.

    A `df` that the periods cannot supply gets the nearest that they can.
    """
    total, basis = float(weight.sum()), basis._replace(n_causes=1)
    gram = basis.gram(weight / total)
    # The ridge is for fewer periods than `order`.
    both = gram + basis.roughness() + 1e-13 * np.eye(basis.size)
    shares = eigh(gram, both, eigvals_only=True, check_finite=False)
    return total * weight_for_df(np.minimum(shares[shares > 1e-14], 1.0), df)


def weight_for_df(shares: Floats, df: float) -> float:
    """The weight on a penalty that leaves `df`, from each direction's data / (data + penalty)."""

    def excess(log_penalty: float) -> float:
        kept = shares / (shares + exp(log_penalty) * (1 - shares))
        return float(kept @ (2 - kept)) - df

    low, high = -20.0, 20.0
    if excess(low) <= 0 or excess(high) >= 0:
        return exp(low if excess(low) <= 0 else high)
    return exp(brentq(excess, low, high, xtol=1e-10))
