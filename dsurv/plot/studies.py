"""Plots of a simulation study's results."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dsurv.data.checks import check_choice, listed
from dsurv.plot.style import COLOURS, legend_above, literal, pen, prepare

MAX_BOXES = 300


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
