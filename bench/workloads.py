"""The discrete-time problems, and the expanded tables that the peers need."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

import dsurv
from dsurv.simulate import Draw, bere_design, design, discrete_hazard
from dsurv.solvers.baseline import make_basis

SEED = 2021
SHAPES = {  # n, p, periods
    "paper20": (100, 20, 10),
    "paper100": (100, 100, 10),
    "cohort": (5_000, 200, 30),
    "wide": (500, 5_000, 20),
    "tall": (100_000, 50, 60),
}
SUBJECTS = {"5k": 5_000, "50k": 50_000}  # for frailty and competing risks


def names(only: list[str] | None, among: Iterable[str] = SHAPES) -> list[str]:
    return [name for name in among if only is None or name in only]


def draw(name: str) -> Draw:
    n, p, q = SHAPES[name]
    if name.startswith("paper"):
        return bere_design(n, p, covariates="continuous", random_state=SEED)
    rng = np.random.default_rng(SEED)
    X = np.sqrt(0.7) * rng.normal(size=(n, p)) + np.sqrt(0.3) * rng.normal(size=(n, 1))
    coef = np.append(np.tile([0.4, -0.4], 5), np.zeros(p - 10))
    return discrete_hazard(X, coef, _baseline(q), censoring=0.5 / q, random_state=rng)


def _baseline(q: int) -> np.ndarray:
    return np.log(1.2 / q) + 0.5 * np.sin(6 * np.arange(1, q + 1) / q)


def _narrow(name: str, coef: np.ndarray, baseline: np.ndarray, **options: Any) -> Draw:
    options |= {"correlation": 0.3, "censoring": 0.5 / baseline.shape[-1], "random_state": SEED}
    return design(SUBJECTS[name], coef, baseline=baseline, **options)


def draw_clustered(name: str) -> Draw:
    """10 covariates, 20 periods, and clusters of 5."""
    return _narrow(name, np.tile([0.4, -0.4], 5), _baseline(20), frailty_sd=0.8, cluster_size=5)


def draw_competing(name: str) -> Draw:
    """10 covariates, 20 periods, and 3 causes with four effects each."""
    coef = np.array([np.roll([0.4, -0.4] * 2 + [0] * 6, 3 * cause) for cause in range(3)])
    return _narrow(name, coef, _baseline(20) + np.log([[0.45], [0.3], [0.25]]))


def n_basis(name: str) -> int:
    return 5 if name.startswith("paper") else 8


@dataclass
class Table:
    """A row per cell: the splines but the first (peers add an intercept), then standardised X."""

    design: np.ndarray
    event: np.ndarray
    subject: np.ndarray
    period: np.ndarray
    n_splines: int
    sd: np.ndarray  # by which X was divided


def expand(name: str, data: Draw) -> Table:
    time = data.y["time"].astype(int)
    subject = np.repeat(np.arange(len(time)), time)
    period = np.arange(len(subject)) - np.repeat(np.cumsum(time) - time, time)
    mean = np.average(data.X, axis=0, weights=time)
    sd = np.sqrt(np.average((data.X - mean) ** 2, axis=0, weights=time))
    splines = make_basis(dsurv.PSpline(), time.max(), n_basis(name)).dense()[:, 1:]
    # Orthonormal over cells: the same problem, but the peers' descent solves it sooner.
    share = np.bincount(period) / len(period)
    splines -= share @ splines
    splines = splines @ np.linalg.inv(np.linalg.qr(splines * np.sqrt(share)[:, None])[1])
    design = np.hstack([splines[period], ((data.X - mean) / sd)[subject]])
    event = data.y["event"][subject] & (period + 1 == time[subject])
    return Table(design, event, subject, period, splines.shape[1], sd)


def arrays(data: Draw, table: Table) -> dict[str, np.ndarray]:
    spells = {"X": data.X, "time": data.y["time"], "event": data.y["event"]}
    return spells | {"design": table.design, "outcome": table.event, "subject": table.subject}
