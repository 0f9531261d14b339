"""Hazards, survival and cumulative incidence over time: observed, and predicted."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dsurv import tables
from dsurv._core.common.arrays import Floats
from dsurv.data.checks import check_choice, check_same_index, listed
from dsurv.data.covariates import column_names
from dsurv.data.outcome import find_cause, read_outcome
from dsurv.data.summaries import relative_weights
from dsurv.models.aalen import AalenRidge
from dsurv.models.curves import CurveModel
from dsurv.models.hazard import HazardModel
from dsurv.plot.averages import Cohort, period_ends
from dsurv.plot.style import COLOURS, as_text, legend, literal, pen, period_axis, prepare, shade
from dsurv.simulate.columns import sliceable
from dsurv.tables.life import cause_column

MAX_CURVES = 28  # as many as there are pens
_DASHES = MAX_CURVES // len(COLOURS)
_FEW = 7
_TITLES = {"hazard": "Hazard", "survival": "Survival", "incidence": "Cumulative incidence"}
_STARTS = {"survival": 1.0, "incidence": 0.0}  # of the kinds that are drawn as steps


def life_table(
    y: Any,
    *,
    by: Any = None,
    kind: str = "hazard",
    cause: Any = None,
    level: float | None = 0.95,
    sample_weight: Any = None,
    weight_type: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """The observed "hazard", "survival" or "incidence", for each group in `by`.

    Each has its pointwise interval. Where `y` has causes, `cause` picks one. Without it, the
    hazard is that of any event, and the incidence is a curve per cause. Where it has none,
    "incidence" draws one minus survival.
    """
    if check_choice("kind", kind, _TITLES) == "survival" and cause is not None:
        raise ValueError('Survival is free of every cause. For one cause, use kind="incidence".')
    table = tables.life_table(
        y, by=by, sample_weight=sample_weight, weight_type=weight_type, level=level or 0.95
    )
    is_by_cause = kind == "incidence" or cause is not None
    causes = _chosen_causes(read_outcome(y).causes if is_by_cause else None, cause)
    keys = list(range(table.index.nlevels - 1))
    groups: dict[Any, pd.DataFrame] = {None: table}
    if keys:
        parts = table.groupby(level=keys if len(keys) > 1 else 0, sort=False)
        groups = {name: rows.droplevel(keys) for name, rows in parts}
    _check_count(len(groups), len(causes))
    ax, handles = prepare(ax), []
    pairs = product(groups.values(), causes)
    for number, (rows, shown) in zip(_pens(len(groups), len(causes)), pairs, strict=True):
        times, curves = rows.index.to_numpy(), _observed(rows, kind, shown)
        if kind in _STARTS:
            times, curves = np.append(times[0] - 1, times), np.insert(curves, 0, _STARTS[kind], 1)
        handles.append(_draw(ax, times, curves[0], kind, number))
        if level is not None:
            step = "post" if kind in _STARTS else None
            shade(ax, times, curves[1], curves[2], pen(number)["color"], step)
    _name_curves(ax, handles, list(groups) if keys else [], tuple(table.index.names[:-1]), causes)
    return _finish(ax, kind, causes, True)


def hazard(
    model: CurveModel[Any],
    X: Any,
    *,
    spells: Any = None,
    cause: Any = None,
    by: Any = None,
    values: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """The predicted hazard among X's subjects who are still at risk; up to seven are drawn each.

    Where a subject has several rows, give their outcome as `spells`, so that it counts once. If
    its covariates change, each period is averaged over the rows that were observed in it.

    With `by`, a column of X, there is a curve for each of its `values`, which every row is given
    in turn. By default those are its levels, or else its 10th, 50th and 90th percentiles.

    For competing risks, each of those is a curve per cause, unless `cause` picks one. For Aalen's
    model it is a rate per unit of time, in up to 20 periods that share the event times equally.
    """
    cohort = _cohort(model, X, spells, sample_weight, weight_type)
    return _predicted(model, "hazard", X, cohort, cause, by, values, ax)


def incidence(
    model: CurveModel[Any],
    X: Any,
    *,
    spells: Any = None,
    cause: Any = None,
    by: Any = None,
    values: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Predicted cumulative incidence, with the arguments of `hazard`.

    Without causes it is one minus survival, and is labelled so: that overstates the incidence if
    competing events were coded as censored.
    """
    cohort = _cohort(model, X, spells, sample_weight, weight_type)
    return _predicted(model, "incidence", X, cohort, cause, by, values, ax)


