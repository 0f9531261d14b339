"""The discrete-time problems, and the expanded tables that the peers need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import dsurv
from dsurv.simulate import Draw, bere_design, design, discrete_hazard
from dsurv.solvers.likelihood.time_basis import make_basis

SEED = 2021
EFFECTS = np.tile([0.4, -0.4], 5)
SHAPES = {  # n, p, periods
    "paper20": (100, 20, 10),
    "paper100": (100, 100, 10),
    "cohort": (5_000, 200, 30),
    "wide": (500, 5_000, 20),
    "tall": (100_000, 50, 60),
}
SUBJECTS = {"5k": 5_000, "50k": 50_000}  # for frailty and competing risks


def draw(name: str) -> Draw:
    n, p, q = SHAPES[name]
    if name.startswith("paper"):
        return bere_design(n, p, covariates="continuous", random_state=SEED)
    return cohort(n, p, q)


def normal(rng: np.random.Generator, *shape: int, correlation: float = 0.3) -> np.ndarray:
    X = np.sqrt(1 - correlation) * rng.normal(size=shape)
    X += np.sqrt(correlation) * rng.normal(size=(*shape[:-1], 1))
    return X


def cohort(
    n: int, p: int, q: int, columns: Callable[..., Any] = normal, rarity: float = 1.0
) -> Draw:
    """Ten effects among `columns(rng, n, p)`. The baseline's odds are divided by `rarity`."""
    rng = np.random.default_rng(SEED)
    X, baseline = columns(rng, n, p), baseline_of(q) - np.log(rarity)
    if X.ndim == 3:
        return outcomes(X, np.pad(EFFECTS, (0, p - 10)), baseline, rng)
    effective = X[:, :10].toarray() if sparse.issparse(X) else X[:, :10]
    return replace(outcomes(effective, EFFECTS, baseline, rng), X=X)


def outcomes(X: Any, coef: Any, baseline: np.ndarray, rng: np.random.Generator) -> Draw:
    return discrete_hazard(X, coef, baseline, censoring=0.5 / len(baseline), random_state=rng)


class Known(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    eta: np.ndarray  # the true log-odds, by subject and period


def curved(n: int, q: int = 20) -> Known:
    """Three covariates, whose effects are a wave, a parabola and a line."""
    rng = np.random.default_rng(SEED)
    X = rng.uniform(-2, 2, (n, 3))
    effect = np.sin(2 * X[:, :1]) + 0.4 * (X[:, 1:2] ** 2 - 1) + 0.3 * X[:, 2:]
    return Known(X, outcomes(effect, [1], baseline_of(q), rng).y, effect + baseline_of(q))


def varying(n: int, q: int = 20) -> Known:
    """Three covariates, whose effects swing, fade and stay."""
    rng, t = np.random.default_rng(SEED), np.linspace(0, 1, q)
    X, coef = normal(rng, n, 3), np.column_stack([0.6 * np.sin(5 * t), 1 - t, np.full(q, -0.4)])
    return Known(X, outcomes(X, coef, baseline_of(q), rng).y, X @ coef.T + baseline_of(q))


def baseline_of(q: int) -> np.ndarray:
    return np.log(1.2 / q) + 0.5 * np.sin(6 * np.arange(1, q + 1) / q)


def _narrow(name: str, coef: np.ndarray, baseline: np.ndarray, **options: Any) -> Draw:
    options |= {"correlation": 0.3, "censoring": 0.5 / baseline.shape[-1], "random_state": SEED}
    return design(SUBJECTS[name], coef, baseline=baseline, **options)


def draw_clustered(name: str) -> Draw:
    """10 covariates, 20 periods, and clusters of 5."""
    return _narrow(name, EFFECTS, baseline_of(20), frailty_sd=0.8, cluster_size=5)


def draw_competing(name: str) -> Draw:
    """10 covariates, 20 periods, and 3 causes with four effects each."""
    coef = np.array([np.roll([0.4, -0.4] * 2 + [0] * 6, 3 * cause) for cause in range(3)])
    return _narrow(name, coef, baseline_of(20) + np.log([[0.45], [0.3], [0.25]]))


def n_basis(name: str) -> int:
    return 5 if name.startswith("paper") else 8


@dataclass
class Table:
    """A row per cell: the splines but the first (peers add an intercept), then standardised X."""

    X: Any
    y: np.ndarray
    design: Any
    event: np.ndarray
    row: np.ndarray  # of X
    period: np.ndarray
    splines: np.ndarray  # a row per period
    roots: np.ndarray  # by group: they turn coefficients in X's units into the design's

    @property
    def n_splines(self) -> int:
        return self.splines.shape[1]

    @property
    def sd(self) -> np.ndarray:
        """By which X was divided, where each column is a group."""
        return self.roots[:, 0, 0]

    def arrays(self) -> dict[str, Any]:
        cells = {"design": self.design, "outcome": self.event, "period": self.period}
        return spells(self.X, self.y) | cells | {"row": self.row, "splines": self.splines}


def spells(X: Any, y: np.ndarray) -> dict[str, Any]:
    return {"X": X} | {name: y[name] for name in y.dtype.names or ()}


def expand(X: Any, y: np.ndarray, n_basis: int = 8, group_size: int = 1) -> Table:
    time = y["time"].astype(int)
    length = time - y["entry"].astype(int) if "entry" in (y.dtype.names or ()) else time
    row = np.repeat(np.arange(len(time)), length)
    period = np.arange(len(row)) + (time - np.cumsum(length))[row]
    splines = make_basis(dsurv.PSpline(), time.max(), n_basis).dense()[:, 1:]
    # Orthonormal over cells: the same problem, but the peers' descent solves it sooner.
    splines = _orthonormal(splines, np.bincount(period) / len(row), n_basis - 1)[0]
    share = length / len(row)
    if sparse.issparse(X):  # centring would fill it, and the intercept does that job
        sd = np.sqrt(share @ X.power(2) - (share @ X) ** 2)
        scaled, roots = sparse.csr_array(X / sd), sd[:, None, None]
        design = sparse.hstack([sparse.csr_array(splines[period]), scaled[row]], "csc")
    else:
        scaled, roots = _orthonormal(X, share, group_size)
        design = np.hstack([splines[period], scaled[row]])
    event = y["event"][row] & (period + 1 == time[row])
    return Table(X, y, design, event, row, period, splines, roots)


def _orthonormal(X: np.ndarray, share: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """X centred, each `size` columns made orthonormal under `share`, and the groups' roots."""
    groups = (X - share @ X).reshape(len(X), -1, size).transpose(1, 2, 0)
    roots = np.linalg.cholesky((groups * share) @ groups.transpose(0, 2, 1))
    return (np.linalg.inv(roots) @ groups).reshape(-1, len(X)).T, roots
