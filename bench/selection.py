"""The evidence for the defaults: selection and prediction over many designs."""

import tempfile
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import dsurv
from bench import table
from dsurv import HazardBoosting, HazardLasso, PSpline, simulate

SEED = 2027
REPLICATES = 300
PAPER = {"covariates": ["binary", "continuous"], "p": [20, 50, 100]}
WEAK = [0.3, -0.3, 0.3, 0.25, -0.25, 0.4]
DESIGNS: dict[str, dict[str, Any]] = {
    "weak": {"n": 300, "p": 50, "coef": WEAK},
    "weak, correlated": {"n": 300, "p": 50, "coef": WEAK, "correlation": 0.5},
    "weak, neighbours correlated": {
        "n": 300,
        "p": 100,
        "coef": [0.4, 0, 0, -0.3, 0, 0, 0.3, 0.3],
        "correlation": 0.7,
        "structure": "ar1",
    },
    "weak, correlated, small": {
        "n": 100,
        "p": 20,
        "coef": [0.5, 0.5, -0.5, 0.3, 0.3],
        "correlation": 0.5,
    },
    "strong, correlated": {"n": 200, "p": 50, "coef": [1, -1, 1, -1, 1], "correlation": 0.8},
    "strong and weak": {"n": 300, "p": 50, "coef": [1.5, -1, 0.5, 0.3, -0.3, 0.2]},
    "many small": {"n": 500, "p": 60, "coef": [0.15, -0.15] * 10},
    "factors": {
        "n": 300,
        "p": 15,
        "coef": [0.6, 1.2, -0.8, 0, 0, 0, 0.7, -0.7, 0.4],
        "covariates": "categorical",
        "n_levels": 4,
    },
    "rare events": {"n": 1000, "p": 50, "coef": [0.8, -0.6, 0.5], "baseline": -5.8},
    "p > n": {"n": 120, "p": 600, "coef": [1, -1, 0.8, -0.8, 0.6]},
    "no signal": {"n": 200, "p": 100, "coef": [0]},
}
METHODS = {
    "`HazardLasso()`": HazardLasso(),
    "BIC (the paper's)": HazardLasso(alpha="bic", baseline=PSpline(penalty=15)),
    "EBIC": HazardLasso(alpha="ebic"),
    "adaptive, EBIC": HazardLasso(alpha="ebic", penalty="adaptive"),
    "MCP, EBIC": HazardLasso(alpha="ebic", penalty="mcp"),
    "CV, no refit": HazardLasso(alpha="cv", cv=5, refit=False, n_alphas=30),
    "`HazardBoosting()`": HazardBoosting(),
    "boosting, deselected": HazardBoosting(deselect=0.03, refit=True),
    "boosting, probed": HazardBoosting(n_estimators="probe", deselect=0.03, refit=True),
}


def named_design(design: str, random_state: Any) -> simulate.Draw:
    return simulate.design(**DESIGNS[design], censoring=0.05, random_state=random_state)


def known_support(X: Any, y: Any, draw: simulate.Draw) -> HazardLasso:
    return HazardLasso(alpha=0, penalty_factor=np.where(draw.coef, 0, np.inf)).fit(X, y)


def stable(X: Any, y: Any, estimator: Any) -> np.ndarray:
    result = dsurv.stability_selection(estimator, X, y)
    return 1.0 * result.frequencies.index.isin(result.selected)


def debiased_intervals(X: Any, y: Any) -> dict[str, Any]:
    limits = HazardLasso().debiased_intervals(X, y)
    return {"coef": limits["estimate"], "lower": limits["lower"], "upper": limits["upper"]}


def effects_covered(trial: Any) -> float:
    (lower, upper), truth = trial.interval, trial.truth
    return np.mean(((lower <= truth) & (truth <= upper))[truth != 0]) if truth.any() else np.nan


def means(methods: dict[str, Any], measures: list[Any], replicates: int, names: list[str]) -> Any:
    """By design and method, where the paper's six scenarios are averaged into one design."""
    tables = {}
    for name, scenarios in (
        ("paper", PAPER),
        ("others", {"design": [own for own in names if own != "paper"]}),
    ):
        if name in names or (name == "others" and scenarios["design"]):
            generator = simulate.bere_design if name == "paper" else named_design
            study = dsurv.Study(
                generator=generator,
                scenarios=scenarios,
                methods=methods,
                measures=measures,
                seed=SEED,
            )
            with tempfile.TemporaryDirectory() as folder:
                results = study.run(folder, replicates)
                assert not results.counts()["failed"], results.failures()
                tables[name] = results.summary()
    if "paper" in tables:
        tables["paper"]["design"] = "paper"

    return pd.concat(tables.values()).pivot_table(
        "mean", ["design", "method"], "measure", sort=False
    )


def run(only: list[str] | None) -> None:
    names = [name for name in ["paper", *DESIGNS] if only is None or name in only]
    if "paper" in names:
        measures = ["mse_beta", "mse_gamma", "fp", "fn"]
        rows = means(METHODS | {"the true support": known_support}, measures, REPLICATES, ["paper"])
        table.header("method", *measures)
        for method, row in rows.loc["paper"].iterrows():
            table.row(method, *(f"{row[name]:.2f}" for name in measures))
    rows = means(
        METHODS,
        ["mse_beta", "fp", "fn", "c_index"],
        REPLICATES // 3,
        [n for n in names if n != "paper"] or ["weak"],
    )
    for cell in ("{mse_beta:.3f} ({fp:.1f}, {fn:.1f})", "{c_index:.3f}"):
        print()
        table.header("design", *METHODS)
        for design in rows.index.unique("design"):
            table.row(design, *(cell.format(**rows.loc[design, method]) for method in METHODS))


def run_uncertainty(only: list[str] | None) -> None:
    names = [
        name for name in ["paper", *DESIGNS] if name != "factors" and (only is None or name in only)
    ]
    methods = {
        "lasso": partial(stable, estimator=HazardLasso(n_alphas=40)),
        "boosting": partial(stable, estimator=HazardBoosting()),
        "intervals": debiased_intervals,
    }
    rows = means(
        methods,
        ["fp", "fn", "coverage", "width", {"effects": effects_covered}],
        REPLICATES // 6,
        names,
    )
    table.header(
        "design",
        "stable lasso: FP, FN",
        "stable boosting: FP, FN",
        "coverage",
        "of true effects",
        "width",
    )
    for design in names:
        counts = (
            f"{rows.loc[design, own].fp:.2f}, {rows.loc[design, own].fn:.1f}"
            for own in ("lasso", "boosting")
        )
        row = rows.loc[design, "intervals"]
        table.row(
            design,
            *counts,
            f"{row.coverage:.1%}",
            f"{row.effects:.1%}".replace("nan%", "-"),
            f"{row.width:.2f}",
        )