def survival(
    model: CurveModel[Any],
    X: Any,
    *,
    spells: Any = None,
    by: Any = None,
    values: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Predicted survival, free of any event, with the arguments of `hazard` but for `cause`."""
    cohort = _cohort(model, X, spells, sample_weight, weight_type)
    return _predicted(model, "survival", X, cohort, None, by, values, ax)


def of_one_cause(title: str, cause: Any) -> str:
    return title if cause is None else f"{title} of cause {literal(cause)}"


def _cohort(
    model: CurveModel[Any], X: Any, spells: Any, sample_weight: Any, weight_type: str
) -> Cohort:
    check_same_index(X=X, sample_weight=sample_weight)
    n = len(model.predict(sliceable(X)))
    n_rows, n_subjects = model.fit_.rows_and_subjects or (n, n)
    if spells is None and n_rows > n_subjects and n > _FEW and n != n_subjects:
        raise ValueError(
            "The model was fitted to several rows per subject, and a plain average over such rows "
            "would favour those who lasted. Pass the outcome of X's rows, as in spells=y; or "
            "spells=False, if X has one row per subject."
        )
    weight = relative_weights(sample_weight, n, weight_type)
    return Cohort(None if spells is False else spells, weight)


def _predicted(
    model: CurveModel[Any],
    kind: str,
    X: Any,
    cohort: Cohort,
    cause: Any,
    by: Any,
    values: Any,
    ax: Axes | None,
) -> Axes:
    X, known = sliceable(X), None if kind == "survival" else getattr(model, "causes_", None)
    causes = _chosen_causes(known, cause)
    if by is not None:
        if by not in (names := column_names(X) or []):
            raise ValueError(
                f"by must name a column of a DataFrame X ({listed(names)}), not {by!r}."
            )
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame({name: X[name].to_numpy() for name in names})
        labels = _values_of(X[by], cohort) if values is None else list(values)
        _check_count(len(labels), len(causes))
        curves = [cohort.average(model, _with_value(X, by, value), kind) for value in labels]
    elif len(cohort.firsts) <= _FEW:
        rows = cohort.firsts
        labels = list(X.index[rows] if isinstance(X, pd.DataFrame) else rows)
        curves = [cohort.average(model, X, kind, row) for row in rows]
    else:
        labels, curves = [], [cohort.average(model, X, kind)]
    _check_count(len(curves), len(causes))
    layers = slice(None) if cause is None else [find_cause(known, cause)]
    times, lines = model.times_, np.concatenate([curve[layers] for curve in curves])
    if kind == "hazard" and isinstance(model, AalenRidge):
        kind, (times, lines) = "rate", _rates(model, lines)
    if kind in _STARTS:
        times = np.insert(model.fit_.domain, 1, times)
        lines = np.column_stack([np.full(len(lines), _STARTS[kind]), lines, lines[:, -1]])
    ax, pens = prepare(ax), _pens(len(curves), len(causes))
    handles = [_draw(ax, times, lines[k], kind, number) for k, number in enumerate(pens)]
    names = [f"{label:.4g}" if isinstance(label, float) else label for label in labels]
    if by is None and len(curves) == 1:
        names = []
    _name_curves(ax, handles, names, "Row" if by is None else by, causes)
    return _finish(ax, kind, causes, isinstance(model, HazardModel))


def _rates(model: AalenRidge, hazards: Floats) -> tuple[Floats, Floats]:
    """Single steps grow as the risk set shrinks, whatever the hazard does. Rates do not."""
    ends = period_ends(model.times_)
    times = np.append(model.fit_.first_entry, model.times_[ends])
    with np.errstate(divide="ignore"):
        rates = np.add.reduceat(-np.log1p(-hazards), np.append(0, ends[:-1] + 1), axis=1)
    rates /= np.diff(times)
    return times, np.column_stack([rates, rates[:, -1]])


def _chosen_causes(causes: Any, cause: Any) -> list[Any]:
    """The labels to draw, where None stands for any event."""
    if cause is not None:
        place = find_cause(causes, cause)
        return [causes.tolist()[place]]
    return [None] if causes is None or not len(causes) else list(causes.tolist())


def _observed(table: pd.DataFrame, kind: str, cause: Any) -> Floats:
    """The estimate, its lower limit and its upper limit."""
    if kind == "incidence" and cause is None:
        return 1 - _observed(table, "survival", None)[[0, 2, 1]]
    names = [kind, f"{kind}_lower", f"{kind}_upper"]
    columns = names if cause is None else [cause_column(name, cause) for name in names]
    return np.asarray(table[columns], np.float64).T


def _values_of(column: pd.Series, cohort: Cohort) -> list[Any]:
    if isinstance(column.dtype, pd.ArrowDtype):  # pandas cannot sort an Arrow dictionary
        column = pd.Series(column.tolist())
    present = column[cohort.weight > 0]
    if column.dtype.kind not in "iuf" or present.nunique() <= _FEW:
        return present.drop_duplicates().sort_values().tolist()
    # A subject counts once, unless the column's spread comes only with time.
    rows = cohort.firsts
    rows = rows if column.iloc[rows].nunique() > _FEW else np.flatnonzero(cohort.weight)
    values, weight = column.iloc[rows].to_numpy(), cohort.weight[rows]
    shares = np.array([0.1, 0.5, 0.9]) - 1e-9  # off the steps, where rounding would decide
    return np.unique(np.quantile(values, shares, weights=weight, method="inverted_cdf")).tolist()


def _with_value(X: Any, by: Any, value: Any) -> pd.DataFrame:
    frame = X.copy(deep=False)
    frame[by] = value
    return frame


def _check_count(n_groups: int, n_causes: int) -> None:
    if min(n_groups, n_causes) > 1 and (n_groups > len(COLOURS) or n_causes > _DASHES):
        raise ValueError(
            f"{n_groups:,} curves for each of {n_causes} causes are too many to tell apart. "
            "Pick one with cause=."
        )
    if n_groups > MAX_CURVES:
        raise ValueError(
            f"by gives {n_groups:,} curves, past the limit of {MAX_CURVES}. Merge its levels."
        )


def _pens(n_groups: int, n_causes: int) -> list[int]:
    """For each group and then each cause. Where both vary, colour is group and dash is cause."""
    stride = len(COLOURS) if n_groups > 1 else 1
    return [group + stride * cause for group in range(n_groups) for cause in range(n_causes)]


def _name_curves(
    ax: Axes, handles: list[Any], groups: list[Any], title: Any, causes: list[Any]
) -> None:
    if groups and len(causes) > 1:
        names = [f"{as_text(group)}, {cause}" for group, cause in product(groups, causes)]
        legend(ax, handles, names, f"{as_text(title)}, cause")
    elif groups:
        legend(ax, handles, groups, title)
    elif len(causes) > 1:
        legend(ax, handles, causes, "Cause")


def _draw(ax: Axes, times: Any, values: Any, kind: str, number: int) -> Any:
    if kind != "hazard":
        return ax.step(times, values, where="post", **pen(number))[0]
    marker = "o" if len(times) <= 40 else ""
    return ax.plot(times, values, marker=marker, markersize=3, **pen(number))[0]


def _finish(ax: Axes, kind: str, causes: list[Any], is_discrete: bool) -> Axes:
    title = "Hazard per unit of time" if kind == "rate" else _TITLES[kind]
    if kind == "incidence" and causes == [None]:
        title = "1 \N{MINUS SIGN} survival"
    ax.set(xlabel="Time", ylabel=of_one_cause(title, causes[0] if len(causes) == 1 else None))
    # Scaling stays automatic, so that a curve drawn later still fits.
    ax.update_datalim([(ax.dataLim.x0, 0)])
    ax.lines[-1].sticky_edges.y.append(0)
    ax.autoscale_view()
    if is_discrete:
        period_axis(ax)
    return ax
