"""How often Aalen's 95% intervals miss and its 5% tests reject a true hypothesis."""

from itertools import product

import numpy as np
from joblib import Parallel, delayed

import dsurv
from bench import table

REPLICATES = 1000
DESIGNS = [
    ("uniform", 50),
    ("uniform", 200),
    ("uniform", 1000),
    ("10% dummy", 200),
    ("lognormal", 200),
]
VARIANCES = ["model", "robust"]
MEASURES = ["interval", "band", "`p_value`", "`p_sup`", "`p_constant_sup`", "`p_constant_square`"]


def draw(covariate: str, n: int, seed: int) -> dsurv.simulate.AdditiveDraw:
    """Two covariates: a uniform one with a constant effect, then one of this kind with none."""
    rng = np.random.default_rng(seed)
    kinds = {
        "uniform": rng.random(n),
        "10% dummy": np.arange(n) < n / 10,
        "lognormal": rng.lognormal(size=n),
    }
    X = np.column_stack([rng.random(n), kinds[covariate]])
    return dsurv.simulate.additive_hazard(X, [1, 0], 0.5, censoring=0.5, random_state=rng)


def misses(covariate: str, n: int, variance: str, seed: int) -> list[float]:
    data = draw(covariate, n, seed)
    model = dsurv.AalenRidge(robust=variance == "robust", random_state=seed).fit(data.X, data.y)
    bands, tests = model.intervals().loc["x1"].dropna(), model.tests().loc["x1"]
    return [
        np.mean(bands["lower"] * bands["upper"] > 0),
        np.any(bands["band_lower"] * bands["band_upper"] > 0),
        *(tests[["p_value", "p_sup", "p_constant_sup", "p_constant_square"]] < 0.05),
    ]


def run(only: list[str] | None) -> None:
    table.header("covariate", "n", "variance", *MEASURES)
    for (covariate, n), variance in product(DESIGNS, VARIANCES):
        calls = (delayed(misses)(covariate, n, variance, seed) for seed in range(REPLICATES))
        shares = np.mean(Parallel(-1)(calls), axis=0)
        table.row(covariate, f"{n:,}", variance, *(f"{share:.1%}" for share in shares))
