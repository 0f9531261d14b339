"""How often Aalen's 95% intervals miss and its 5% tests reject, on `simulate.aalen_design`."""

from itertools import product

import numpy as np
from joblib import Parallel, delayed

import dsurv
from bench import table

REPLICATES = 1000
VARIANCES = ["model", "robust"]
MEASURES = ["interval", "band", "`p_value`", "`p_sup`", "constant, sup", "constant, square"]


def misses(n: int, variance: str, seed: int) -> list[float]:
    draw = dsurv.simulate.aalen_design(n, 0.5, random_state=seed)
    model = dsurv.AalenRidge(robust=variance == "robust", random_state=seed).fit(draw.X, draw.y)
    bands, tests = model.intervals(), model.tests()
    truth = draw.cumulative_coef(bands.loc["x0"].index).T.ravel()
    outside = (truth < bands["band_lower"]) | (truth > bands["band_upper"])
    return [
        np.mean((truth < bands["lower"]) | (truth > bands["upper"])),
        outside.groupby("term").any().mean(),
        *(tests.loc["x3", ["p_value", "p_sup"]] < 0.05),  # the column with no effect
        *(tests[["p_constant_sup", "p_constant_square"]] < 0.05).mean(),
    ]


def run(only: list[str] | None) -> None:
    table.header("n", "variance", *MEASURES)
    for n, variance in product([50, 200, 1000], VARIANCES):
        shares = Parallel(-1)(delayed(misses)(n, variance, seed) for seed in range(REPLICATES))
        table.row(f"{n:,}", variance, *(f"{share:.1%}" for share in np.mean(shares, axis=0)))
