"""How coefficients act: some are smooth, some vary with time, and each cause has its own."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Floats, Indices, Rows


@dataclass(frozen=True)
class Smooth:
    """Orthonormal columns whose standardised coefficients b are penalised by sum(shape * b^2).

    The weight on that is `penalty`, or whatever leaves them `df` degrees of freedom.
    """

    columns: Indices
    shape: Floats
    df: float | None
    penalty: float | None
    default_df: float  # for fits that do not choose the smoothness themselves


@dataclass(frozen=True)
class Effects:
    """In period t, column j is multiplied by profiles[layers[j] - 1, t], unless its layer is 0.

    With several causes, coefficients, layers and periods each run through one cause after another.
    """

    smooths: tuple[Smooth, ...] = ()
    layers: Indices | None = None
    profiles: Floats | None = None
    knots: Floats = field(default_factory=lambda: np.empty(0))  # between them, profiles are cubics
    n_causes: int = 1

    @property
    def depth(self) -> int:
        """The layers of one cause."""
        return 1 if self.profiles is None else len(self.profiles) + 1

    def for_causes(self, n_causes: int, p: int) -> Effects:
        if n_causes == 1:
            return self
        within = np.zeros(p, np.intp) if self.layers is None else self.layers
        smooths = tuple(
            replace(smooth, columns=smooth.columns + k * p)
            for k in range(n_causes)
            for smooth in self.smooths
        )
        layers = within + self.depth * np.arange(n_causes)[:, None]
        return replace(self, smooths=smooths, layers=layers.ravel(), n_causes=n_causes)

    def loadings(self, n_periods: int) -> Floats:
        """(layers, causes * periods): what each layer is multiplied by."""
        ones = np.ones((1, n_periods))
        one_cause = ones if self.profiles is None else np.vstack([ones, self.profiles])
        return one_cause if self.n_causes == 1 else np.kron(np.eye(self.n_causes), one_cause)

    def by_layer(self, coef: Floats) -> Floats:
        """(coefficients, layers): each coefficient in its own layer."""
        if self.layers is None:
            return coef[:, None]
        return coef[:, None] * np.eye(self.n_causes * self.depth)[self.layers]

    def by_column(self, coef: Floats) -> Floats:
        """(columns of X, layers)."""
        layered = self.by_layer(coef)
        shape = self.n_causes, len(coef) // self.n_causes, layered.shape[1]
        return layered if self.n_causes == 1 else layered.reshape(shape).sum(axis=0)

    def eta(self, X: Rows, coef: Floats) -> Floats:
        """(rows, layers): times `loadings`, they give the covariates' part of the predictor."""
        return np.asarray(X @ self.by_column(coef))

    def uncentre(self, baselines: Floats, coefs: Floats, centre: Floats) -> Floats:
        """Move baselines from the columns' means to X = 0."""
        loadings = self.loadings(baselines.shape[-1] // self.n_causes)
        return baselines - coefs @ self.by_layer(centre) @ loadings


PLAIN = Effects()


def by_cause(values: Floats, causes: NDArray[Any] | None) -> Floats:
    """Where the outcome names causes, split the last axis into a row for each."""
    if causes is None:
        return values
    return values.reshape(*values.shape[:-1], len(causes), values.shape[-1] // len(causes))
