"""Hazards and survival over time: observed, and predicted."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dsurv import tables
from dsurv._core.arrays import Floats
from dsurv.data.checks import check_choice, check_weights, listed
from dsurv.data.covariates import column_names
from dsurv.models.curves import CurveModel
from dsurv.models.hazard import HazardModel
from dsurv.plot.style import legend, pen, period_axis, prepare, shade

MAX_CURVES = 28  # as many as there are pens
_FEW = 7
_BATCH_NUMBERS = 2**22


def life_table(
    y: Any,
    *,
    by: Any = None,
    kind: str = "hazard",
    level: float | None = 0.95,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The observed "hazard" or "survival" with its pointwise interval, for each group in `by`."""
    check_choice("kind", kind, ["hazard", "survival"])
    table = tables.life_table(y, by=by, sample_weight=sample_weight, level=level or 0.95)
    groups = (
        {None: table} if by is None else {name: table.loc[name] for name in table.index.unique(0)}
    )
    _check_count(len(groups))
    ax, handles = prepare(ax), []
    for number, rows in enumerate(groups.values()):
        if kind == "survival":
            start = pd.DataFrame(1.0, [rows.index[0] - 1], rows.columns)
            rows = pd.concat([start, rows])
        handles.append(_draw(ax, rows.index, rows[kind], kind, number))
        if level is not None:
            limits = rows[f"{kind}_lower"], rows[f"{kind}_upper"]
            shade(
                ax,
                rows.index,
                *limits,
                pen(number)["color"],
                "post" if kind == "survival" else None,
            )
    if by is not None:
        legend(ax, handles, groups, table.index.names[0])
    return _finish(ax, kind, True)


def hazard(
    model: HazardModel,
    X: Any,
    *,
    by: Any = None,
    values: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted hazard averaged over X's rows; up to seven rows are drawn one by one.

    With `by`, a column of X, there is a curve for each of its `values`, which every row is given
    in turn. By default those are its levels, or else its 10th, 50th and 90th percentiles.
    """
    return _predicted(model, model.predict_hazard, "hazard", X, by, values, sample_weight, ax)


def survival(
    model: CurveModel,
    X: Any,
    *,
    by: Any = None,
    values: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted survival, with the arguments of `hazard`."""
    return _predicted(model, model.predict_survival, "survival", X, by, values, sample_weight, ax)


def _predicted(
    model: CurveModel,
    predict: Callable[[Any], Floats],
    kind: str,
    X: Any,
    by: Any,
    values: Any,
    sample_weight: Any,
    ax: Axes | None,
) -> Axes:
    n = len(model.predict(X))
    weight, step = check_weights(sample_weight, n), max(_BATCH_NUMBERS // len(model.times_), 1)

    def average(rows: Any) -> Floats:
        parts = (
            weight[low : low + step] @ predict(rows[low : low + step]) for low in range(0, n, step)
        )
        return sum(parts, np.zeros(len(model.times_))) / weight.sum()

    if by is not None:
        if by not in (names := column_names(X) or []):
            raise ValueError(
                f"by must name a column of a DataFrame X ({listed(names)}), not {by!r}."
            )
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame({name: X[name].to_numpy() for name in names})
        labels = _values_of(X[by]) if values is None else list(values)
        _check_count(len(labels))
        curves = [average(_with_value(X, by, value)) for value in labels]
    elif n <= _FEW:
        labels, curves = (
            list(X.index if isinstance(X, pd.DataFrame) else range(n)),
            list(predict(X)),
        )
    else:
        labels, curves = [], [average(X)]
    times = model.times_
    if kind == "survival":
        times = np.concatenate([[model._origin], times, [model._end]])
        curves = [np.concatenate([[1], curve, curve[-1:]]) for curve in curves]
    ax = prepare(ax)
    handles = [_draw(ax, times, curve, kind, number) for number, curve in enumerate(curves)]
    if by is not None or len(curves) > 1:
        names = [f"{label:.4g}" if isinstance(label, float) else label for label in labels]
        legend(ax, handles, names, "Row" if by is None else by)
    return _finish(ax, kind, isinstance(model, HazardModel))


def _values_of(column: pd.Series) -> list[Any]:
    if column.dtype.kind in "iuf" and column.nunique() > _FEW:
        return column.quantile([0.1, 0.5, 0.9], interpolation="nearest").unique().tolist()
    return column.drop_duplicates().sort_values().tolist()


def _with_value(X: Any, by: Any, value: Any) -> pd.DataFrame:
    frame = X.copy(deep=False)
    frame[by] = value
    return frame


def _check_count(count: int) -> None:
    if count > MAX_CURVES:
        raise ValueError(
            f"by gives {count:,} curves, past the limit of {MAX_CURVES}. Merge its levels."
        )


def _draw(ax: Axes, times: Any, values: Any, kind: str, number: int) -> Any:
    if kind == "survival":
        return ax.step(times, values, where="post", **pen(number))[0]
    return ax.plot(
        times, values, marker="o" if len(times) <= 40 else "", markersize=3, **pen(number)
    )[0]


def _finish(ax: Axes, kind: str, is_discrete: bool) -> Axes:
    ax.set(xlabel="Time", ylabel=kind.capitalize())
    # Scaling stays automatic, so that a curve drawn later still fits.
    ax.update_datalim([(ax.dataLim.x0, 0)])
    ax.lines[-1].sticky_edges.y.append(0)
    ax.autoscale_view()
    if is_discrete:
        period_axis(ax)
    return ax
