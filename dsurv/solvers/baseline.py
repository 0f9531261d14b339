"""How the baseline hazard depends on time."""

from dataclasses import dataclass
from functools import lru_cache
from math import comb, exp
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import brentq

from dsurv._core.arrays import Floats, Indices
from dsurv._core.basis import Basis
from dsurv.data.checks import check_count, check_number
from dsurv.data.splines import b_splines

MAX_BASIS = 500

# The most that the smoothest penalised curve is held back, relative to the data's weight.
# A stiffer penalty fits the same polynomial, and only costs the factorisation its digits.
_STIFFEST = 1e5


@dataclass(frozen=True)
class PSpline:
    """A smooth baseline: B-splines on equally spaced knots, with a difference penalty.

    Parameters
    ----------
    n_basis : int, optional
        The number of B-splines: if not given, 10 for the lasso and 24 for boosting. Regression
        takes one for every two periods, but from 10 to 40.
    degree : int
        3 is cubic.
    order : int
        The order of the differences. A huge penalty leaves a polynomial of degree `order - 1`.
    penalty : float, optional
        The weight of the summed squared differences: against the log-likelihood,
        or against the residual sum of squares in boosting's time learner.
    df : float, optional
        Sets the penalty from the degrees of freedom tr(2S - S'S) instead. With neither,
        regression chooses it by REML, the lasso takes `penalty=15` and boosting `df=4`.
    """

    n_basis: int | None = None
    degree: int = 3
    order: int = 2
    penalty: float | None = None
    df: float | None = None

    def __post_init__(self) -> None:
        check_count("degree", self.degree, 0, 7)
        check_count("order", self.order, 1, 5)
        if self.n_basis is not None:
            check_count("n_basis", self.n_basis, self.degree + 1, MAX_BASIS)
        if self.penalty is not None:
            check_number("penalty", self.penalty)
        if self.df is not None:
            check_number("df", self.df, self.order)
            if self.penalty is not None:
                raise ValueError("PSpline takes penalty or df, not both: each sets the other.")


@dataclass(frozen=True)
class PerPeriod:
    """One intercept per period.

    Parameters
    ----------
    penalty : float
        A ridge on the intercepts, taken at the covariates' means. Without it, the lasso gives
        a period with no event hazard 0, and one that nobody survives hazard 1.
    """

    penalty: float = 0.0

    def __post_init__(self) -> None:
        check_number("penalty", self.penalty)


Baseline = PSpline | PerPeriod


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
    own_size: int
    order: int
    n_causes: int = 1
    prior: Contrasts | None = None
    unresolved: Floats | None = None  # by cause and period: the variance of what it cannot follow

    @property
    def size(self) -> int:
        return self.own_size * self.n_causes

    def dense(self) -> Floats:
        matrix = np.zeros((self.n_causes, len(self.first), self.size))
        np.put_along_axis(matrix, self._columns(), self.values, axis=2)
        return matrix.reshape(self.n_causes * len(self.first), self.size)

    def expand(self, coef: Floats) -> Floats:
        """The curve that each row of `coef` gives over the periods."""
        curves = np.einsum("...tk,tk->...t", coef[..., self._columns()], self.values)
        return curves.reshape(*coef.shape[:-1], -1)

    def _columns(self) -> Indices:
        own = self.first[:, None] + np.arange(self.values.shape[1])
        return own * self.n_causes + np.arange(self.n_causes)[:, None, None]

    def roughness(self) -> Floats:
        """D'D."""
        (columns, weights), matrix = self.contrasts(), np.zeros((self.size, self.size))
        pairs = columns[:, :, None], columns[:, None, :]
        np.add.at(matrix, pairs, weights[:, :, None] * weights[:, None, :])
        return matrix

    def contrasts(self) -> Contrasts:
        return self.prior or _differences(self.size, self.order, self.n_causes)

    def gram(self, weight: Floats) -> Floats:
        """One cause's B'WB, for a weight on each period."""
        matrix = np.zeros((self.own_size, self.own_size))
        columns = self.first[:, None] + np.arange(self.values.shape[1])
        products = weight[:, None, None] * self.values[:, :, None] * self.values[:, None, :]
        np.add.at(matrix, (columns[:, :, None], columns[:, None, :]), products)
        return matrix

    def bearable(self, strength: float, scale: float) -> float:
        """A strength for the penalty's Hessian, held to what data of weight `scale` can bear."""
        if self.prior is not None:
            return strength
        smoothest = (
            min(3 * self.order / self.own_size, 1.0) ** (2 * self.order) if self.order else 1.0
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


def check_baseline(baseline: object) -> Baseline | None:
    if not isinstance(baseline, Baseline | None):
        raise TypeError(f"baseline must be dsurv.PSpline() or dsurv.PerPeriod(), not {baseline!r}.")
    return baseline


def make_basis(baseline: Baseline, n_periods: int, default_size: int) -> TimeBasis:
    if isinstance(baseline, PerPeriod):
        return TimeBasis(np.arange(n_periods), np.ones((n_periods, 1)), n_periods, 0)
    if n_periods == 1:
        return TimeBasis(np.arange(1), np.ones((1, 1)), 1, baseline.order)
    size = baseline.n_basis or default_size
    first, values = _b_splines(n_periods, size, baseline.degree)
    # Copies, as a result keeps its basis, and writing to that must not reach the cache.
    return TimeBasis(first.copy(), values.copy(), size, min(baseline.order, n_periods, size))


@lru_cache(maxsize=32)
def _b_splines(n_periods: int, size: int, degree: int) -> tuple[Indices, Floats]:
    matrix = b_splines(np.linspace(0, 1, n_periods), size, degree)
    return matrix.indices[:: degree + 1].astype(np.intp), matrix.data.reshape(n_periods, -1)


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
