"""Columns that are more than linear effects: smooth ones, and ones that vary with time."""

from dataclasses import dataclass

import numpy as np

from dsurv._core.arrays import Floats, Indices, Matrix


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
    """In period t, column j is multiplied by profiles[layers[j] - 1, t], unless its layer is 0."""

    smooths: tuple[Smooth, ...] = ()
    layers: Indices | None = None
    profiles: Floats | None = None

    def loadings(self, n_periods: int) -> Floats:
        """(layers, periods): what each layer is multiplied by."""
        ones = np.ones((1, n_periods))
        return ones if self.profiles is None else np.vstack([ones, self.profiles])

    def by_layer(self, coef: Floats) -> Floats:
        """(..., p, layers): each coefficient in its own layer."""
        if self.layers is None or self.profiles is None:
            return coef[..., None]
        return coef[..., None] * np.eye(len(self.profiles) + 1)[self.layers]

    def offsets(self, X: Matrix, coef: Floats) -> Floats:
        """(rows, layers): times `loadings`, they give the covariates' part of the predictor."""
        return X @ self.by_layer(coef)

    def uncentre(self, baselines: Floats, coefs: Floats, centre: Floats) -> Floats:
        """Move baselines to X = 0 in the further layers; the core does so in the first."""
        if self.layers is None or self.profiles is None:
            return baselines
        varying = np.flatnonzero(self.layers)
        return (
            baselines
            - (coefs[..., varying] * centre[varying]) @ self.profiles[self.layers[varying] - 1]
        )


PLAIN = Effects()
