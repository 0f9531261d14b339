"""What a fitted model says: its baseline, its curves and its coefficients."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from dsurv.data.summaries import critical_value
from dsurv.inference.estimates import find_curve
from dsurv.models.compare import coefficient_table
from dsurv.models.hazard import HazardModel
from dsurv.models.regression import HazardRegression
from dsurv.plot.style import (
    COLOURS,
    legend,
    legend_above,
    literal,
    pen,
    period_axis,
    prepare,
    shade,
)
from dsurv.records import for_each_cause
from dsurv.spec.links import get_link

_MARKERS = "osD^vPX"
_NAMED_CLUSTERS = 30
MAX_COEFFICIENTS = 200


def baseline(model: HazardModel[Any], *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """`baseline_`, with its pointwise interval for a `HazardRegression`; a curve per cause."""
    _check_discrete(model, "Intercept")
    index = for_each_cause(pd.Index(model.times_), model.causes_)
    table = pd.DataFrame({"estimate": model.baseline_.ravel()}, index)
    table = model.baseline_band(level) if isinstance(model, HazardRegression) else table
    ax = _curves(model, lambda cause: table if cause is None else table.loc[cause], ax)
    ax.set_ylabel(f"Baseline ({get_link(model.fit_.link).scale})")
    period_axis(ax)
    return ax


def effect(
    model: HazardModel[Any], term: str, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """An s() or tv() term, with its pointwise interval for a `HazardRegression`."""
    _check_discrete(model, term)
    curve = find_curve(model.fit_, term)
    options = {"level": level} if isinstance(model, HazardRegression) else {}
    ax = _curves(model, lambda cause: model.effect(term, cause=cause, **options), ax)
    ax.axhline(0, color="black", linewidth=0.6)
    name = literal(model.coef_names_[curve.columns[0]])
    ax.set(xlabel=name, ylabel=f"Effect of {name} ({get_link(model.fit_.link).scale})")
    if curve.is_of_time:
        period_axis(ax)
    return ax


def _check_discrete(model: Any, term: str) -> None:
    check_is_fitted(model)
    if not isinstance(model, HazardModel):
        raise TypeError(
            f"This plot needs a discrete-time model, not {type(model).__name__}. For Aalen's "
            "model, whose baseline and effects are cumulative, use "
            f"plot.cumulative_coef(model, {term!r})."
        )


def _curves(
    model: HazardModel[Any], table_of: Callable[[Any], pd.DataFrame], ax: Axes | None
) -> Axes:
    ax, handles = prepare(ax), []
    causes = [None] if model.causes_ is None else model.causes_.tolist()
    for number, cause in enumerate(causes):
        table, style = table_of(cause).replace([np.inf, -np.inf], np.nan), pen(number)
        if "lower" in table:
            shade(ax, table.index, table["lower"], table["upper"], style["color"])
        has_gaps = table["estimate"].isna().any() or len(table) == 1
        handles += ax.plot(table.index, table["estimate"], marker="." if has_gaps else "", **style)
    if model.causes_ is not None:
        legend(ax, handles, causes, "Cause")
    return ax


def cluster_effects(
    model: HazardModel[Any], *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Each cluster's effect under a frailty, in order of size, with its interval."""
    check_is_fitted(model)
    effects = getattr(model, "cluster_effects_", None)
    if effects is None or not len(effects):
        raise ValueError(
            "cluster_effects needs a model that was fitted with a frailty, and not its marginal()."
        )
    table, ax = effects.sort_values("estimate"), prepare(ax)
    ranks, estimate = np.arange(1, len(table) + 1), table["estimate"].to_numpy()
    margin = critical_value(level) * table["std_error"].to_numpy()
    if len(table) > _NAMED_CLUSTERS:
        shade(ax, ranks, estimate - margin, estimate + margin, COLOURS[0])
        ax.plot(ranks, estimate, color=COLOURS[0])
    else:
        ax.errorbar(ranks, estimate, margin, fmt="o", color=COLOURS[0], markersize=4, linewidth=1)
        ax.set_xticks(ranks, [literal(name) for name in table.index], rotation="vertical")
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set_xlabel(f"Clusters of {literal(table.index.name)}, by effect")
    ax.set_ylabel(f"Effect ({get_link(model.fit_.link).scale})")
    return ax


def coefficients(models: Mapping[Any, Any], *, ax: Axes | None = None) -> Axes:
    """The named models' coefficients side by side, with 95% intervals where they are valid.

    A hollow marker is a coefficient that a model dropped. Those that all dropped are left out,
    and so are the basis coefficients of curves, which `effect` draws.
    """
    table = coefficient_table(models)
    splines = [
        model.coef_names_[j]
        for model in models.values()
        for smooth in model.fit_.encoder.effects.smooths
        for j in smooth.columns
    ]
    is_kept = table.fillna(0).ne(0).any(axis=1)
    table = table[is_kept & ~table.index.get_level_values(-1).isin(splines)]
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
        marker = _MARKERS[number % len(_MARKERS)]
        style: dict[str, Any] = dict(pen(number), marker=marker, markersize=4, linestyle="")
        if "lower" in rows:
            ax.hlines(places, rows["lower"], rows["upper"], style["color"], linewidth=1)
        kept = (rows["estimate"] != 0).to_numpy()
        handles += ax.plot(rows["estimate"][kept], places[kept], **style)
        ax.plot(rows["estimate"][~kept], places[~kept], markerfacecolor="white", **style)
    ax.set_yticks(range(len(table)), [literal(name) for name in table.index])
    ax.set(xlabel="Coefficient", ylim=(max(len(table), 1) - 0.5, -0.5))
    legend_above(ax, handles, models)
    return ax
