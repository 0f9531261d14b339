"""What a fitted model says: its baseline, its curves and its coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from dsurv.models.compare import coefficient_table
from dsurv.models.hazard import HazardModel
from dsurv.models.regression import HazardRegression
from dsurv.plot.style import COLOURS, legend_above, literal, pen, period_axis, prepare, shade

_SCALES = {"logit": "log-odds", "cloglog": "log hazard", "probit": "probit"}
_MARKERS = "osD^vPX"
MAX_COEFFICIENTS = 200


def baseline(model: HazardModel, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """`baseline_`, with its pointwise interval for a `HazardRegression`."""
    check_is_fitted(model)
    table = pd.DataFrame({"estimate": model.baseline_}, model.times_)
    ax = _curve(model.baseline_band(level) if isinstance(model, HazardRegression) else table, ax)
    ax.set_ylabel(f"Baseline ({_SCALES[model._link]})")
    period_axis(ax)
    return ax


def effect(model: HazardModel, term: str, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """An s() or tv() term, with its pointwise interval for a `HazardRegression`."""
    is_regression = isinstance(model, HazardRegression)
    table = model.effect(term, **{"level": level} if is_regression else {})
    ax, (curve, _) = _curve(table, ax), model._curve(term, None)
    ax.axhline(0, color="black", linewidth=0.6)
    name = literal(model.coef_names_[curve.columns[0]])
    ax.set(xlabel=name, ylabel=f"Effect of {name} ({_SCALES[model._link]})")
    if curve.sd is not None:
        period_axis(ax)
    return ax


def _curve(table: pd.DataFrame, ax: Axes | None) -> Axes:
    ax, table = prepare(ax), table.replace([np.inf, -np.inf], np.nan)
    if "lower" in table:
        shade(ax, table.index, table["lower"], table["upper"], COLOURS[0])
    has_gaps = table["estimate"].isna().any() or len(table) == 1
    ax.plot(table.index, table["estimate"], color=COLOURS[0], marker="." if has_gaps else "")
    return ax


def coefficients(models: Mapping[Any, Any], *, ax: Axes | None = None) -> Axes:
    """The named models' coefficients side by side, with 95% intervals where they are valid.

    A hollow marker is a coefficient that a model dropped. Those that all dropped are left out,
    and so are the basis coefficients of curves, which `effect` draws.
    """
    table = coefficient_table(models)
    bends = [
        model.coef_names_[j]
        for model in models.values()
        for smooth in model._encoder.effects.smooths
        for j in smooth.columns
    ]
    table = table[table.fillna(0).ne(0).any(axis=1) & ~table.index.isin(bends)]
    if len(table) > MAX_COEFFICIENTS:
        raise ValueError(
            f"There are {len(table):,} coefficients, past the limit of {MAX_COEFFICIENTS} for one "
            "plot. Use dsurv.coefficient_table."
        )
    ax, handles = prepare(ax, height=max(3.2, 1.2 + (0.14 + 0.06 * len(models)) * len(table))), []
    ax.axvline(0, color="black", linewidth=0.6)
    for row in range(0, len(table), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#F2F2F2", linewidth=0, zorder=0)
    for number, model in enumerate(models.values()):
        rows = model.summary().reindex(table.index)
        places = np.arange(len(table)) + 0.7 * ((number + 0.5) / len(models) - 0.5)
        style = {
            "color": pen(number)["color"],
            "marker": _MARKERS[number % len(_MARKERS)],
            "markersize": 4,
            "linestyle": "",
        }
        if "lower" in rows:
            ax.hlines(places, rows["lower"], rows["upper"], style["color"], linewidth=1)
        kept = (rows["estimate"] != 0).to_numpy()
        handles += ax.plot(rows["estimate"][kept], places[kept], **style)
        ax.plot(rows["estimate"][~kept], places[~kept], markerfacecolor="white", **style)
    ax.set_yticks(range(len(table)), [literal(name) for name in table.index])
    ax.set(xlabel="Coefficient", ylim=(max(len(table), 1) - 0.5, -0.5))
    legend_above(ax, handles, models)
    return ax
