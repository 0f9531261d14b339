"""How often Aalen's 95% intervals miss and its 5% tests reject a true hypothesis."""

from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import dsurv
from bench import table

REPLICATES = 1000
DEPENDENT_REPLICATES = 300
DESIGNS = [
    ("uniform", 50),
    ("uniform", 200),
    ("uniform", 1000),
    ("10% dummy", 200),
    ("lognormal", 200),
]
CLUSTERS = {
    "6 clusters of 50": [50] * 6,
    "10 clusters of 8 to 200": [8, 8, 10, 15, 20, 30, 40, 60, 100, 200],
}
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


def misses(model: dsurv.AalenRidge, term: str) -> list[float]:
    bands, tests = model.intervals().loc[term].dropna(), model.tests().loc[term]
    return [
        np.mean(bands["lower"] * bands["upper"] > 0),
        np.any(bands["band_lower"] * bands["band_upper"] > 0),
        *(tests[["p_value", "p_sup", "p_constant_sup", "p_constant_square"]] < 0.05),
    ]


def independent(covariate: str, n: int, variance: str, seed: int) -> list[float]:
    data = draw(covariate, n, seed)
    model = dsurv.AalenRidge(alpha=0, robust=variance == "robust", random_state=seed)
    return misses(model.fit(data.X, data.y), "x1")


def clustered(design: str, level: str, seed: int) -> list[float]:
    """The clusters' hazards differ, with an sd of 0.4 of their mean."""
    rng, sizes = np.random.default_rng(seed), CLUSTERS[design]
    site = np.repeat(np.arange(len(sizes)), sizes)
    is_treated = rng.permutation(len(sizes)) < len(sizes) / 2
    x = is_treated[site] if level == "cluster" else rng.random(len(site))
    time = rng.exponential(1 / rng.gamma(6.25, 0.16, len(sizes))[site])
    end = np.minimum(rng.exponential(3, len(site)), 1.5)
    y = dsurv.make_target(np.minimum(time, end), time < end)
    model = dsurv.AalenRidge(alpha=0, cluster="site", random_state=seed)
    return misses(model.fit(pd.DataFrame({"x": x, "site": site}), y), "x")


def weighted(design: str, seed: int) -> list[float]:
    """A case-cohort sample has all the cases among 4,000 subjects, and 4% of the others."""
    rng, is_case_cohort = np.random.default_rng(seed), design == "case-cohort"
    n = 4000 if is_case_cohort else 400
    x = rng.random(n) < 0.3
    time = rng.exponential(25 if is_case_cohort else 1, n)
    y = dsurv.make_target(np.minimum(time, 1.5), time < 1.5)
    weight = rng.lognormal(size=n)
    if is_case_cohort:
        weight = np.where(y["event"], 1, 25 * (rng.random(n) < 0.04))
    model = dsurv.AalenRidge(alpha=0, weight_type="sampling", random_state=seed)
    return misses(model.fit(x[:, None], y, weight), "x0")


def shares(replicate: Callable[..., list[float]], *design: object) -> list[str]:
    count = REPLICATES if replicate is independent else DEPENDENT_REPLICATES
    calls = (delayed(replicate)(*design, seed) for seed in range(count))
    return [f"{share:.1%}" for share in np.mean(Parallel(-1)(calls), axis=0)]


def run(only: list[str] | None) -> None:
    table.header("covariate", "n", "variance", *MEASURES)
    for (covariate, n), variance in product(DESIGNS, VARIANCES):
        table.row(covariate, f"{n:,}", variance, *shares(independent, covariate, n, variance))
    table.header("design", "covariate", *MEASURES)
    for design, level in product(CLUSTERS, ["cluster", "subject"]):
        table.row(design, f"by {level}", *shares(clustered, design, level))
    for design in ("case-cohort", "lognormal weights"):
        table.row(design, "30% dummy", *shares(weighted, design))
