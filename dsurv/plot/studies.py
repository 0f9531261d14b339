"""Plots of a simulation study's results."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dsurv.data.checks import check_choice, listed
from dsurv.plot.style import COLOURS, GREY, legend_above, literal, pen, prepare

MAX_BOXES = 300
_MOST_VALUES = 8  # of a key, in a nested-loop plot's labels


def boxes(
    results: Any, measure: str, *, where: Mapping[str, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Box plots of a measure over the replicates, by scenario and method.

    `where` keeps only the scenarios with these values, as in {"n": 100}.
    """
    table = results.matching(results.replicates([measure]), where)
    shown = [key for key in results.keys if key not in (where or {})]
    scenarios = table.drop_duplicates("scenario")
    if len(scenarios) * len(results.methods) > MAX_BOXES:
        raise ValueError(f"There would be more than {MAX_BOXES} boxes. Narrow them with where.")
    values = {
        _with_failures(method, (rows["error"] != "").sum()): [
            rows.loc[rows["scenario"] == name, measure].dropna() for name in scenarios["scenario"]
        ]
        for method, rows in table.groupby("method", sort=False)
    }
    labels = ["\n".join(str(row[key]) for key in shown) for row in scenarios.to_dict("records")]
    ax = _boxes(values, labels, None, ax)
    ax.set(xlabel=literal(", ".join(shown)), ylabel=literal(measure))
    return ax


