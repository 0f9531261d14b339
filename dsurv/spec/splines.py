"""B-splines on equally spaced knots, and a P-spline's penalised part."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.interpolate import BSpline

from dsurv._core.common.arrays import Floats

_DEGREE = 3


def b_splines(shares: Floats, size: int, degree: int) -> Any:
    """A sparse row for each of `shares`, from 0 at the first inner knot to 1 at the last."""
    return BSpline.design_matrix(shares * (size - degree), np.arange(-degree, size + 1.0), degree)


@dataclass(frozen=True)
class PenalisedSpline:
    """A cubic P-spline with a second-order penalty, less its straight line.

    The functions are Demmler and Reinsch's (1975): orthonormal over the data, smoothest first, and
    with the penalty sum(shape * coefficient^2). They go on as straight lines outside the data.
    """

    low: float
    width: float
    coefs: Floats  # (B-splines, functions)
    shape: Floats

    @classmethod
    def fit(cls, x: Floats, weight: Floats, size: int) -> Self:
        low, width = float(x.min()), float(np.ptp(x)) or 1.0
        basis = b_splines((x - low) / width, size, _DEGREE)
        gram = (basis.T @ basis.multiply((weight / weight.sum())[:, None])).toarray()
        line = np.vander(np.arange(size), 2)
        # In these terms the penalty is a sum of squares, and stays so as lines are removed.
        coefs = np.linalg.pinv(np.diff(np.eye(size), 2, axis=0))
        coefs -= line @ np.linalg.lstsq(line.T @ gram @ line, line.T @ gram @ coefs, rcond=None)[0]
        variances, vectors = np.linalg.eigh(coefs.T @ gram @ coefs)
        kept = np.flatnonzero(variances > 1e-10 * max(variances[-1], 1.0))[::-1]
        coefs = coefs @ vectors[:, kept] / np.sqrt(variances[kept])
        return cls(low, width, coefs * np.where(coefs[-1] < 0, -1, 1), 1 / variances[kept])

    @property
    def knots(self) -> Floats:
        return self.low + self.width * np.linspace(0, 1, len(self.coefs) - _DEGREE + 1)[1:-1]

    def __call__(self, x: Floats) -> Floats:
        if not len(x):
            return np.empty((0, len(self.shape)))
        size, shares = len(self.coefs), (x - self.low) / self.width
        inside = np.clip(shares, 0, 1)
        values = b_splines(inside, size, _DEGREE) @ self.coefs
        outside = np.flatnonzero(shares != inside)
        slopes = (self.coefs[[2, -1]] - self.coefs[[0, -3]]) * (size - _DEGREE) / 2
        values[outside] += (shares - inside)[outside, None] * slopes[
            inside[outside].astype(np.intp)
        ]
        return values
