"""The simulation study of Bere et al., "Regularisation in discrete survival models"."""

from math import log
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from dsurv.models.boosting import HazardBoosting
from dsurv.models.lasso import HazardLasso
from dsurv.simulate import bere_design
from dsurv.spec.baselines import PSpline
from dsurv.study.definition import Study
from dsurv.study.replicate import After
from dsurv.study.results import Results
lazy from dsurv import plot

MEASURES = ["mse_beta", "mse_gamma", "fp", "fn", "seconds"]
METHODS = {
    "lasso": "lasso",
    "lasso_no_refit": "lasso, no refit",
    "boosting": "boosting",
    "boosting_half": "boosting, half scale",
}
_KINDS = ["binary", "continuous"]
_DRAWN = [f"estimate_{j}" for j in range(6)]  # the five effects, and a zero
SCENARIOS = {"covariates": _KINDS, "p": [20, 50, 100]}

# Tables 1 to 4 of the paper, for p = 20, 50 and 100.
_PRINTED = {
    ("binary", "lasso", "mse_beta"): ["10.49 (22.97)", "14.47 (22.56)", "13.58 (9.73)"],
    ("binary", "lasso", "mse_gamma"): ["14.54 (21.38)", "22.91 (35.06)", "37.04 (35.13)"],
    ("binary", "lasso", "fn"): ["0.00", "0.04", "0.10"],
    ("binary", "lasso", "fp"): ["0.33", "0.66", "2.80"],
    ("binary", "boosting", "mse_beta"): ["44.02 (4.89)", "51.24 (6.18)", "56.33 (6.26)"],
    ("binary", "boosting", "mse_gamma"): ["46.71 (6.26)", "51.86 (3.98)", "53.32 (3.59)"],
    ("binary", "boosting", "fn"): ["0.00", "0.00", "0.00"],
    ("binary", "boosting", "fp"): ["10.38", "20.08", "26.71"],
    ("continuous", "lasso", "mse_beta"): ["6.38 (7.06)", "13.45 (21.27)", "13.45 (21.27)"],
    ("continuous", "lasso", "mse_gamma"): ["18.04 (27.98)", "30.99 (57.45)", "30.99 (57.45)"],
    ("continuous", "lasso", "fn"): ["0.03", "0.11", "0.11"],
    ("continuous", "lasso", "fp"): ["0.32", "0.84", "0.84"],
    ("continuous", "boosting", "mse_beta"): ["43.02 (29.86)", "33.75 (28.04)", "37.93 (37.75)"],
    ("continuous", "boosting", "mse_gamma"): [
        "379.53 (107.70)",
        "416.33 (63.60)",
        "430.96 (49.57)",
    ],
    ("continuous", "boosting", "fn"): ["0.00", "0.00", "0.01"],
    ("continuous", "boosting", "fp"): ["9.53", "18.83", "27.28"],
}


def study(seed: int) -> Study:
    smooth = PSpline(penalty=15)
    methods = {
        "lasso": HazardLasso(alpha="bic", baseline=smooth),
        "lasso_no_refit": HazardLasso(alpha="bic", baseline=smooth, refit=False),
        "boosting": HazardBoosting(  # gamboost's defaults
            baseline=PSpline(n_basis=24, df=4), learning_rate=0.4 / log(2), cv=25, random_state=None
        ),
        "boosting_half": After("boosting", _halved),
    }
    return Study(
        generator=bere_design,
        scenarios=SCENARIOS,
        methods=methods,
        measures=MEASURES + _DRAWN,
        seed=seed,
    )


def _halved(model: HazardBoosting) -> dict[str, Any]:
    """As mboost reports it."""
    return {"coef": model.coef_ / 2, "baseline": model.baseline_ / 2}


def summary(results: Results) -> pd.DataFrame:
    table = results.summary()
    return table[table["measure"].isin(MEASURES)]


def report(summary: pd.DataFrame) -> str:
    errors, counts = {"mse_beta": "MSE beta", "mse_gamma": "MSE gamma"}, {"fn": "FN", "fp": "FP"}
    parts: list[str] = []
    for kind in _KINDS:
        for measures, title in ((errors, "mean (sd) of squared errors"), (counts, "selection")):
            heading = f"Table {len(parts) + 1}. {kind.capitalize()} covariates: {title}"
            parts.append(f"{heading}\n{_table(summary, kind, measures)}")
    parts.append(
        "The paper omits its number of periods; 10 is assumed. Its lasso figures for continuous\n"
        "covariates are the same at p = 100 as at p = 50, probably a misprint."
    )
    return "\n\n".join(parts)


def _table(summary: pd.DataFrame, kind: str, measures: dict[str, str]) -> str:
    figures = summary[summary["covariates"] == kind].set_index(["p", "method", "measure"])
    rows = []
    for position, p in enumerate(figures.index.unique("p")):
        for method, label in METHODS.items():
            row = [p, label]
            for measure in measures:
                mean, sd = figures.loc[(p, method, measure), ["mean", "sd"]]
                spread = f" ({sd:.2f})" if measure.startswith("mse") and sd == sd else ""
                printed = _PRINTED.get((kind, method, measure))
                row += [f"{mean:.2f}{spread}", printed[position] if printed else "-"]
            rows.append(row)
    header = ["p", "method", *(name for label in measures.values() for name in (label, "paper"))]
    return pd.DataFrame(rows, columns=header).to_string(index=False, col_space=7)


def draw_figure(results: Results, path: Path) -> None:
    shown = results.replicates(_DRAWN).query("covariates == 'binary' and p == 50").dropna()
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    ax = plot.estimates(
        {label: shown.loc[shown["method"] == method, _DRAWN] for method, label in METHODS.items()},
        bere_design().coef[: len(_DRAWN)],
        [f"\N{GREEK SMALL LETTER BETA}{chr(0x2080 + j)}" for j in range(1, len(_DRAWN) + 1)],
        figure.subplots(),
    )
    ax.set_xlabel("Coefficient, with binary covariates, n = 100 and p = 50")
    figure.savefig(path, dpi=150)