def by_scenario(
    results: Any,
    measure: str,
    x: str,
    *,
    where: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each method's mean against the scenarios' key `x`, with 95% Monte Carlo intervals.

    `where` must fix any other key that varies.
    """
    check_choice("measure", measure, results.measures)
    check_choice("x", x, results.keys)
    table = results.matching(results.summary(), where)
    table = table[table["measure"] == measure]
    if loose := [key for key in results.keys if key != x and table[key].nunique(dropna=False) > 1]:
        raise ValueError(
            f"The scenarios also vary in {listed(loose)}. Choose one value with where."
        )
    is_number = table[x].dtype.kind in "iuf" and table[x].notna().all()
    ax, handles, labels = prepare(ax), [], []
    for number, (method, rows) in enumerate(table.groupby("method", sort=False)):
        rows = rows.sort_values(x) if is_number else rows
        places = rows[x] if is_number else [literal(value) for value in rows[x]]
        style: dict[str, Any] = dict(pen(number), marker="o", markersize=4, capsize=2)
        handles.append(ax.errorbar(places, rows["mean"], 1.96 * rows["mcse"], **style))
        labels.append(_with_failures(method, rows["failures"].sum()))
    if is_number and table[x].nunique() <= 8:
        ax.set_xticks(table[x].unique())
    ax.set(xlabel=literal(x), ylabel=literal(f"Mean {measure}"))
    legend_above(ax, handles, labels)
    return ax


def nested_loop(
    results: Any, measure: str, *, where: Mapping[str, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Each method's mean over many scenarios, in nested order (Rücker and Schwarzer 2014).

    The steps below the curves show each key's values; the first key changes slowest.
    """
    check_choice("measure", measure, results.measures)
    table = results.matching(results.summary(), where)
    table = table[table["measure"] == measure]
    keys = [key for key in results.keys if table[key].nunique(dropna=False) > 1]
    if not keys:
        raise ValueError("There is only one scenario to show. Use boxes for it.")
    levels = [table[key].factorize(table[key].dtype.kind in "iuf", False) for key in keys]
    steps, places = np.unique([codes for codes, _ in levels], axis=1, return_inverse=True)
    ax, handles, labels, edges = prepare(ax), [], [], np.arange(steps.shape[1] + 1)
    for number, (method, rows) in enumerate(
        table.assign(_place=places).groupby("method", sort=False)
    ):
        means = np.full(steps.shape[1], np.nan)
        means[rows["_place"]] = rows["mean"].where(np.isfinite(rows["mean"]))
        handles += ax.step(edges, np.append(means, means[-1]), where="post", **pen(number))
        labels.append(_with_failures(method, rows["failures"].sum()))
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    band = 0.13 * (high - low)
    for depth, (key, codes, (_, values)) in enumerate(zip(keys, steps, levels, strict=True), 1):
        heights = low - band * (depth - 0.4 * codes / codes.max())
        ax.step(edges, np.append(heights, heights[-1]), where="post", color=GREY, linewidth=0.9)
        shown = ", ".join(map(str, values[:_MOST_VALUES])) + ", ..." * (len(values) > _MOST_VALUES)
        ax.text(0.05, low - band * (depth - 0.5), literal(f"{key}: {shown}"), fontsize=8)
    ax.set(xticks=[], xlim=edges[[0, -1]], ylim=(low - band * (len(keys) + 0.2), high))
    ax.set(xlabel=f"{steps.shape[1]:,} scenarios", ylabel=literal(f"Mean {measure}"))
    legend_above(ax, handles, labels)
    return ax


def zipper(
    results: Any,
    method: str,
    coefficient: int = 0,
    *,
    where: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The zip plot of Morris, White and Crowther (2019): one method's intervals in one scenario.

    They are drawn around the truth, and ranked by how far they are from covering it. If coverage
    is right, those that miss begin at the 95th centile.
    """
    check_choice("method", method, results.methods)
    fits = results.matching(results.estimates(coefficient), where)
    if fits["scenario"].nunique() > 1:
        loose = [key for key in results.keys if fits[key].nunique(dropna=False) > 1]
        raise ValueError(f"The scenarios vary in {listed(loose)}. Choose one with where.")
    fits = fits[fits["method"] == method]
    n_failed, fits = (fits["error"] != "").sum(), fits.dropna(subset=["bias", "lower", "upper"])
    if fits.empty:
        raise ValueError(f"The method {method!r} gave no interval in this scenario.")
    error, truth = fits["bias"].to_numpy(), (fits["estimate"] - fits["bias"]).to_numpy()
    lower, upper = fits["lower"].to_numpy() - truth, fits["upper"].to_numpy() - truth
    reach = np.where(error > 0, error - lower, upper - error)
    order = np.argsort(np.abs(error) / np.maximum(reach, 1e-300), kind="stable")
    lower, upper, centiles = lower[order], upper[order], np.arange(1, len(order) + 1) / len(order)
    covers, ax = (lower <= 0) & (upper >= 0), prepare(ax)
    handles = [
        ax.hlines(100 * centiles[own], lower[own], upper[own], color=colour, linewidth=0.8)
        for own, colour in zip((covers, ~covers), COLOURS, strict=False)
    ]
    ax.axvline(0, color="black", linewidth=0.9)
    ax.axhline(95, color=GREY, linestyle="dashed", linewidth=0.9)
    ax.set(ylim=(0, 100), ylabel="Centile of the distance from the truth")
    ax.set_xlabel(literal(f"95% intervals less the truth: {_with_failures(method, n_failed)}"))
    legend_above(ax, handles, [f"cover ({covers.mean():.1%})", "miss"])
    return ax


def power(found: Any, *, ax: Axes | None = None) -> Axes:
    """The result of `sample_size`: the simulated powers, the fitted curve, and the size found."""
    ax, curve = prepare(ax), found.curve.dropna(subset="fitted")
    points: dict[str, Any] = {"fmt": "o", "markersize": 4, "capsize": 2, "color": COLOURS[0]}
    handles = [
        ax.errorbar(curve["n"], curve["power"], 1.96 * curve["mcse"], **points),
        *ax.plot(curve["n"], curve["fitted"], color=COLOURS[0], linewidth=1),
        ax.axvspan(found.lower, min(found.upper, curve["n"].max()), color=COLOURS[1], alpha=0.25),
    ]
    ax.axvline(found.n, color=COLOURS[1], linewidth=1)
    ax.axhline(found.power, color=GREY, linestyle="dashed", linewidth=0.9)
    ax.set(xlabel="Subjects", ylabel="Power", ylim=(0, 1))
    legend_above(ax, handles, ["simulated", "fitted", f"n = {found.n:,}"])
    return ax


def _with_failures(method: Any, count: int) -> str:
    return f"{method} ({count:,} failed)" if count else str(method)


def estimates(
    by_method: Mapping[str, Any], truth: Any, names: Sequence[Any], ax: Axes | None = None
) -> Axes:
    """Box plots of each method's (replicates, parameters) estimates, against the truth."""
    columns = {method: list(np.asarray(table).T) for method, table in by_method.items()}
    ax = _boxes(columns, names, truth, ax)
    ax.set_ylabel("Estimate")
    return ax


def _boxes(
    by_method: Mapping[str, list[Any]], names: Sequence[Any], truth: Any, ax: Axes | None
) -> Axes:
    ax = prepare(ax)
    centres, width = np.arange(len(names)), 0.84 / len(by_method)
    handles: list[Any] = []
    for k, (values, colour) in enumerate(zip(by_method.values(), cycle(COLOURS))):
        drawn = ax.boxplot(
            values,
            positions=centres - 0.42 + (k + 0.5) * width,
            widths=0.8 * width,
            patch_artist=True,
            manage_ticks=False,
            showcaps=False,
            boxprops={"facecolor": (colour, 0.35), "edgecolor": colour},
            medianprops={"color": colour, "linewidth": 1.6},
            whiskerprops={"color": colour},
            flierprops={"marker": ".", "markersize": 3, "markeredgecolor": colour},
        )
        handles.append(drawn["boxes"][0])
    labels = list(by_method)
    if truth is not None:
        handles.append(ax.hlines(truth, centres - 0.46, centres + 0.46, "black", "dashed", lw=0.9))
        labels.append("true value")
    ax.set_xticks(centres, [literal(name) for name in names])
    legend_above(ax, handles, labels)
    return ax
