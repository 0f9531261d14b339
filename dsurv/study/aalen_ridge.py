"""A simulation for the estimators of Boruvka, Takahara and Tu, on a design of our own."""

from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsurv.data.event_times import times_reached
from dsurv.simulate import aalen_design
from dsurv.solvers.aalen.path import aalen_path
from dsurv.study.replicates import Row, run_replicates, summarize

FIGURE = "figure1.png"
KEYS = ["n", "correlation", "method"]
METHODS: dict[str, float | str] = {"ols": 0, "lcurve": "lcurve", "gcv": "gcv", "cv": "cv"}
_LABELS = {"ols": "least squares", "lcurve": "L-curve", "gcv": "GCV", "cv": "cv"}
_TIMES = 1.5 * np.arange(1, 11) / 10
_ERRORS = [f"error_{j}_{time:.2f}" for time in _TIMES for j in range(5)]


class Scenario(NamedTuple):
    n: int
    correlation: float


SCENARIOS = [Scenario(n, rho) for n in (50, 100, 500, 2000) for rho in (0.0, 0.5, 0.9)]


def replicate(scenario: Scenario, number: int, seed: int) -> list[Row]:
    entropy = [seed, scenario.n, round(100 * scenario.correlation), number]
    data_seed, fold_seed = np.random.SeedSequence(entropy).spawn(2)
    draw = aalen_design(*scenario, random_state=data_seed)
    rows = []
    for method, alpha in METHODS.items():
        start = perf_counter()
        path = aalen_path(draw.X, draw.y, alpha=alpha, random_state=fold_seed)
        seconds = perf_counter() - start
        estimates = np.pad(path.cumulative_coefs, [(1, 0), (0, 0)])
        errors = estimates[times_reached(path.times, _TIMES)] - draw.cumulative_coef(_TIMES)
        rows.append(
            {**scenario._asdict(), "method": method, "replicate": number, "seconds": seconds}
            | {"mse": np.sum(errors**2) / len(_TIMES)}
            | dict(zip(_ERRORS, errors.ravel(), strict=True))
        )
    return rows


def run(replicates: int, seed: int, jobs: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    results = run_replicates(replicate, SCENARIOS, replicates, seed, jobs)
    # Each replicate's share of the variance, and the rest of its error, which averages to bias.
    deviations = results[_ERRORS] - results.groupby(KEYS)[_ERRORS].transform("mean")
    variance = (deviations**2).sum(axis=1) / len(_TIMES)
    shares = results.assign(variance=variance, squared_bias=results["mse"] - variance)
    return results, summarize(shares, KEYS, ["squared_bias", "variance", "mse", "seconds"])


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


def draw_figure(results: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    from dsurv.plot.style import COLOURS, prepare

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    means = _means(summarize(results, KEYS, ["mse"]), "mse")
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
