"""A simulation for the estimators of Boruvka, Takahara and Tu, on a design of our own."""

from pathlib import Path

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from dsurv._core.common.arrays import Floats
from dsurv.data.event_times import times_reached
from dsurv.models.aalen import AalenRidge
from dsurv.simulate import aalen_design
from dsurv.study.definition import Study
from dsurv.study.results import Results
from dsurv.study.trial import Trial
lazy from dsurv.plot.style import COLOURS, prepare

KEYS = ["n", "correlation", "method"]
METHODS: dict[str, float | str] = {"ols": 0, "lcurve": "lcurve", "gcv": "gcv", "cv": "cv"}
_LABELS = {"ols": "least squares", "lcurve": "L-curve", "gcv": "GCV", "cv": "cv"}
_TIMES = 1.5 * np.arange(1, 11) / 10
_ERRORS = [f"error_{j}_{time:.2f}" for time in _TIMES for j in range(5)]


def study(seed: int) -> Study:
    return Study(
        generator=aalen_design,
        scenarios={"n": [50, 100, 500, 2000], "correlation": [0, 0.5, 0.9]},
        methods={
            name: AalenRidge(alpha=alpha, random_state=None) for name, alpha in METHODS.items()
        },
        measures=[{"mse": _mse}, "seconds", {tuple(_ERRORS): _errors}],
        seed=seed,
    )


def _errors(trial: Trial) -> Floats:
    estimates = np.pad(trial.model.cumulative_coef_, [(1, 0), (0, 0)])
    reached = times_reached(trial.model.times_, _TIMES)
    return np.ravel(estimates[reached] - trial.draw.cumulative_coef(_TIMES))


def _mse(trial: Trial) -> float:
    return np.sum(_errors(trial) ** 2) / len(_TIMES)


def summary(results: Results) -> pd.DataFrame:
    """With `mse` split into its parts, which have no standard errors."""
    table = results.summary()
    errors = table[table["measure"].isin(_ERRORS)]
    parts = {
        "squared_bias": errors["mean"] ** 2,
        "variance": errors["sd"].fillna(0) ** 2 * (1 - 1 / errors["replicates"]),
    }
    rows = [
        errors.assign(mean=values / len(_TIMES))
        .groupby(KEYS, sort=False, as_index=False)
        .agg({"mean": "sum", "replicates": "min", "failures": "max"})
        .assign(measure=name)
        for name, values in parts.items()
    ]
    return pd.concat([table.drop(errors.index), *rows]).sort_values(KEYS[:2], kind="stable")


def report(summary: pd.DataFrame) -> str:
    titles = {"squared_bias": "Squared bias", "variance": "Variance", "mse": "Mean squared error"}
    parts = [
        f"{title}\n{_means(summary, measure).to_string(float_format='{:.3f}'.format)}"
        for measure, title in titles.items()
    ]
    parts.append(
        "Each is summed over the five cumulative coefficients, and averaged over times up to 1.5.\n"
        "The design is dsurv's own, not the paper's."
    )
    return "\n\n".join(parts)


def _means(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    means = summary[summary["measure"] == measure].pivot(
        index=KEYS[:2], columns="method", values="mean"
    )
    return means[list(METHODS)].rename(columns=_LABELS).rename_axis(columns=None)


def draw_figure(results: Results, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    means = _means(results.summary(), "mse")
    axes = figure.subplots(1, 3, sharey=True)
    for ax, (correlation, table) in zip(axes, means.groupby("correlation"), strict=True):
        sizes = table.index.get_level_values("n")
        for label, colour in zip(table, COLOURS, strict=False):
            prepare(ax).loglog(sizes, table[label], "o-", color=colour, label=label, markersize=4)
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.set_xticks([], minor=True)
        ax.set(xlabel="Subjects", title=f"Correlation {correlation:g}")
    axes[0].set_ylabel("Mean squared error")
    axes[0].legend(frameon=False)
    figure.savefig(path, dpi=150)
